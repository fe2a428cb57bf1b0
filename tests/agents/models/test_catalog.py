import pytest
from pydantic import ValidationError

from wakeful.agents.models.catalog import Catalog
from wakeful.agents.models.client import Models
from wakeful.agents.models.config import ModelConfig, ProviderConfig
from wakeful.agents.models.messages import HostedTools
from wakeful.agents.models.providers import BUILTIN
from wakeful.state.common.secrets import Secrets

LAB = {"lab": ProviderConfig(base_url="http://127.0.0.1:8000/v1", api_key_env="LAB_KEY")}


def catalog(models=None, home=None, **variables):
    return Catalog(LAB, models or {}, Secrets(variables), home)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("claude", "is not a model name"),
        ("openai:", "is not a model name"),
        ("antropic:claude", "did you mean 'anthropic'?"),
        ("zzz:m", "add [providers.zzz]"),
        ("local:big", "none of local:default"),
        ("local:absent.gguf", "there is no file"),
    ],
)
def test_a_bad_name_is_explained(name, words):
    assert words in catalog().problem(name)


@pytest.mark.parametrize("name", ["lab:small", "Anthropic: claude", "ollama:qwen3:8b", "gemini:x", "local:default"])
def test_good_names(name):
    assert catalog().problem(name) is None


def test_a_missing_key_is_named():
    assert "LAB_KEY" in catalog(OPENAI_API_KEY="other").missing_key("lab:small")
    assert "GOOGLE_API_KEY or GEMINI_API_KEY" in catalog().missing_key("google:gemini")
    for name in ("lab:small", "google:gemini", "ollama:qwen3", "local:default"):
        assert catalog(LAB_KEY="k", GEMINI_API_KEY="k").missing_key(name) is None


def test_a_local_path_is_relative_to_the_home(tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "models/a.gguf").touch()
    known = catalog(home=tmp_path)
    assert known.embedded("local:models/a.gguf") == str(tmp_path / "models/a.gguf")
    assert known.embedded("local:owner/repo/a.gguf") == "owner/repo/a.gguf"
    assert "there is no file" in known.problem("local:models/old/a.gguf")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("lab:small", (False, 128_000, 8192, False)),
        ("ollama:qwen3", (True, 4096, 1024, False)),
        ("local:default", (True, 4096, 512, True)),
        ("anthropic:claude-sonnet-5-6", (True, 1_000_000, 32_000, False)),
    ],
)
def test_model_info(name, expected):
    info = catalog().info(name)
    assert (info.priced, info.context, info.max_tokens, info.small) == expected


def test_worst_rates_cover_cache_writes_and_long_prompts():
    info = catalog().info("openai:gpt-6.2-sol")
    assert info.worst_rates(1000) == (2500, 10_000)
    assert info.worst_rates(300_000) == (5000, 15_000)
    assert info.quote(0, 0, HostedTools(("web_search",))).fixed == (
        100_000,
        100_000 * info.worst_rates(0)[0] + 50_000_000,
    )
    assert catalog().info("lab:small").worst_rates(1000) == (0, 0)


def test_configured_values_override_the_price_list():
    name = "openai:gpt-6.2-sol"
    info = catalog({name: ModelConfig(input_usd="$0.20", output_usd=0, context="32k")}).info(name)
    assert (info.worst_rates(1000), info.context) == ((200, 0), 32_000)


@pytest.mark.parametrize("fields", [{"input_usd": 1}, {"input_usd": -1, "output_usd": 1}, {"context": 0}])
def test_bad_model_tables(fields):
    with pytest.raises(ValidationError):
        ModelConfig(**fields)


@pytest.mark.parametrize("fields", [{"base_url": "lab:8000"}, {"base_url": "http://lab", "api_key_env": "sk-123"}])
def test_bad_provider_tables(fields):
    with pytest.raises(ValidationError):
        ProviderConfig(**fields)


async def test_every_known_provider_can_be_set_up():
    variables = {known.keys[0]: "key" for known in BUILTIN.values()}
    variables |= {known.url_env: "http://127.0.0.1:8000/openai/v1" for known in BUILTIN.values()}
    models = Models(catalog(**variables))
    names = [name for provider in BUILTIN if not models.catalog.problem(name := f"{provider}:vendor/model")]
    for name in names:
        await models.prepare(name)
    await models.close()
    assert len(names) >= len(BUILTIN) - 1


@pytest.mark.parametrize(
    ("name", "context", "max_tokens"),
    [
        ("google:gemini-3.1-pro-preview", 1_048_576, 32_000),
        ("openrouter:google/gemini-9-pro", 1_048_576, 32_000),
        ("anthropic:claude-sonnet-5-6", 1_000_000, 32_000),
        ("anthropic:claude-3-5-sonnet", 200_000, 8192),
        ("openai:gpt-4o", 128_000, 8192),
    ],
)
def test_windows_and_output_limits_follow_the_models_family(name, context, max_tokens):
    info = Catalog({}, {}, Secrets({})).info(name)
    assert (info.context, info.max_tokens) == (context, max_tokens)
