import random

import pytest

from wakeful.state.memory import bm25, collections, notes
from wakeful.state.memory.collections import Collection
from wakeful.state.types import CollectionKind

COLLECTION = Collection(CollectionKind.AGENT_NOTES, "a")
NOTES = {
    "Café": "Crème brûlée in Zürich, on the Straße",
    "Deploys": "We were deploying on Fridays",
    "住所": "東京都の倉庫は月曜日に閉まります",
    "宠物": "我的猫喜欢吃鱼",
    "회의": "서울에서 회의가 있습니다",
    "Отчёт": "Квартальные отчёты готовы",
    "ไทย": "ฉันชอบกินข้าวผัด",
    "हिंदी": "मुझे किताब पसंद है",
    "Hamlet": "to be or not to be",
    "Code": "call parse_config() for INV-2027-001",
}


def write(tx, pairs, collection=COLLECTION):
    for title, text in pairs:
        notes.write(tx, collection, notes.draft(title, text))


async def titles(store, query, collection=COLLECTION):
    return [hit.chunk.title for hit in (await store.read(bm25.search, [collection], query)).hits]


async def test_any_script_case_accent_or_word_form_is_found(store):
    await store.write(write, NOTES.items())
    wanted = {
        "CREME brulee": "Café",
        "zu\u0308rich": "Café",
        "strasse": "Café",
        "deployed friday": "Deploys",
        "ＤＥＰＬＯＹ": "Deploys",
        "倉庫": "住所",
        "猫": "宠物",
        "서울": "회의",
        "квартальный": "Отчёт",
        "ข้าวผัด": "ไทย",
        "किताब": "हिंदी",
        "to be": "Hamlet",
        '"config" AND (NEAR* -x:': "Code",
        "inv-2027-001": "Code",
    }
    assert {query: (await titles(store, query))[0] for query in wanted} == wanted


async def test_no_query_is_read_as_search_syntax(store):
    await store.write(write, NOTES.items())
    rng = random.Random(3)
    fragments = [*"\"'\\*^:(){}&|!<->%_;\0\ud800 é猫😀", " OR ", " NOT ", "x" * 5000]
    for _ in range(60):
        noise = "".join(rng.choices(fragments, k=12))
        await store.write(write, [("noise", noise)])
        assert "Deploys" in await titles(store, f"{noise} fridays {noise}")
    assert await titles(store, "") == await titles(store, "?!") == []


async def test_a_rewritten_or_removed_note_is_no_longer_found_and_collections_stay_apart(store):
    await store.write(write, [("Tea", "green"), ("tea ", "black"), ("Milk", "oat")])
    await store.write(write, [("Other", "green oat")], Collection(CollectionKind.AGENT_NOTES, "b"))
    await store.write(notes.remove, COLLECTION, "MILK")
    assert await titles(store, "green oat") == []
    assert await titles(store, "black") == ["tea"]
    collection = await store.read(collections.find, COLLECTION)
    assert (collection.size, collection.length) == (1, 2)


async def test_an_old_note_is_found_by_common_words_that_only_it_has_together(store, monkeypatch):
    monkeypatch.setattr(bm25, "MAX_POSTINGS", 200)
    newer = [(f"n{n}", ("red door", "green van")[n % 2]) for n in range(500)]
    await store.write(write, [("old", "red van"), *newer])
    assert (await titles(store, "red van"))[0] == "old"


@pytest.mark.parametrize("query", ["{} zeppelin", "zeppelin {}"])
async def test_a_long_query_finds_by_either_end(store, query):
    await store.write(write, [("Airship", "zeppelin"), ("Other", "nothing")])
    assert await titles(store, query.format(" ".join(f"w{n}" for n in range(20_000)))) == ["Airship"]
