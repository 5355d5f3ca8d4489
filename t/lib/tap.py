"""TAP output for the Python tests. A decorated function is one test point, and runs at once."""

import contextlib
import faulthandler
import importlib
import os
import sys
import tempfile
import traceback
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("STL_BUILD_DIR", ROOT / "build")).resolve()
HANG_SECONDS = 300

_folder = tempfile.TemporaryDirectory(prefix="stloader-test-")
_results = []


class Missing(Exception):
    """Skips a test point, or fails it if STL_TEST_REQUIRE names the prerequisite."""

    def __init__(self, prerequisite, reason):
        super().__init__(reason)
        self.required = prerequisite in os.environ.get("STL_TEST_REQUIRE", "").split(",")


def note(text, file=None):
    for line in str(text).splitlines():
        print("#", line, file=file, flush=True)


def run(name, function, *args):
    faulthandler.enable()
    faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
    passed, directive, details = True, "", ""
    try:
        with contextlib.redirect_stdout(sys.stderr):
            function(*args)
    except Missing as missing:
        passed = not missing.required
        directive = f" # SKIP {missing}" if passed else f": {missing}"
    except Exception as error:
        passed, details = False, _explain(error)
    faulthandler.cancel_dump_traceback_later()
    _results.append(passed)
    print(f"{'ok' if passed else 'not ok'} {len(_results)} - {name}{directive}", flush=True)
    note(details, sys.stderr)  # prove hides the notes on standard output


def _explain(error):
    """The traceback, and the variables of the test's own frames."""
    lines = traceback.format_exception(error)
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_filename == sys.modules["__main__"].__file__:
            for name, value in frame.f_locals.items():
                with contextlib.suppress(Exception):
                    lines.append(f"  {name} = {repr(value)[:300]}\n")
    return "".join(lines)


def test(name):
    return lambda function: run(name, function)


def done():
    print(f"1..{len(_results)}", flush=True)
    sys.exit(0 if all(_results) else 1)


def need(module):
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise Missing(module.split(".")[0], f"cannot import {module}: {error}") from None


def need_for_all(prerequisite):
    """Calls `prerequisite`, and ends the whole file if it is missing."""
    try:
        return prerequisite()
    except Missing:
        run("prerequisites", prerequisite)
        done()


@contextlib.contextmanager
def raises(kinds, *words):
    """Expects an exception that is all of `kinds`, with each of `words` in its message."""
    kinds = kinds if isinstance(kinds, tuple) else (kinds,)
    try:
        yield
    except kinds[0] as error:
        assert all(isinstance(error, kind) for kind in kinds), f"{error!r} is not all of {kinds}"
        assert all(str(word) in str(error) for word in words), f"{error!r} lacks one of {words}"
    else:
        raise AssertionError(f"no {kinds[0].__name__} was raised")


def equal(got, expected):
    assert got == expected, f"got {repr(got)[:1000]}, expected {repr(expected)[:1000]}"


def path(name):
    """A path in a folder that is removed at exit."""
    return Path(_folder.name, name)
