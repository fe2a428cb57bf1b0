"""How the daemon starts a warden."""

import os
import sys
from collections.abc import Sequence

_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_BOOT = "import sys; sys.path.append(sys.argv[1]); from warden.supervisor import main; main(*sys.argv[2:])"


def under_warden(program: Sequence[str], policy: str = "") -> list[str]:
    # -I and -S keep the working folder and the environment, which an agent may control, from supplying modules.
    return [sys.executable, "-I", "-S", "-c", _BOOT, _FOLDER, str(os.getpid()), policy, *program]
