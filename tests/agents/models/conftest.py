import pytest

from support.model_server import ModelServer
from wakeful.agents.models.catalog import Catalog
from wakeful.agents.models.client import Models
from wakeful.agents.models.config import ModelConfig, ProviderConfig
from wakeful.agents.models.messages import Prefix, UserMessage
from wakeful.state.common.secrets import Secrets

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
LOOKUP = {"name": "lookup", "description": "The weather in a city.", "parameters": CITY}


class Lab:
    """A model named `lab:small` on the scripted server, unless another name is configured."""

    def __init__(self, server, api="openai-chat", streamed=False):
        self.server, self.api, self.streamed = server, api, streamed
        self.heard = []
        self.prefix = Prefix("Be brief.", [LOOKUP])
        self.models = Models(Catalog({}, {}, Secrets({})))
        self.configure()

    def configure(self, name="lab:small", variables=None, provider=None, **model):
        self.name = name
        providers = {"lab": ProviderConfig(**{"api": self.api, "base_url": self.server.url} | (provider or {}))}
        self.models.catalog = Catalog(providers, {name: ModelConfig(**model)}, Secrets(variables or {}))

    async def ask(self, step, turns=None, max_tokens=500):
        self.server.script(step)
        on_text = self.heard.append if self.streamed else None
        return await self.models.ask(self.name, self.prefix, turns or [UserMessage("Go.")], max_tokens, on_text)

    @property
    def sent(self):
        return self.server.requests[-1]


async def _lab(*options):
    with ModelServer() as server:
        lab = Lab(server, *options)
        yield lab
        await lab.models.close()
        assert server.refusals == []


@pytest.fixture
async def chat():
    async for lab in _lab():
        yield lab


@pytest.fixture(
    params=[(api, streamed) for api in ("openai-chat", "openai-responses", "anthropic") for streamed in (False, True)],
    ids=lambda param: param[0] + "-streamed" * param[1],
)
async def lab(request):
    async for lab in _lab(*request.param):
        yield lab
