"""How the daemon starts a warden."""

import os
import sys

POLICY_VARIABLE = "WAKEFUL_SANDBOX_POLICY"
"""JSON for `Jail`. Without it, the program is not confined."""
_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_BOOT = "import sys; sys.path.append(sys.argv[1]); from helper.supervisor import main; main(*sys.argv[2:])"


def under_helper(program: list[str]) -> list[str]:
    # -I and -S keep the working folder and the environment, which an agent may control, from supplying modules.
    return [sys.executable, "-I", "-S", "-c", _BOOT, _FOLDER, str(os.getpid()), *program]
