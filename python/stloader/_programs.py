"""Entry points for the command-line programs that a wheel carries."""

import os
import signal
import sys
from typing import NoReturn


def _run(name: str) -> NoReturn:
    # Python ignores these two, and the program would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    os.execv(os.path.join(os.path.dirname(__file__), "_native", name), [name, *sys.argv[1:]])


def bench() -> NoReturn:
    _run("stloader-bench")


def info() -> NoReturn:
    _run("stloader-info")
