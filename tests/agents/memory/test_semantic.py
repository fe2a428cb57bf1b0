import pytest
from aiohttp import web

from support.home import until
from wakeful.agents.memory.config import MemoryConfig
from wakeful.agents.memory.retrieval import Retriever
from wakeful.agents.models.catalog import Catalog
from wakeful.agents.models.config import ProviderConfig
from wakeful.state.common.secrets import Secrets
from wakeful.state.memory import notes, vectors
from wakeful.state.memory.collections import Collection
from wakeful.state.types import CollectionKind

COLLECTION = Collection(CollectionKind.AGENT_NOTES, "a")
TOPICS = (("dog", "puppy"), ("car", "vehicle"), ("tea", "drink"))


class Provider:
    """A fake provider whose vectors say which topics a text mentions. Its model `reversed` reverses them."""

    down = False

    async def embed(self, request):
        if self.down:
            return web.json_response({"error": {"message": "down"}}, status=500)
        body = await request.json()
        topics = TOPICS[::-1] if body["model"] == "reversed" else TOPICS
        embeddings = [[float(any(word in text for word in topic)) for topic in topics] for text in body["input"]]
        return web.json_response({"data": [{"index": at, "embedding": each} for at, each in enumerate(embeddings)]})


@pytest.fixture
def provider():
    return Provider()


@pytest.fixture
async def retriever(store, provider, tmp_path):
    app = web.Application()
    app.router.add_post("/v1/embeddings", provider.embed)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    lab = ProviderConfig(base_url=f"http://127.0.0.1:{runner.addresses[0][1]}/v1")
    retrievers = []

    def make(**config):
        retrievers.append(Retriever(store, Catalog({"lab": lab}, {}, Secrets({}), tmp_path), MemoryConfig(**config)))
        return retrievers[-1]

    for title, text in (("Pet", "the dog is brown"), ("Van", "the car is red")):
        await store.write(notes.write, COLLECTION, notes.draft(title, text))
    yield make
    for each in retrievers:
        await each.close()
    await runner.cleanup()


async def titles(retriever, query):
    return [row.title for row in await retriever.search([COLLECTION], query, 5)]


async def caught_up(store):
    return not await store.read(vectors.collections_to_embed, 1)


async def test_semantic_search_is_fused_with_text_and_follows_changes(store, retriever):
    finder = retriever(embeddings="lab:plain")
    assert await titles(finder, "puppy") == ["Pet"]
    assert await titles(finder, "red puppy") == ["Pet", "Van"]
    await store.write(notes.write, COLLECTION, notes.draft("Pet", "likes tea"))
    assert await titles(finder, "puppy") == []
    assert await titles(finder, "drink") == ["Pet"]


async def test_notes_are_embedded_in_the_background_and_again_for_another_model(store, retriever):
    first = retriever(embeddings="lab:plain")
    first.start()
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
async def test_a_failing_model_falls_back_to_text_search(retriever, provider, config):
    provider.down = True
    assert await titles(retriever(**config), "red puppy") == ["Van"]


@pytest.mark.model
async def test_the_default_model_finds_a_paraphrase(retriever):
    finder = retriever(embeddings="local:default")
    await finder.semantic.embedder.catch_up()
    assert (await titles(finder, "What colour is our automobile?"))[0] == "Van"
