import contextlib

import pytest

from support.home import Home
from support.run_states import column
from wakeful.scheduler.daemon.bootstrap import RETURN_TIME
from wakeful.state.outbox import subscriptions
from wakeful.state.outbox.subscriptions import Subscription
from wakeful.state.types import MessageKind


@pytest.mark.postgres
@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
@pytest.mark.parametrize("lack", ["removed", "disabled"])
async def test_a_subscription_lasts_until_no_home_needs_it(home, model, tmp_path, database_url, clock, lack):
    other = Home(tmp_path / "other", model, database_url, clock)
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(other.stop)
        for node in (home, other):
            node.agent("first")
            node.agent("follower", triggers=[{"after": "first"}])
            await node.start()
        for node, left in ((home, 2), (other, 0)):
            if lack == "removed":
                (node.path / "agents/follower.md").unlink()
            else:
                node.agent("follower", triggers=[{"after": "first"}], enabled=False)
            await node.daemon.reload()
            if lack == "removed":  # A file that has just gone may be put back.
                clock.advance(RETURN_TIME + 1)
                await node.daemon.reload()
            assert await column(node.store, "SELECT target FROM subscriptions") == ["after:follower"] * left


async def test_a_node_that_has_not_read_an_edit_keeps_its_subscriptions(home):
    for name in ("first", "second"):
        home.agent(name)
    home.agent("follower", triggers=[{"after": "first"}])
    await home.start()
    newer = Subscription("second", MessageKind.DONE, "after:follower")
    await home.store.write(subscriptions.update, [newer], [])
    await home.daemon.reload()
    assert newer in await home.store.read(subscriptions.stored)
