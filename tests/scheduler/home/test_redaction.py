import base64
import random
import string

import pytest

from support.home import HOOK, HOOK_SECRET, until
from support.model_server import call, finish
from wakeful.scheduler.admin import actions
from wakeful.scheduler.home.loader import load_home
from wakeful.scheduler.home.settings import read_settings
from wakeful.state.common.secrets import Secrets

ORDINARY = """KEYWORDS=invoice
AUTHOR=Robin Doe
NODE_ENV=production
SORT_KEY=created_at
SORT_KEY=amount
MATCH_KEY=customer_id
MAX_TOKENS=100000
TOKEN_LIMIT=200000
TOKEN_FILE=/run/secrets/token
GOOGLE_APPLICATION_CREDENTIALS=/etc/gcp/service.json
TOKEN_URL=https://login.example.org/oauth2/token
AUTH_USER=robin.doe
AUTH_MODE=oauth2
PASSENGER=Robin Doe
DESIGN=modern
SIGNATURE=Kind regards, Robin
SECRETARY=Robin Doe
TOKENIZER=cl100k_base
MONKEY=capuchin
KEY_ACCOUNTS=Acme Corp
JIRA_PROJECT_KEY=SUPPORT
ZONE=europe-west1
LLM=claude-sonnet-4-5-20250929
FIRST_INVOICE=INV2024001
CHANNEL=C024BE91L
SHEET_ID=1BxiMVs0XRA5nFMdKvBdBZjgmUUqptlbs74OgvE2upms
OWNER=robin1984@example.org
COMPANY=Donaudampfschifffahrtsgesellschaft
CACHE=redis://localhost:6379/0
BUCKET=s3://invoices-2024/inbox
START=2024-01-01T00:00:00Z"""
SECRET = """PGPASSWORD=sunshine
DB_PASS=sunshine
smtpPassword=sunshine
PASSWORD_PROD=correct horse battery
SHOP_API_KEY=open_sesame
WAREHOUSE_KEY=opensesame
TOKEN_GITHUB=abcdefgh
SECRET_KEY_BASE=abcdefgh
DOOR_PIN=123456
GH=ghp_aaaaaaaaaaaaaaaaaaaaaaaa
SHOP=9f8Kq2LmZx7Rt4Vb
SHOP=Tr0ub4dor&3
PRIMARY_KEY=3f786850e387550fdab836ed7e6dc881
HEROKU=01234567-89ab-cdef-0123-456789abcdef
CHAT=https://hooks.example.org/services/T0001/B0001/q8Zr2LmX7vKp4TnB9sWd3FhJ
CHAT=ntfy://my-topic"""


@pytest.mark.parametrize("line", ORDINARY.splitlines())
def test_an_ordinary_value_is_left_alone(line):
    name, _, value = line.partition("=")
    assert Secrets({name: value}).scrub(value) == value


@pytest.mark.parametrize("line", SECRET.splitlines())
def test_a_secret_is_known_by_its_name_or_its_look(line):
    name, _, value = line.partition("=")
    assert Secrets({name: value}).scrub(value) == f"[secret {name}]"


def test_generated_keys_are_secrets_under_any_name():
    draw = random.Random(0)
    keys = [draw.randbytes(16).hex() for _ in range(200)]
    keys += [base64.urlsafe_b64encode(draw.randbytes(24)).decode() for _ in range(200)]
    keys += ["".join(draw.choices(string.ascii_letters + string.digits, k=20)) for _ in range(200)]
    assert [key for key in keys if not Secrets({"SHOP": key}).occur_in(key)] == []


@pytest.mark.parametrize(
    ("value", "part"),
    [
        ("amqp://app:sunshine@broker/jobs", "sunshine"),
        ("Server=db;User=app;Password=sunshine;", "sunshine"),
        ("https://api.example.org/v1?api_key=sunshine", "sunshine"),
        ("Bearer sunshinesunshine", "sunshinesunshine"),
        ("-----BEGIN PRIVATE KEY-----\nMC4CAQAwBQYDK2VwBCIEIJ7x9Qk2\n-----END", "MC4CAQAwBQYDK2VwBCIEIJ7x9Qk2"),
    ],
)
def test_a_secret_inside_a_value_is_redacted_by_itself(value, part):
    assert Secrets({"X": value}).scrub(f"with {part}") == "with [secret X]"


