from pathlib import Path

import pytest

from support.home import HOOK


@pytest.mark.parametrize(("trigger", "loaded"), [(HOOK, True), ({"every": "1h"}, False)])
def test_model_libraries_load_at_start_only_for_webhooks(home, trigger, loaded):
    home.agent(triggers=[trigger])
    with home.process() as process:
        assert ("aiohttp" in Path(f"/proc/{process.pid}/maps").read_text()) == loaded
    assert not home.model.requests
