import pytest

from wakeful.agents.sandbox.helper.protection import Protection, entry_problem


def test_every_alternative_is_protected_also_through_a_link(tmp_path):
    (tmp_path / "pipelines").mkdir()
    (tmp_path / "ci").symlink_to("pipelines")
    protection = Protection(str(tmp_path), ["{docs, ci}/*.{yml, yaml}"])
    for name in ("docs/a.yml", "ci/a.yaml", "pipelines/a.yaml"):
        assert protection.covers(str(tmp_path / name))
    assert not protection.covers(str(tmp_path / "pipelines/a.json"))
    assert protection.must_stay(str(tmp_path / "ci"))


@pytest.mark.parametrize(
    ("entry", "path"),
    [
        ("ci/*.{yml, yaml}", "ci/a.yaml"),
        ("./tests/", "tests/a.py"),
        ("ROOT/tests/*.py", "tests/a.py"),
        ("../{w,[s]}/tests", None),
        ("src/../tests", "tests/a.py"),
        ("tests\\unit", "tests/unit/a.py"),
        (" tests ", "tests/a.py"),
        ("tests, docs", "docs/a.md"),
        ("*.{yml}", "a.yml"),
        ("app/[id]/*.tsx", "app/[id]/page.tsx"),
        ("app/\\[id\\]", "app/[id]/page.tsx"),
        ("link/*.py", "[old] {a,b}/a.py"),
        ("/tests", None),
        ("../other", None),
        ("*/../tests", None),
        ("!tests/new.py", None),
        ("$WAKEFUL_WORKSPACE/tests", None),
        ("ci/*.{yml", None),
        ("{a,b}" * 20, None),
    ],
)
def test_an_entry_guards_its_path_or_is_refused(tmp_path, entry, path):
    root = tmp_path / "{w,[s]}"
    (root / "[old] {a,b}").mkdir(parents=True)
    (root / "link").symlink_to("[old] {a,b}")
    entry = entry.replace("ROOT", str(root))
    assert (entry_problem(entry, str(root)) is None) == bool(path)
    if path:
        protection = Protection(str(root), [entry])
        assert protection.covers(str(root / path)) and not protection.covers(str(root / "notes.md"))


@pytest.mark.parametrize("line", ['hooksPath = "[my] {a,b}"', "hookspath\t=\t[my] {a,b} ; ours"])
def test_the_path_of_git_hooks_is_no_glob(tmp_path, line):
    (tmp_path / ".git").mkdir()
    (tmp_path / ".git/config").write_text(f"[core]\n\t{line}\n")
    protection = Protection(str(tmp_path), [])
    assert protection.covers(str(tmp_path / "[my] {a,b}/pre-commit")) and not protection.covers(str(tmp_path / "m a"))