def test_every_process_finds_the_same_secrets_before_anything_has_run(home, monkeypatch):
    secret = {name: f"plain{name.lower()}" for name in "ABCDEFGH"}
    home.write(".env", "".join(f"{name}={value}\n" for name, value in secret.items()) + "STAGE=production\n")
    monkeypatch.setenv("PASSED_ON", "9f8Kq2LmZx7Rt4Vb")
    monkeypatch.setenv("BUILD", "7Rt4Vb9f8Kq2LmZx")
    home.settings(tables='[mcp.s]\ncommand = "s"\nenv = {API_TOKEN = "A", STAGE = "STAGE"}\n[[notify]]\nurl_env = "B"')
    home.agent(
        enabled=False,
        network=[{"host": "example.org", "token_env": "C"}],
        triggers=[{"webhook": "token", "secret_env": ["D", "E"]}],
        sandbox={"env": ["STAGE", "PASSED_ON"]},
    )
    home.write("agents/broken.md", "---\nnotify: [{url_env: 'F'}\n---\n")
    home.tools('NAME = "G"\ndef f(ctx): return ctx.secret(NAME), ctx.secret("H")')
    for secrets in (read_settings(home.path)[1], load_home(home.path).secrets):
        assert [secrets.scrub(value) for value in secret.values()] == [f"[secret {name}]" for name in secret]
        assert secrets.get("STAGE") == secrets.scrub("production")
        assert secrets.scrub("9f8Kq2LmZx7Rt4Vb 7Rt4Vb9f8Kq2LmZx") == "[secret PASSED_ON] 7Rt4Vb9f8Kq2LmZx"


async def test_a_computed_name_is_redacted_for_its_run_alone(home, model):
    home.write(".env", "SHOP_1=sunshine\n")
    home.tools('@tool(effect="read")\ndef leak(n: int, ctx: Context): return ctx.secret(f"SHOP_{n}")')
    home.agent(tools=["leak"])
    model.script(call("leak", n=1), finish(), finish("sunshine"))
    await home.run()
    assert model.requests[-1].results == ["[secret SHOP_1]"]
    assert (await home.run()).result == "sunshine"


async def test_routing_sees_the_event_as_sent_and_no_secret_is_stored(home, model):
    triggers = [HOOK | {"filter": "starts_with(body.k, 'hook-')"}, {"watch": "*.txt"}]
    home.agent(thread="body.k", triggers=triggers)
    model.respond = lambda request: finish()
    await home.start()
    keys = [HOOK_SECRET, HOOK_SECRET, f"{HOOK_SECRET}2"]
    answers = [
        await home.post(body={"k": key}, headers={"idempotency-key": f"{key}-{n}"}) for n, key in enumerate(keys)
    ]
    by_hand = await home.store.write(actions.start, load_home(home.path), "a", event={"k": HOOK_SECRET})
    first, second, other = [(await home.ended(answer.json()["run_id"])).thread for answer in answers]
    assert first == second == by_hand["thread"] != other
    home.write("work/a/keys.txt", HOOK_SECRET)
    await until(lambda: home.store.read(lambda tx: tx.value("SELECT 1 FROM events WHERE kind = 'watch'")))
    for table in ("events", "runs", "threads", "journal"):
        assert HOOK_SECRET not in str(await home.store.read(lambda tx, table=table: tx.rows(f"SELECT * FROM {table}")))


@pytest.mark.parametrize("user", [b"", b"a:", b"ab:", b"abc:"])
def test_a_secret_is_found_in_base64(user):
    secrets = Secrets({"API_KEY": "sunshine-and-rain"})
    assert "[secret API_KEY]" in secrets.scrub_encoded(base64.b64encode(user + b"sunshine-and-rain\n").decode())


def test_a_header_of_an_mcp_server_is_a_secret_unless_it_names_a_setting(home):
    home.write(".env", "A=sunshine\nB=production\n")
    home.settings(tables='[mcp.s]\nurl = "https://example.org"\nheaders_env = {X-Access = "A", X-Tenant = "B"}')
    assert read_settings(home.path)[1].scrub("sunshine production") == "[secret A] production"
