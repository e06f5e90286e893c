"""The `partita` command of the Python package."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def main() -> NoReturn:
    # Python ignores this signal, and the executable would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    executable = Path(__file__).with_name("bin") / "partita"
    os.execve(
        executable, ["partita", *sys.argv[1:]], os.environ | {"PARTITA_PYTHON": sys.executable}
    )
