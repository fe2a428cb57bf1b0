import asyncio

import pytest

from support.embeddings_server import EmbeddingsServer
from support.home import until
from support.model_server import call, finish
from wakeful.agents.memory import embedder, provider_embeddings
from wakeful.state.memory import vectors
from wakeful.state.queries import lookups
from wakeful.state.queue.ledger import HOME, day_of


@pytest.fixture
async def provider(home):
    """Its model costs $100 a million tokens. The agent `a` knows 60 passages of 900 characters."""
    async with EmbeddingsServer() as server:
        server.settings = f"""
            [providers.vectors]
            base_url = "{server.url}"
            [models."vectors:plain"]
            input_usd = 100
            output_usd = 0
            [memory]
            embeddings = "vectors:plain"
        """
        home.settings(tables=server.settings)
        for number in range(60):
            home.write(f"docs/{number}.md", f"{'the dog' if number == 59 else 'a thing'} " + "word " * 180)
        home.agent(knowledge=["docs"], tools=["recall"])
        yield server


async def spend(home, scope=HOME):
    today = day_of(home.clock.now(), home.daemon.home.settings.zone).isoformat()
    return next(iter(await home.store.read(lookups.spend, [today], scope)), None)


async def count(home, table):
    return await home.store.read(lambda tx: tx.value(f"SELECT COUNT(*) FROM {table}"))


async def all_embedded(home):
    return await count(home, "vectors") == 60 and not await home.store.read(vectors.collections_to_embed, 1)


async def test_indexing_and_every_search_are_charged_as_billed(home, model, provider):
    await home.start()
    await until(lambda: all_embedded(home))
    model.script(call("recall", query="puppy"), finish())
    run = await home.run()
    assert "the dog" in model.requests[1].results[0]
    before = provider.billed
    await asyncio.to_thread(home.command, "notes", "a", "--set", "Pet", "a dog", check=True)
    assert "Pet" in (await asyncio.to_thread(home.command, "notes", "a", "--search", "puppy")).stdout
    assert provider.billed > before
    for scope in (HOME, "a"):
        spent = await spend(home, scope)
        assert (spent.tokens, spent.nanos) == (run.tokens + provider.billed, run.nanos + provider.billed * 100_000)
        assert not spent.presumed_tokens


@pytest.mark.parametrize("whose", ["agent", "home"])
async def test_what_a_day_cannot_afford_waits_and_leaves_room_for_runs(home, model, provider, clock, whose):
    if whose == "agent":
        home.agent(knowledge=["docs"], tools=["recall"], budget={"daily_usd": 2})
    else:
        home.settings(tables=provider.settings + "    [budget]\n            daily_usd = 2")
    await home.start()
    await until(lambda: provider.billed > 9000)
    model.script(call("recall", query="dog"), finish())
    assert (await home.run()).status == "done"
    assert "the dog" in model.requests[1].results[0]
    assert provider.billed <= 10_000 and not await all_embedded(home)
    clock.advance(86400)
    await until(lambda: all_embedded(home))


async def test_with_no_money_a_search_goes_by_words_and_another_reader_pays_for_the_index(home, model, provider):
    home.settings(tables=provider.settings.replace("= 100", "= 100000"))
    home.agent(knowledge=["docs"], tools=["recall"], budget={"daily_usd": 0.1})
    model.script(call("recall", query="dog"), finish())
    assert (await home.run()).status == "done"
    assert "the dog" in model.requests[1].results[0] and not provider.requests
    await home.stop()
    home.settings(tables=provider.settings)
    home.agent(knowledge=["docs"], budget={"daily_usd": 0.1})
    home.agent("b", knowledge=["docs"])
    await home.start()
    await until(lambda: all_embedded(home))
    assert (await spend(home, "b")).tokens == provider.billed


@pytest.mark.parametrize(("fault", "charged"), [("down", 0), ("hang_up", 2100)])
async def test_an_outage_costs_at_most_one_small_batch(home, provider, monkeypatch, fault, charged):
    monkeypatch.setattr(embedder, "RETRY_AFTER", 0.01)
    monkeypatch.setattr(provider_embeddings, "FIRST_PAUSE", 0.01)
    provider.fault = lambda _: fault
    await home.start()
    await until(lambda: len(provider.requests) >= 20)
    provider.fault = lambda _: None
    await until(lambda: all_embedded(home))
    spent = await spend(home)
    assert spent.tokens - spent.presumed_tokens == provider.billed
    assert charged / 4 <= spent.presumed_tokens <= charged


async def test_replies_that_are_billed_but_useless_are_asked_for_ever_more_rarely(home, provider, monkeypatch):
    monkeypatch.setattr(embedder, "RETRY_AFTER", 0.01)
    monkeypatch.setattr(provider_embeddings, "FIRST_PAUSE", 0.1)
    provider.fault = lambda texts: "no_vectors" if len(texts[0]) > 10 else None
    await home.start()
    await until(lambda: provider.requests)
    await asyncio.sleep(1)
    assert sum(len(texts[0]) > 10 for texts in provider.requests) <= 4


async def test_a_reply_without_usage_is_charged_its_worst_case_as_presumed(home, provider):
    provider.fault = lambda _: "no_usage"
    home.settings(tables=provider.settings.replace("= 100", "= 1"))
    await home.start()
    await until(lambda: all_embedded(home))
    spent = await spend(home)
    assert spent.tokens == spent.presumed_tokens > provider.billed
