from pathlib import Path

import pytest

from wakeful.scheduler.home.problems import ConfigurationError
from wakeful.scheduler.home.settings import find_home, read_settings


def problems_of(folder):
    with pytest.raises(ConfigurationError) as caught:
        read_settings(folder.path)
    return [str(problem) for problem in caught.value.problems]


def test_the_home_is_the_option_else_the_variable_else_the_users(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert find_home(None) == tmp_path / ".wakeful"
    monkeypatch.setenv("WAKEFUL_HOME", "~/other")
    assert find_home(None) == tmp_path / "other"
    assert find_home(Path("here")) == Path.cwd() / "here"


def test_a_home_needs_no_settings_but_must_exist(tmp_path):
    settings, _ = read_settings(tmp_path)
    assert (settings.address, settings.budget.daily_usd, settings.model) == (("127.0.0.1", 8750), 25, [])
    with pytest.raises(ConfigurationError, match="wakeful init"):
        read_settings(tmp_path / "mistyped")


def test_the_environment_wins_over_dotenv_and_that_over_toml(folder, monkeypatch):
    folder.settings('concurrency = 1\nretention = "1d"\nlisten = 1\n', "[budget]\ndaily_tokens = 7\ndaily_usd = 1\n")
    folder.write(".env", "WAKEFUL_CONCURRENCY=2\nWAKEFUL_RETENTION=2d\nWAKEFUL_PROVIDERS__LAB__API=anthropic\n")
    variables = {"CONCURRENCY": "3", "RETENTION": "", "BUDGET__DAILY_USD": "$0.50", "NOTIFY": '{"url_env": "CHAT"}'}
    for name, value in (variables | dict.fromkeys(("HOME", "TOKEN", "CURSOR", "MODEL_CACHE", "ELSE"), "x")).items():
        monkeypatch.setenv(f"WAKEFUL_{name}", value)
    settings, _ = read_settings(folder.path)
    assert (settings.concurrency, settings.retention, settings.address[1]) == (3, 2 * 86400, 1)
    assert (settings.budget.daily_usd, settings.budget.daily_tokens) == (0.5, 7)
    assert (settings.providers["lab"].api, settings.providers["lab"].base_url) == ("anthropic", "http://127.0.0.1:9/v1")
    assert (settings.notify[0].url_env, settings.model) == ("CHAT", ["lab:small"])


def test_a_setting_in_dotenv_is_not_expanded(folder):
    folder.write(".env", "WAKEFUL_DATABASE=postgresql://me:pa${HOME}ss@db/wakeful\n")
    assert read_settings(folder.path)[0].database == "postgresql://me:pa${HOME}ss@db/wakeful"


def test_a_variable_without_the_prefix_is_no_setting(folder, monkeypatch):
    monkeypatch.setenv("CONCURRENCY", "1")
    folder.write(".env", "BUDGET=not JSON\n")
    assert read_settings(folder.path)[0].concurrency == 64


@pytest.mark.parametrize("name", ["WAKEFUL_BUDGET_DAILY_USD", "WAKEFUL_DAILY_USD", "wakeful_budget__daily_usd"])
def test_a_limit_holds_under_each_likely_name(folder, monkeypatch, name):
    monkeypatch.setenv(name, "2")
    assert read_settings(folder.path)[0].budget.daily_usd == 2


@pytest.mark.parametrize(
    ("typed", "address"),
    [
        ("0", ("127.0.0.1", 0)),
        (":9000", ("127.0.0.1", 9000)),
        ("0.0.0.0", ("0.0.0.0", 8750)),
        ("[::1]:80", ("::1", 80)),
        ("http://localhost:81/", ("localhost", 81)),
    ],
)
def test_addresses(folder, typed, address):
    folder.settings(f'listen = "{typed}"\nhooks_listen = "{typed}"\n')
    settings, _ = read_settings(folder.path)
    assert settings.address == settings.hooks_address == address


def test_the_zone_is_the_named_one_or_the_hosts(folder, monkeypatch):
    import tzlocal

    folder.settings('timezone = "europe/berlin"\n')
    assert read_settings(folder.path)[0].zone.key == "Europe/Berlin"
    folder.settings()
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Asia/Tokyo")
        tzlocal.reload_localzone()
        assert read_settings(folder.path)[0].zone.key == "Asia/Tokyo"
    tzlocal.reload_localzone()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(folder, encoding):
    folder.write("wakeful.toml", "concurrency =\xa05\r\n".encode(encoding))
    folder.write(".env", "FIRST=café\r\nexport SECOND = 'pa$$${HOME}' # mine\r\nTHIRD=a$b#c\r\n".encode(encoding))
    settings, secrets = read_settings(folder.path)
    assert settings.concurrency == 5
    assert list(map(secrets.get, ("FIRST", "SECOND", "THIRD"))) == ["café", "pa$$${HOME}", "a$b#c"]


def test_values_in_dotenv_are_redacted_unless_they_are_settings(folder):
    folder.settings('database = "postgresql://me:hunter%402x@db/wakeful"\n')
    folder.write(".env", "CHAT=slack://abcdef\nWAKEFUL_TIMEZONE=Europe/Berlin\nWAKEFUL_TOKEN=owners-own\n")
    _, secrets = read_settings(folder.path)
    assert secrets.scrub("slack://abcdef Europe/Berlin owners-own hunter%402x hunter@2x") == (
        "[secret CHAT] Europe/Berlin [secret WAKEFUL_TOKEN] [secret database] [secret database]"
    )


@pytest.mark.parametrize(
    ("toml", "start"),
    [
        ("# Mine\nmodle = 'a:b'", "wakeful.toml:2: unknown key 'modle'; did you mean 'model'?"),
        ("\n[budget]\ndaily_tokens = 1\ndaily_us = 1", "wakeful.toml:4: budget: unknown key 'daily_us'; did you"),
        ("[budget]\ndaily_usd = 1\nlisten = 'x'", "wakeful.toml:3: budget: unknown key 'listen'"),
        ("\nbudget.daily_usd = inf", "wakeful.toml:2: budget.daily_usd: inf is too large"),
        ("[models.'a:b']\n[models.\"a:c.1\"]\ncontext = 'big'", "wakeful.toml:3: models.a:c.1.context: 'big' is not"),
        ("[[notify]]\nurl_env = 'A'\n[[notify]]\nurl_env = 'a b'", "wakeful.toml:4: notify.url_env: give the name"),
        ("\n[providers.lab]\napi = 'anthropic'", "wakeful.toml:2: providers.lab: 'base_url' is missing"),
        ("\nmodel = local:default", "wakeful.toml:2: invalid TOML: text needs plain quotes"),
        ("\nretention = 90d\n", "wakeful.toml:2: invalid TOML: text needs plain quotes"),
        ("listen = 1\nlisten = 2\n", "wakeful.toml:2: invalid TOML: this key is given twice"),
        ("listen = 'host:99999'", "wakeful.toml:1: listen: 'host:99999' is not an address"),
        ("timezone = 'Mars/Olympus'", "wakeful.toml:1: timezone: 'Mars/Olympus' is not a time zone"),
        ("\n_env_file = 'x'", "wakeful.toml:2: unknown key '_env_file'"),
        ("home = 'x'", "wakeful.toml:1: unknown key 'home'"),
        ("Concurrency = 1", "wakeful.toml:1: unknown key 'Concurrency'"),
        ("a = " + "[" * 5000, "wakeful.toml:1: "),
    ],
    ids=lambda value: value[:30],
)
def test_a_problem_has_its_line_and_cause(folder, toml, start):
    folder.write("wakeful.toml", toml)
    [problem] = problems_of(folder)
    assert problem.startswith(start)


def test_a_problem_in_a_variable_names_where_it_was_set(folder, monkeypatch):
    folder.write(".env", "\n\nWAKEFUL_CONCURRENCY=many\n")
    monkeypatch.setenv("WAKEFUL_RETENTION", "long")
    assert [line.split(": ")[0] for line in problems_of(folder)] == [".env:3", "WAKEFUL_RETENTION"]
    monkeypatch.setenv("WAKEFUL_BUDGET", "5 dollars")
    assert problems_of(folder) == ["WAKEFUL_BUDGET: budget: a list or table is given as JSON"]


def test_a_problem_quotes_no_secret(folder):
    folder.write(".env", "A=1\n\nsk-pasted-alone\nB='open-secret\n")
    assert problems_of(folder) == [f".env:{line}: expected NAME=value, with any quotes closed" for line in (3, 4)]
    folder.write(".env", "WAKEFUL_DATABASE=mysql://me:hunter22@db/x")
    assert "hunter22" not in problems_of(folder)[0]
