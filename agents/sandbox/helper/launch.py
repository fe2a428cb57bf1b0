"""The command line with which the daemon starts a helper process."""

import os
import sys

POLICY_VARIABLE = "WAKEFUL_SANDBOX_POLICY"
"""The environment variable that holds the JSON policy for `Jail`. Without it, the program is not confined."""
_PACKAGE_FOLDER = os.path.abspath(os.path.join(__file__, "../../../.."))
# Empty modules stand in for the outer packages, so `sys.path` stays as it is and their `__init__.py` files never run.
_BOOT = """\
import sys
for name in ("", ".agents", ".agents.sandbox", ".state", ".state.common"):
    package = sys.modules["wakeful" + name] = type(sys)("wakeful" + name)
    package.__path__ = [sys.argv[1] + name.replace(".", "/")]
from wakeful.agents.sandbox.helper.supervisor import main
main(*sys.argv[2:])"""


def under_helper(program: list[str]) -> list[str]:
    """Return the command line that runs the program under a helper process."""
    # -I and -S keep the working folder and the environment, which an agent may control, from supplying modules.
    return [sys.executable, "-I", "-S", "-c", _BOOT, _PACKAGE_FOLDER, str(os.getpid()), *program]
