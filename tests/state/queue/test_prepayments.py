import asyncio

from wakeful.state.db.engine import Database
from wakeful.state.db.store import Store
from wakeful.state.queries import lookups
from wakeful.state.queue.prepayments import Prepayment, prepay, settle
from wakeful.state.queue.quotes import Amount, Limit, Obstacle, Quote

DAY = "2030-01-01"
LIMITS = dict.fromkeys(("", "helper", "caller"), Limit(1000, 1000))


def payment(name):
    return Prepayment(name, DAY, LIMITS)


async def test_the_bill_replaces_the_prepayment_once(store):
    await store.write(prepay, payment("one"), Quote(Amount(600, 600)), 60)
    for _ in range(2):
        await store.write(settle, payment("one"), Amount(10, 20))
    rows = await store.read(lookups.spend, [DAY])
    assert {row.scope: (row.nanos, row.own_nanos, row.presumed_nanos) for row in rows} == {
        "": (20, 20, 0),
        "helper": (20, 20, 0),
        "caller": (20, 0, 0),
    }


async def test_a_call_that_is_never_settled_is_in_flight_and_then_spent(store, clock):
    quote = Quote(Amount(600, 600))
    await store.write(prepay, payment("crashed"), quote, 60)
    assert (await store.write(prepay, payment("next"), quote, 60)).obstacle == Obstacle.RESERVED
    clock.advance(61)
    assert (await store.write(prepay, payment("next"), quote, 60)).obstacle == Obstacle.DAY_SPENT
    [caller] = await store.read(lookups.spend, [DAY], "caller")
    assert (caller.tokens, caller.presumed_tokens, caller.own_presumed_tokens) == (600, 600, 0)


async def test_processes_that_pay_at_once_keep_to_the_limit(store, tmp_path, database_url):
    async def spend_all(writer, name):
        while True:
            paid = await writer.write(prepay, payment(name), Quote(Amount(70, 70)), 60)
            if isinstance(paid, int):
                await writer.write(settle, payment(name), Amount(70, 70))
            elif paid.obstacle == Obstacle.DAY_SPENT:
                return

    other = Store(Database(tmp_path / "state", database_url))
    await asyncio.gather(*(spend_all(writer, str(number)) for number, writer in enumerate([store, other] * 3)))
    await other.close()
    assert {row.tokens for row in await store.read(lookups.spend, [DAY])} == {980}
