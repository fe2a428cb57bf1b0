from types import SimpleNamespace

import pytest

from wakeful.state.common.clock import FAR_AHEAD_HOLD, HOLD, Clock

DAY = 86400


@pytest.fixture
def machine():
    machine = SimpleNamespace(uptime=0, error=0, steps=[])
    machine.clock = Clock(lambda: machine.uptime + machine.error, lambda: machine.uptime)
    machine.clock.on_step = machine.steps.append
    return machine


def read(machine, after, error):
    machine.uptime, machine.error = machine.uptime + after, error
    return machine.clock.now()


@pytest.mark.parametrize("jump", [DAY, -DAY, 60])
def test_a_jump_that_passes_is_never_seen(machine, jump):
    assert [read(machine, 1, jump), read(machine, 4, jump), read(machine, 1, 0)] == [1, 5, 6]
    assert [read(machine, HOLD, jump), machine.steps] == [6 + HOLD, []]


@pytest.mark.parametrize(("jump", "hold"), [(DAY, HOLD), (-365 * DAY, HOLD), (365 * DAY, FAR_AHEAD_HOLD)])
def test_a_jump_that_lasts_is_followed(machine, jump, hold):
    assert [read(machine, 0, jump), read(machine, hold - 1, jump)] == [0, hold - 1]
    assert (read(machine, 1, jump), machine.steps, machine.clock.is_steady) == (hold + jump, [jump], False)


def test_a_suspend_and_a_small_correction_count_at_once(machine):
    assert [read(machine, DAY, 0), read(machine, 0, 2), machine.steps] == [DAY, DAY + 2, []]


def test_the_database_outranks_the_system_and_its_jumps_are_held_too(machine):
    machine.clock.align(DAY)
    assert read(machine, 1, -DAY) == DAY + 1
    machine.clock.align(2 * DAY + 1)
    assert [read(machine, 1, 0), read(machine, HOLD, 0)] == [DAY + 2, 2 * DAY + 2 + HOLD]
