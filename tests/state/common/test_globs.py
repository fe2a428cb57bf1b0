import time

import pytest

from wakeful.state.common.globs import GlobSet, PathPattern, expand_braces, split_glob


def test_braces_nest_and_spaces_around_alternatives_are_dropped():
    assert set(expand_braces("{a, b{1,2}}.{x}")) == {"a.{x}", "b1.{x}", "b2.{x}"}


@pytest.mark.parametrize(
    ("glob", "matched", "unmatched"),
    [
        ("*.lock", ["a.lock", ".a.lock", "a\n.lock", "a.lock/inner"], ["b/a.lock", "a.locks", ""]),
        ("**/*.lock", ["a.lock", ".b/c/a.lock"], ["a.lock.txt"]),
        ("**.lock", ["a.lock", "b/c/a.lock"], ["lock"]),
        ("./tests/", ["tests", "tests/a/b"], ["tests2", "a/tests"]),
        ("a/**", ["a", "a/b/c"], ["b"]),
        (".", ["", "a/b"], []),
        ("ci/*.{yml, yaml}", ["ci/a.yml", "ci/a.yaml"], ["ci/a.json", "ci/b/a.yml"]),
        ("report{, final}.txt", ["report.txt", "report final.txt"], ["report draft.txt"]),
        ("a[!x]b", ["a-b"], ["axb", "a/b"]),
        ("[[]a[*]?[", ["[a*b["], ["[abb["]),
        ("**/a/**/a/b", ["a/a/a/b", "x/a/y/a/b"], ["a/b"]),
    ],
)
def test_globs_as_protect_and_the_file_tools_read_them(glob, matched, unmatched):
    assert [path for path in matched + unmatched if GlobSet([glob]).match(path)] == matched


@pytest.mark.parametrize(
    ("glob", "matched", "unmatched"),
    [
        ("*.pdf", ["a.pdf", "A.PDF"], [".a.pdf", "b/a.pdf", "a.pdf/inner"]),
        ("**.pdf", ["a.pdf", "b/c/a.pdf"], [".b/a.pdf"]),
        ("*/**", ["a/b", "a/b/c"], ["a", "a/.b"]),
        (".*/*", [".a/b"], ["a/b"]),
        ("**/[!_]*/**/c", ["a/.b/c"], ["_a/c"]),
    ],
)
def test_globs_as_watches_read_them(glob, matched, unmatched):
    pattern = PathPattern(split_glob(glob), ignore_case=True, match_hidden=False, match_contents=False)
    assert [path for path in matched + unmatched if pattern.match(path)] == matched


def test_a_glob_with_many_stars_is_quick():
    started = time.process_time()
    assert not GlobSet(["*a" * 100 + "*b"]).match("a" * 255)
    assert not GlobSet(["**/a/" * 50 + "b"]).match("a/" * 100)
    assert time.process_time() - started < 1
