import pytest

GIT = '[mcp.git]\ncommand = "mcp-server-git"\n'
SKILL = "---\nname: triage\ndescription: How to triage\n---\nSort them.\n"
TOOL = 'from wakeful.agents import tool\n\n@tool\ndef lookup(query: str) -> str:\n    "Look."\n    return query\n'


@pytest.fixture
def furnished(folder):
    folder.settings(tables=GIT)
    folder.agent(name="researcher")
    folder.write("skills/triage/SKILL.md", SKILL)
    folder.write("skills/bare/SKILL.md", "---\nname: bare\n---\n")
    folder.write("tools/mine.py", TOOL)
    folder.write("docs/a.md", "Text.")
    return folder


def test_all_that_is_valid_passes(furnished):
    furnished.agent(
        """tools: [files, recall, shell, http, sleep, ask, save_skill, lookup, "mcp:git:log", agent:researcher]
approve: [write_file, memory, shell, "http:write", lookup, "mcp:git", "mcp:git/commit", agent:researcher, then]
network: example.org
sandbox: none
verify: agent:researcher
then: ./post.sh
skills: triage
knowledge: [docs/, work/a/later]
stretch: {steps: 19, rest: 1m}
output: {type: object}
triggers: {after: researcher}"""
    )
    assert furnished.problems() == []


@pytest.mark.parametrize(
    ("front", "line", "cause"),
    [
        ("model: antropic:x", 2, "did you mean 'anthropic'?"),
        ("model:\n  - lab:small\n  - openai:gpt-6-luna", 4, "needs a key: set OPENAI_API_KEY"),
        ("model_settings: {extra_body: 3}", 2, "extra_body must be a mapping"),
        ("budget:\n  steps: 5\n  usd: $0.50", 4, "lab:small has no known price"),
        ("budget: {daily_usd: 10}", 2, "no known price"),
        ("tools:\n  - files\n  - shel", 4, "unknown tool 'shel'; did you mean 'shell'?"),
        ("tools: lokup", 2, "did you mean 'lookup'?"),
        ("tools: researcher", 2, "did you mean 'agent:researcher'?"),
        ("tools: mcp:gti", 2, "there is no [mcp.gti] in wakeful.toml; did you mean 'git'?"),
        ("tools: agent:reseacher", 2, "did you mean 'researcher'?"),
        ("verify: agent:reseacher", 2, "did you mean 'researcher'?"),
        ("verify: agent:a", 2, "its own critic"),
        ("triggers:\n  - name: x\n    after: reseacher", 4, "did you mean 'researcher'?"),
        ("skills: triag", 2, "did you mean 'triage'?"),
        ("skills: bare", 2, "skills/bare/SKILL.md:1: SKILL.md needs a `description`"),
        ("knowledge: doc/", 2, "did you mean 'docs'?"),
        ("approve: [shell]", 2, "'shell' matches none of this agent's tools"),
        ("approve: [then]", 2, "matches none"),
        ("approve: [mcp:git]", 2, "matches none"),
        ("approve: [writefile]", 2, "did you mean 'write_file'?"),
        ("tools: [http]", 2, "without `network`"),
        ("output: {type: objekt}", 2, "output: "),
        ("stretch:\n  rest: 1m\n  steps: 20", 4, "raise budget.steps"),
        ("workspace: .", 2, "no agent may change"),
        ("workspace: tools/mine", 2, "no agent may change"),
        ("workspace: work/..", 2, "no agent may change"),
        ("then: sh work/researcher/go.sh", 2, "an agent could rewrite it"),
        ("triggers:\n  - every: 1h\n    when: work/a/go.sh", 4, "an agent could rewrite it"),
        ("triggers:\n  - webhook: github\n    secret_env: NOT_THERE", 4, "NOT_THERE is not set"),
        ("network: {host: example.org, token_env: NOT_THERE}", 2, "NOT_THERE is not set"),
        ("notify: {url_env: NOT_THERE}", 2, "NOT_THERE is not set"),
        ("sandbox: {env: NOT_THERE}", 2, "NOT_THERE is not set"),
    ],
)
def test_what_can_be_known_before_a_run(furnished, front, line, cause):
    furnished.agent(front)
    home = furnished.load()
    [problem] = home.problems
    assert (problem.file, problem.line) == ("agents/a.md", line)
    assert cause in problem.cause
    assert list(home.agents) == ["researcher"]


def test_a_key_in_the_environment_chooses_no_model(folder, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-not-a-real-key")
    folder.write("wakeful.toml", "")
    folder.agent()
    [problem] = folder.problems()
    assert "no model is chosen" in problem
    assert "local:default" in problem


def test_the_homes_missing_key_is_one_line_for_all_agents(folder):
    folder.write("wakeful.toml", '# Mine\nmodel = "anthropic:claude-sonnet-5-6"\n')
    for name in "abc":
        folder.agent(name=name)
    [problem] = folder.problems()
    assert problem.startswith("wakeful.toml:2: anthropic:claude-sonnet-5-6 needs a key")
    folder.write(".env", "ANTHROPIC_API_KEY=sk-not-a-real-key")
    assert folder.problems() == []


def test_the_homes_money_limit_needs_a_price(folder):
    folder.agent()
    folder.settings(tables="[budget]\ndaily_usd = 25\n")
    [problem] = folder.problems()
    assert problem.startswith("wakeful.toml:5: budget.daily_usd cannot be kept")
    folder.settings(tables='[budget]\ndaily_usd = 25\n[models."lab:small"]\ninput_usd = 1\noutput_usd = 1\n')
    assert folder.problems() == []


def test_a_default_workspace_that_is_a_link_is_checked(folder):
    folder.agent()
    (folder.path / "work").mkdir()
    (folder.path / "work" / "a").symlink_to(folder.path / "agents")
    [problem] = folder.problems()
    assert "overlaps the home's agents" in problem


def test_a_command_may_not_come_from_another_agents_workspace(folder, tmp_path):
    folder.agent(f"then: {tmp_path}/repo/post.sh")
    folder.agent(f"workspace: {tmp_path}/repo", name="b")
    assert list(folder.load(only="a").broken) == ["a"]


def test_a_disabled_agent_needs_no_key(folder):
    folder.agent("enabled: false\nmodel: openai:gpt-6-luna")
    home = folder.load()
    assert (home.problems, list(home.agents)) == ([], ["a"])


def test_the_embedding_model_is_checked(folder):
    folder.settings(tables='[memory]\nembeddings = "opnai:small"')
    assert "did you mean 'openai'" in str(folder.problems())
