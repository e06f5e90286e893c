"""The `partita` command of the Python package."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

EXECUTABLE = Path(__file__).with_name("bin") / "partita"


def main() -> NoReturn:
    if sys.argv[1:2] == ["tune"]:
        from partita._tune.main import main as tune

        sys.exit(tune(sys.argv[2:]))
    # Python ignores this signal, and the executable would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execve(
        EXECUTABLE, ["partita", *sys.argv[1:]], os.environ | {"PARTITA_PYTHON": sys.executable}
    )
