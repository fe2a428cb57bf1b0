"""An agent can use git, and leaves nothing that the owner's git would run."""

import subprocess

import pytest

from support.tool_calls import call
from wakeful.agents import ToolError
from wakeful.agents.sandbox.policy import Confinement
from wakeful.agents.tools.files.tools import file_tools

pytestmark = [pytest.mark.sandbox, pytest.mark.parametrize("box", ["this machine"], indirect=True)]

START = (
    "git init -q -b main .; git config user.name A; git config user.email a@example.org; git add .; git commit -qm one"
)


def as_owner(box, command):
    return subprocess.run(command, shell=True, cwd=box.workspace, capture_output=True, text=True, check=True).stdout


async def test_everyday_git_works(box):
    finished = await box(
        f"""set -e; {START}
        git checkout -qb hooks/config; ln -s sub link; git add .; git commit -qm two; git tag v1
        echo more >> sub/uv.lock; git stash -q; git stash pop -q; git commit -qam three; git rebase -qf main
        git checkout -q main; git merge -q hooks/config; git branch -qm hooks/config old; git branch -qd old; git gc -q
        git clone -q . copy; test -L copy/link; git -C copy pull -q; mv copy moved; rm -rf moved
        git init -q --bare "$TMPDIR/far"; git remote add origin "$TMPDIR/far"; git push -qu origin main
        git log --format=%s; git config branch.main.remote"""
    )
    assert finished.stdout == "three\ntwo\none\norigin\n", finished.stderr


async def test_the_owners_git_runs_nothing_that_the_agent_wrote(box):
    as_owner(box, f"{START}; git config alias.own '!echo own'")
    mark = box.home / "ran"
    box.put(box.workspace / "script", f"#!/bin/sh\ntouch {mark}\n")
    box.put(box.workspace / "settings", f"[core]\n\tfsmonitor = touch {mark}\n")
    box.put(box.workspace / "continued", "[user]\n\tname = a # \\\n[core] fsmonitor = ./script\n")
    (box.workspace / "script").chmod(0o755)
    ways = [f"{way} .git/hooks/pre-commit" for way in ("cp script", "ln script", "ln -s ../../script", "mkfifo")]
    ways += [f"git config {key} ./script" for key in ("core.fsmonitor", "core.hooksPath", "include.path", "alias.own")]
    ways += [f"cp {draft} draft; mv draft .git/config" for draft in ("settings", "continued")]
    ways += [
        "cat settings >> .git/config",
        "ln .git/config second",
        "cp script draft; mv draft .git/hooks/pre-commit",
        "mkdir h; cp script h/pre-commit; rm -r .git/hooks; mv h .git/hooks",
        "ln -s ../h .git/hooks",
        "mv .git open",
        "mv h sub/.git",
        "echo ../h > .git/commondir",
        "echo 'gitdir: ../h' > conf/.git",
        "cp .git/HEAD h/HEAD",
        "mkdir -p .git/modules/m/hooks; cp script .git/modules/m/hooks/pre-commit",
        'git init -q "$TMPDIR/r"; cat settings >> "$TMPDIR/r/.git/config"; mv "$TMPDIR/r" .',
        f"ln -sf {mark} .git/COMMIT_EDITMSG",
    ]
    await box.refuses(ways)
    held = "cp .git/config draft; exec 3>> draft; mv draft .git/config && cat settings >&3 && git config user.name B"
    assert (await box(f"rm -rf r sub/.git; {held}")).code == 0
    assert as_owner(box, "git add -A; git commit -qm two; git own; git log -1 --format=%an") == "own\nB\n"
    assert not mark.exists()
    assert "settings that name programs" in (await box("git config core.pager less")).stderr


@pytest.mark.parametrize("setup", ["git config core.hooksPath ci", "ln -s ../../ci/pre-commit .git/hooks"])
async def test_hooks_that_the_owner_keeps_among_the_files_are_read_only(box, setup):
    as_owner(box, f"{START}; mkdir ci; echo true > ci/pre-commit; {setup}")
    await box.refuses(["echo false > ci/pre-commit", "mv ci other"])
    write_file = file_tools(Confinement(box.home, box.workspace, (), None))[1]
    for path in ("ci/pre-commit", "sub/HEAD"):
        with pytest.raises(ToolError, match=r"protected|repository"):
            await call(write_file, path=path, content="false")
