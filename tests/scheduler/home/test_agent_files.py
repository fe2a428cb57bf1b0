from datetime import datetime

import pytest

TYPED = """---
description: Café
triggers:
  - cron: "0 7 * * MON"
budget: {time: 10 min, tokens: 200k}
---
Line one.

---
Line two.
"""


@pytest.mark.parametrize(
    "content",
    [
        TYPED.encode(),
        TYPED.encode("utf-8-sig"),
        TYPED.encode("utf-16"),
        TYPED.encode("utf-16-be"),
        TYPED.replace("\n", "\r\n").encode(),
        TYPED.replace("\n", "\r").encode(),
        TYPED.replace("  - cron: ", "\xa0\xa0-\xa0cron:\xa0").encode(),
        f"\n  \n{TYPED}".encode(),
        TYPED.replace("---\n", "--- \t\n", 2).rstrip().encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(folder, content):
    folder.write("agents/a.MD", content)
    definition = folder.load().agents["a"]
    config = definition.agent.config
    assert (config.description, config.budget.time, config.budget.tokens) == ("Café", 600, 200_000)
    assert definition.agent.instructions == "Line one.\n\n---\nLine two."
    assert [trigger.kind for trigger in definition.triggers.triggers] == ["cron"]


def test_instructions_alone_make_an_agent(folder):
    folder.write("agents/a.md", "# Job\n\nDo it.\n\n---\n\nNote: be brief.\n")
    agent = folder.load().agents["a"].agent
    assert (agent.config.model, agent.config.tools) == (["lab:small"], ["files", "memory"])
    assert agent.instructions.endswith("be brief.")
    assert agent.workspace == folder.path / "work" / "a"


@pytest.mark.parametrize(
    ("front", "key", "value"),
    [
        ("tools: files", "tools", ["files"]),
        ("tools: files, memory", "tools", ["files", "memory"]),
        ("tools:\n  - agent: a", "tools", ["agent:a"]),
        ("tools:", "tools", []),
        ("description:", "description", ""),
        ("name: a\ndescription: Sorts mail. Use when: it's full", "description", "Sorts mail. Use when: it's full"),
        ("name:\ndescription: `git` helper", "description", "`git` helper"),
        ("description: no", "description", "no"),
        ("description: 08:30", "description", "08:30"),
        ("description: 2027", "description", "2027"),
        ("enabled: no", "enabled", False),
        ("reflect: On", "reflect", True),
        ("plan: yes", "plan", True),
        ("plan: Approve", "plan", "approve"),
        ("history: Keep", "history", "keep"),
        ("notes: Shared", "notes", "shared"),
        ("sandbox: None", "sandbox", "none"),
        ("output: {enum: [yes, no, 010, 1.5, null]}", "output", {"enum": ["yes", "no", "010", 1.5, None]}),
        ("model_settings: {a: &x {b: 1, c: 1}, d: {<<: *x, c: 2}}", "model_settings",
         {"a": {"b": 1, "c": 1}, "d": {"b": 1, "c": 2}}),
    ],
)  # fmt: skip
def test_values_as_people_type_them(folder, front, key, value):
    folder.agent(front)
    assert getattr(folder.load().agents["a"].agent.config, key) == value


def test_one_trigger_needs_no_list_and_a_null_thread_is_not_an_absent_one(folder):
    folder.agent("triggers: {at: 2027-03-01 09:00}\nthread: null")
    folder.agent(name="b")
    agents = folder.load().agents
    assert agents["a"].triggers.triggers[0].at == datetime(2027, 3, 1, 9)
    assert (agents["a"].triggers.own_threads, agents["b"].triggers.own_threads) == (True, False)


BOMB = "a0: &a0 [x, x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("front", "line", "cause"),
    [
        ("description: x\ntols: [files]", 3, "unknown key 'tols'; did you mean 'tools'?"),
        ("Model: lab:small", 2, "did you mean 'model'?"),
        ("budget:\n  steps: 3\n  tokns: 5", 4, "budget: unknown key 'tokns'; did you mean 'tokens'?"),
        ("triggers:\n  - every: 5m\n  - watch: in\n    setle: 2s", 5, "did you mean 'settle'?"),
        ("triggers:\n  every: 5m\n  jiter: 2s", 4, "did you mean 'jitter'?"),
        ("sandbox:\n  netwrk: true", 3, "did you mean 'network'?"),
        ("tools: []\nplan: true\ntools: []", 4, "'tools' is given twice; the first is on line 2"),
        ("triggers:\n  - cron: */5 * * * *", 3, 'in quotes: cron: "*/5 * * * *"'),
        ("triggers:\n  - cron: * * * * *", 3, 'in quotes: cron: "* * * * *"'),
        ("triggers:\n  - cron: @daily  # at night", 3, 'in quotes: cron: "@daily"'),
        ("triggers:\n  - watch: **/*.pdf", 3, "in quotes"),
        ("triggers:\n  - watch: *pdf", 3, "in quotes"),
        ("triggers:\n  - every: 1h\n    filter: !body.draft", 4, 'in quotes: filter: "!body.draft"'),
        ("then: echo Note: this", 2, 'in quotes: then: "echo Note: this"'),
        ("plan: true\nname: other", 3, "is not the file's name, 'a'"),
        ("triggers:\n  - at: 08:30", 3, "'08:30' is not a date and time"),
        ("triggers:\n  - every: 1:30", 3, "'1:30' is not a duration"),
        ("triggers:\n\t- every: 5m", 3, "tab"),
        ("plan: true\nreflect:true\ntools: []", 3, "a space after the colon"),
        ("plan: true\n  reflect: true", 3, "indented"),
        ("tools: [files\nplan: true", 2, "brackets"),
        ('description: "open\nplan: true', 2, "quotes"),
        ("description: a\x07", 2, "control character"),
        ("- a\n- b", 2, "key: value"),
        ("budget: {steps: 0}", 2, "above zero"),
        ("budget: {usd: .inf}", 2, "not a number"),
        ("budget: {tokens: 1e30}", 2, "too large"),
        ("budget:\n  usd:", 3, "has no value"),
        ("budget:\n  usd: 0,50", 3, "ambiguous"),
        ("history: always", 2, "'always' is not one of 'fresh' or 'keep'"),
        ("stretch: {steps: 3}", 2, "'rest' is missing"),
        ("sandbox: false", 2, "write `none`"),
        ("thread: body.[", 2, "thread"),
        (BOMB, 7, "more than 50,000 values"),
        ("output: " + "[" * 50 + "]" * 50, 2, "nested more than 40 deep"),
        ("output: " + "[" * 100_000, 2, "nest"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_fault_in_the_front_matter_has_its_line_and_cause(folder, front, line, cause):
    folder.agent(front)
    home = folder.load()
    [problem] = home.problems
    assert (problem.file, problem.line) == ("agents/a.md", line)
    assert cause in problem.cause
    assert not home.agents
    assert home.broken == {"a": str(problem)}


@pytest.mark.parametrize(
    ("content", "start"),
    [
        ("", "agents/a.md:1: there are no instructions"),
        ("---\nplan: true\n---\n", "agents/a.md:3: there are no instructions"),
        ("\n---\nplan: true\nDo it.", "agents/a.md:2: the front matter that begins here is not closed"),
        ("—\nplan: true\n—\nDo it.", "agents/a.md:1: the front matter must begin"),
        ("approve: [shell]\n---\nDo it.", "agents/a.md:1: this looks like front matter"),
        ("# Title\n\n---\napprove: [shell]\n---\nDo it.", "agents/a.md:3: this looks like front matter"),
        ("\n\n---\ntols: x\n---\nDo it.", "agents/a.md:4: unknown key"),
        ("Do\nit, café.".encode("cp1252"), "agents/a.md:2: this is not UTF-8"),
        ("x" * (2**20 + 1), "agents/a.md: the file is larger than 1 MB"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_misshapen_file_is_refused(folder, content, start):
    folder.write("agents/a.md", content)
    [problem] = folder.problems()
    assert problem.startswith(start)


def test_every_fault_of_a_file_is_listed_in_order(folder):
    folder.agent("tols: x\nbudget: {time: soon}\nhistory: 3")
    assert [problem.line for problem in folder.load().problems] == [2, 3, 4]


def test_editors_copies_are_passed_over_and_bad_names_refused(folder):
    for name in ("a.md", ".a.md.swp", "a.md~", ".#a.md", "#a.md#", "._a.md", "a.md.bak", "README.md", "grüße.md"):
        folder.write(f"agents/{name}", "Do it.")
    assert (list(folder.load().agents), folder.problems()) == (["a", "grüße"], [])
    for name in ("-rf.md", "a b.md", "a:b.md", "new\nline.md", "a.MD", "b.md.txt"):
        folder.write(f"agents/{name}", "Do it.")
    assert list(folder.load().agents) == ["a", "grüße"]
    assert len("\n".join(folder.problems()).splitlines()) == 6
