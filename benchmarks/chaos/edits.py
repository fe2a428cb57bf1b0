"""What the owner does to the agents' files while they are in use."""

import asyncio
import itertools
from random import Random

from .world import GLOBS, World, recorded_in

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
