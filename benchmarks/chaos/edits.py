"""What the owner does to the agents' files while they are in use."""

import asyncio
import contextlib
import itertools
import time
from random import Random

from wakeful.state.db.transaction import Tx

from .launcher import type_command
from .world import GLOBS, World, recorded_in

REFERRERS = {"orders": "follower", "helper": "orders"}
"""For an agent, the one whose file names it."""
_numbers = itertools.count(2)


def set_glob(world: World, glob: str) -> None:
    filer = world.agents["filer"]
    filer.keys["triggers"][0]["watch"] = glob
    filer.save()


async def change_glob(world: World, agent: str, random: Random) -> None:
    current = world.agents[agent].keys["triggers"][0]["watch"]
    set_glob(world, random.choice([glob for glob in GLOBS if glob != current]))


async def rename_trigger(world: World, agent: str, random: Random) -> None:
    """Give a trigger a name or another name, or take its name away."""
    file = world.agents[agent]
    triggers, index = file.keys["triggers"], random.randrange(len(file.keys["triggers"]))
    unnamed = {key: value for key, value in triggers[index].items() if key != "name"}
    takes_name_away = "name" in triggers[index] and random.random() < 0.4
    triggers[index] = unnamed if takes_name_away else unnamed | {"name": f"trigger{next(_numbers)}"}
    file.save()


async def edit_instructions(world: World, agent: str, random: Random) -> None:
    world.agents[agent].revision += 1
    world.agents[agent].save()


async def break_file(world: World, agent: str, random: Random) -> None:
    """The last good version stays in service, so this is no absence."""
    await _switch_off(world, agent, random, "parses")


async def take_out(world: World, agent: str, random: Random, *, switch: str) -> None:
    """Take the agent or its triggers out of service for a while."""
    with recorded_in(world.absences[agent]):
        await _switch_off(world, agent, random, switch)


async def _switch_off(world: World, agent: str, random: Random, switch: str) -> None:
    file = world.agents[agent]
    setattr(file, switch, False)
    file.save()
    await asyncio.sleep(random.uniform(0.5, 3))
    setattr(file, switch, True)
    file.save()


async def rename_agent(world: World, agent: str, random: Random, *, edits: bool, patience: float) -> None:
    """Rename the agent's file, and mend the file that refers to it. Then give its senders the new address.

    If the owner also `edits` the file, Wakeful cannot recognise it. The owner types `wakeful rename` when they are told
    of stranded runs, or when nothing has moved after `patience` seconds.
    """
    file = world.agents[agent]
    old, new, deadline = file.name, f"{agent}{next(_numbers)}", time.time() + patience
    # Only senders and callers may miss the agent meanwhile. Schedules and watches must go on without a gap.
    with recorded_in(world.absences[agent]) if agent in REFERRERS else contextlib.nullcontext():
        file.rename(new)
        if edits:
            await edit_instructions(world, agent, random)
        if agent in REFERRERS:
            _mend_references(world, REFERRERS[agent], old, new)
        try:
            # An owner with no patience types it even for an agent with no run yet, which a late node may still give it.
            is_owed = not patience
            while is_owed or await world.store.read(_has_runs, old):
                if time.time() > deadline or _was_told_to_rename(world, old):
                    exit_code = await type_command(world.home.path, f"wakeful rename {old} {new}")
                    is_owed = is_owed and exit_code != 0
                await asyncio.sleep(0.2)
        finally:
            world.addresses[agent] = new


def _mend_references(world: World, referrer: str, old: str, new: str) -> None:
    file = world.agents[referrer]
    if "tools" in file.keys:
        file.keys["tools"] = [f"agent:{new}" if tool == f"agent:{old}" else tool for tool in file.keys["tools"]]
    for trigger in file.keys["triggers"]:
        if trigger.get("after") == old:
            trigger["after"] = new
    file.save()


def _has_runs(tx: Tx, name: str) -> bool:
    return bool(tx.value("SELECT 1 FROM runs WHERE agent = :name LIMIT 1", name=name))


def _was_told_to_rename(world: World, name: str) -> bool:
    return any(f"wakeful rename {name} " in notice["text"] for notice in world.notices[None, "problem"].values())
