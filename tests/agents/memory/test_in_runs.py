import re

import pytest

from support.home import HOOK_SECRET
from support.model_server import call, calls, finish
from support.office_files import docx
from wakeful.scheduler.admin import actions, memory
from wakeful.state.memory import collections, notes
from wakeful.state.memory.collections import Collection
from wakeful.state.types import CollectionKind

SKILL = (
    "\ufeff---\r\nname: triage\r\ndescription: Label crash reports\r\nextra: [1]\r\n---\r\nRead the trace first.\r\n"
)


async def results(home, *steps, agent="a", **options):
    home.model.script(*steps, finish())
    assert (await home.run(agent, **options)).status == "done"
    return home.model.requests[-1].results


async def prompt(home, body="go", **options):
    await results(home, body=body, **options)
    return home.model.requests[-1].text


def note(title, text):
    return "remember", {"title": title, "text": text}


async def test_notes_and_state_come_back_in_their_own_thread_without_secrets(home):
    home.agent(triggers=[{"webhook": "token", "secret_env": "HOOK_SECRET"}])
    state = ("set_state", {"key": "seen", "value": {"ids": [1, "é"], "key": HOOK_SECRET}})
    assert await results(home, calls(note("Tea", f"green {HOOK_SECRET}"), state)) == ["Note saved.", "State saved."]
    shown = await prompt(home)
    assert "- Tea: green [secret HOOK_SECRET]" in shown
    assert 'seen: {"ids": [1, "é"], "key": "[secret HOOK_SECRET]"}' in shown
    assert not re.search("Tea|seen", await prompt(home, thread="other"))
    await results(home, call("set_state", key="seen", value=None))
    assert "seen" not in await prompt(home)


async def test_shared_and_named_collections(home):
    home.agent("a", notes={"book": "team"})
    home.agent("b", notes={"book": "team"})
    home.agent("c", notes="shared")
    await results(home, calls(note("Tea", "green")))
    await results(home, calls(note("Milk", "oat")), agent="c")
    assert "- Tea: green" in await prompt(home, agent="b", thread="x")
    shown = await prompt(home, agent="c", thread="x")
    assert "- Milk: oat" in shown and "Tea" not in shown


@pytest.mark.parametrize("wider", ["shared", {"book": "team"}])
async def test_widening_the_notes_key_forgets_nothing_and_reveals_nothing(home, wider):
    home.agent()
    await results(home, calls(note("Tea", "green"), note("Milk", "oat"), note("Sugar", "none")))
    home.agent(notes=wider)
    await home.restart()
    assert "- Tea: green" in await prompt(home)
    assert "Tea" not in await prompt(home, thread="x")
    await results(home, calls(note("Tea", "black"), ("forget", {"title": "Milk"})))
    assert "- Tea: black" in await prompt(home, thread="x")
    listed = await home.store.read(memory.list_notes, home.daemon.home.agents["a"].agent)
    assert [(each["text"], each["thread"]) for each in listed] == [("black", None), ("none", "main")]


async def test_calls_of_one_reply_see_each_other_and_history_names_the_run(home):
    home.agent()
    recall, forget = ("recall", {"query": "tea"}), ("forget", {"title": "TEA"})
    found = await results(home, calls(note("Tea", "green"), note("Tea", "black"), recall, forget, recall, forget))
    assert found[2:5] == ["- Tea: black", "Note deleted.", "Nothing found."]
    assert "no note titled" in found[5]
    versions = await home.store.read(memory.note_history, home.daemon.home.agents["a"].agent, "tea")
    assert [version["text"] for version in versions] == [None, "black", "green"]
    assert all(version["run_id"] for version in versions)


async def test_state_is_refused_past_what_the_prompt_can_show(home):
    home.settings(context=8000)
    home.agent()
    first, second = (("set_state", {"key": key, "value": key * 2500}) for key in "xy")
    saved, refused = await results(home, calls(first, second))
    assert saved == "State saved." and "at most 4,000 characters" in refused
    assert "x" * 2500 in await prompt(home)


async def test_the_first_prompt_keeps_its_size_and_finds_an_old_note(home):
    def write(tx, pairs):
        for pair in pairs:
            notes.write(tx, Collection(CollectionKind.THREAD_NOTES, "a", "main"), notes.draft(*pair))

    home.agent()
    await results(home, calls(note("Manual", "Filler sentence. " * 1500 + "The zeppelin docks at pier nine.")))
    sizes = []
    for numbers in (range(20), range(20, 1000)):
        await home.store.write(write, [(f"Day {n:04}", "the weather was fine") for n in numbers])
        shown = await prompt(home, "weather for the zeppelin")
        assert "pier nine" in shown and f"Day {numbers[-1]:04}" in shown
        sizes.append(len(shown))
    assert abs(sizes[0] - sizes[1]) < 100


