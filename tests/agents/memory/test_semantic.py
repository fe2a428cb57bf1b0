from datetime import UTC

import pytest

from support.embeddings_server import EmbeddingsServer
from support.home import until
from wakeful.agents.accounts import Account, limit
from wakeful.agents.memory.config import MemoryConfig
from wakeful.agents.memory.retrieval import Retriever
from wakeful.agents.models.catalog import Catalog
from wakeful.agents.models.config import ProviderConfig
from wakeful.state.common.secrets import Secrets
from wakeful.state.memory import notes, vectors
from wakeful.state.memory.collections import Collection
from wakeful.state.queue.ledger import HOME
from wakeful.state.types import CollectionKind

COLLECTION = Collection(CollectionKind.AGENT_NOTES, "a")


@pytest.fixture
async def provider():
    async with EmbeddingsServer() as server:
        yield server


@pytest.fixture
def account(store):
    return Account(store, UTC, {HOME: limit(10**6, 1, False)})


@pytest.fixture
def titles(account):
    async def search(retriever, query):
        return [row.title for row in await retriever.search([COLLECTION], query, 5, account)]

    return search


@pytest.fixture
async def retriever(store, provider, tmp_path):
    lab = ProviderConfig(base_url=provider.url)
    retrievers = []

    def make(**config):
        retrievers.append(Retriever(store, Catalog({"lab": lab}, {}, Secrets({}), tmp_path), MemoryConfig(**config)))
        return retrievers[-1]

    for title, text in (("Pet", "the dog is brown"), ("Van", "the car is red")):
        await store.write(notes.write, COLLECTION, notes.draft(title, text))
    yield make
    for each in retrievers:
        await each.close()


async def caught_up(store):
    return not await store.read(vectors.collections_to_embed, 1)


async def test_semantic_search_is_fused_with_text_and_follows_changes(store, retriever, titles):
    finder = retriever(embeddings="lab:plain")
    assert await titles(finder, "puppy") == ["Pet"]
    assert await titles(finder, "red puppy") == ["Pet", "Van"]
    await store.write(notes.write, COLLECTION, notes.draft("Pet", "likes tea"))
    assert await titles(finder, "puppy") == []
    assert await titles(finder, "drink") == ["Pet"]


async def test_notes_are_embedded_in_the_background_and_again_for_another_model(store, retriever, account, titles):
    first = retriever(embeddings="lab:plain")
    first.start(lambda _: [account])
    await until(lambda: caught_up(store))
    await store.write(notes.write, COLLECTION, notes.draft("Cup", "green tea"))
    await until(lambda: caught_up(store))
    await first.close()
    await store.write(notes.write, COLLECTION, notes.draft("Bus", "a long vehicle"))
    assert await titles(retriever(embeddings="lab:reversed"), "puppy") == ["Pet"]
    await store.write(vectors.switch_model, "lab:plain")
    assert not await caught_up(store)


@pytest.mark.parametrize(
    "config", [{"embeddings": "lab:plain"}, {"embeddings": "local:gone"}, {"rerank": "local:gone"}]
)
async def test_a_failing_model_falls_back_to_text_search(retriever, provider, titles, config):
    provider.fault = lambda _: "down"
    assert await titles(retriever(**config), "red puppy") == ["Van"]


@pytest.mark.model
async def test_the_default_model_finds_a_paraphrase(store, retriever, account, titles):
    finder = retriever(embeddings="local:default")
    finder.start(lambda _: [account])
    await until(lambda: caught_up(store), timeout=120)
    assert (await titles(finder, "What colour is our automobile?"))[0] == "Van"
