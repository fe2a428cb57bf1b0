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

BOOK = Collection("agent", "a")
TOPICS = (("dog", "puppy"), ("car", "vehicle"), ("tea", "drink"))


class Provider:
    """Embeds a text by the topics that it mentions. The model `turned` has them in the other order."""

    down = False

    async def embed(self, request):
        if self.down:
            return web.json_response({"error": {"message": "down"}}, status=500)
        body = await request.json()
        topics = TOPICS[::-1] if body["model"] == "turned" else TOPICS
        made = [[float(any(word in text for word in topic)) for topic in topics] for text in body["input"]]
        return web.json_response({"data": [{"index": at, "embedding": each} for at, each in enumerate(made)]})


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
    made = []

    def make(**config):
        made.append(Retriever(store, Catalog({"lab": lab}, {}, Secrets({}), tmp_path), MemoryConfig(**config)))
        return made[-1]

    for title, text in (("Pet", "the dog is brown"), ("Van", "the car is red")):
        await store.write(notes.write, BOOK, notes.draft(title, text))
    yield make
    for each in made:
        await each.close()
    await runner.cleanup()


async def titles(retriever, query):
    return [row.title for row in await retriever.find([BOOK], query, 5)]


async def caught_up(store):
    return not await store.read(vectors.lagging, 1)


async def test_meaning_is_fused_with_text_and_follows_changes(store, retriever):
    finder = retriever(embeddings="lab:plain")
    assert await titles(finder, "puppy") == ["Pet"]
    assert await titles(finder, "red puppy") == ["Pet", "Van"]
    await store.write(notes.write, BOOK, notes.draft("Pet", "likes tea"))
    assert await titles(finder, "puppy") == []
    assert await titles(finder, "drink") == ["Pet"]


async def test_notes_are_embedded_in_the_background_and_again_for_another_model(store, retriever):
    first = retriever(embeddings="lab:plain")
    first.start()
    await until(lambda: caught_up(store))
    await store.write(notes.write, BOOK, notes.draft("Cup", "green tea"))
    await until(lambda: caught_up(store))
    await first.close()
    await store.write(notes.write, BOOK, notes.draft("Bus", "a long vehicle"))
    assert await titles(retriever(embeddings="lab:turned"), "puppy") == ["Pet"]
    await store.write(vectors.adopt, "lab:plain")
    assert not await caught_up(store)


@pytest.mark.parametrize(
    "config", [{"embeddings": "lab:plain"}, {"embeddings": "local:gone"}, {"rerank": "local:gone"}]
)
async def test_a_failing_model_leaves_the_text_search(retriever, provider, config):
    provider.down = True
    assert await titles(retriever(**config), "red puppy") == ["Van"]


@pytest.mark.model
async def test_the_default_model_finds_a_paraphrase(retriever):
    finder = retriever(embeddings="local:default")
    await finder.meaning.embedder.catch_up()
    assert (await titles(finder, "What colour is our automobile?"))[0] == "Van"