async def test_knowledge_follows_its_files_and_names_its_source(home):
    home.agent(knowledge=["docs/"])
    file = home.write("docs/hr/leave.md", "# Holidays\nStaff get 28 days.\n# Pets\nNo ferrets.")
    (home.path / "docs/old.txt").write_bytes("Holidays in Zürich".encode("utf-16"))
    shown = await prompt(home, "holidays")
    assert "- docs/hr/leave.md (Holidays): Staff get 28 days." in shown and "Zürich" in shown
    assert "ferrets" not in shown
    file.write_text("# Holidays\nStaff get 30 days.")
    (home.path / "docs/old.txt").unlink()
    found = await results(home, call("recall", query="holidays ferrets"))
    assert found == ["Documents:\n- docs/hr/leave.md (Holidays): Staff get 30 days."]


async def test_an_index_of_an_earlier_release_picks_up_a_file_that_is_readable_now(home):
    home.agent(knowledge=["docs/"])
    file = home.write("docs/leave.docx", "")
    file.write_bytes(docx("Staff get 28 days of holidays."))
    await prompt(home, "holidays")

    def as_it_was(tx):
        book = tx.value("SELECT book FROM documents")
        collections.delete_chunks(tx, book, "leave.docx", 0, 10)
        tx.execute("UPDATE documents SET stamp = :stamp", stamp=f"{file.stat().st_size}:{file.stat().st_ctime_ns}")

    await home.store.write(as_it_was)
    await home.restart()
    assert "docs/leave.docx: Staff get 28 days" in await prompt(home, "holidays")


async def test_knowledge_leaves_out_what_is_private_or_behind_a_link(home):
    home.agent(knowledge=[".", "work/a/docs"])
    for name in ("work/b/plan.md", ".hidden", "state/private.txt"):
        home.write(name, "zeppelin private")
    home.write("open.md", "zeppelin public")
    (home.path / "work/a").mkdir()
    (home.path / "work/a/docs").symlink_to(home.path / "work/b")
    (home.path / "link.md").symlink_to(home.path / ".hidden")
    assert await results(home, call("recall", query="zeppelin")) == ["Documents:\n- open.md: zeppelin public"]


async def test_a_skill_is_named_up_front_and_read_on_demand(home):
    home.agent(skills=["triage"])
    file = home.write("skills/triage/SKILL.md", SKILL)
    home.write("skills/triage/references/labels.md", "bug, feature")
    asked = [{}, {"file": "references/labels.md"}, {"file": "../../.env"}, {"name": "crashes"}]
    body, labels, outside, close = await results(home, calls(*(("use_skill", {"name": "triage"} | a) for a in asked)))
    system = home.model.requests[0].system
    assert "- triage: Label crash reports" in system and "trace" not in system
    assert body.startswith("Read the trace first.") and "references/labels.md" in body
    assert labels == "bug, feature" and "is not a file of the skill" in outside and "- triage: Label" in close
    file.write_text(SKILL.replace("Label crash", "Sort bug"))
    assert "- triage: Sort bug reports" in await prompt(home)


async def test_a_saved_skill_needs_approval_and_no_link_is_followed(home):
    home.agent(tools=["save_skill"])
    home.write("elsewhere/SKILL.md", SKILL)
    (home.path / "work/a/skills").mkdir(parents=True)
    (home.path / "work/a/skills/linked").symlink_to(home.path / "elsewhere")
    home.model.script(call("save_skill", name="Weekly Report", description="When: Fridays", instructions="Sum up."))
    run = await home.run()
    assert (run.status, run.reason) == ("waiting", "approval")
    home.model.script(finish())
    await home.store.write(actions.approve, run.id)
    await home.ended(run.id)
    saved, linked = await results(home, call("use_skill", name="weekly-report"), call("use_skill", name="linked"))
    assert saved == "Sum up." and "There is no skill" in linked
    assert "- weekly-report: When: Fridays" in home.model.requests[-1].system


@pytest.mark.sandbox
async def test_a_skills_script_runs_in_the_sandbox(home):
    home.agent(skills=["triage"], tools=["shell"])
    home.write("skills/triage/SKILL.md", SKILL)
    script = home.write("skills/triage/scripts/label.sh", "echo bug")
    body, output = await results(home, call("use_skill", name="triage"), call("shell", command=f"sh {script}"))
    assert str(script.parent.parent) in body and output.strip() == "bug"
