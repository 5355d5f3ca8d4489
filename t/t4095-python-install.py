#!/usr/bin/env python3
"""A wheel made from the sdist installs, and runs outside the checkout on its own libraries."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys

from lib import support, tap


def need_build_tools():
    if int(tap.need("setuptools").__version__.split(".")[0]) < 77:
        raise tap.Missing("setuptools", "setuptools is older than 77")
    if not importlib.util.find_spec("pip"):
        raise tap.Missing("pip", "pip is missing")
    for program in "autoreconf", "libtoolize":
        if not shutil.which(program):
            raise tap.Missing("autotools", f"{program} is missing")


tap.need_for_all(need_build_tools)

# A copy, since setuptools writes in the source folder. No kernels or optimisation, to be quick.
SOURCE, PREFIX = tap.path("source"), tap.path("installed here")
QUICK = {"STL_CONFIGURE_FLAGS": "--without-cuda", "CFLAGS": "-O0", "MAKEFLAGS": ""}
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-cache-dir"]
OFFLINE = ["--no-index", "--no-deps", "--no-build-isolation"]
SOURCE.mkdir()
for entry in tap.ROOT.iterdir():
    if entry.is_file() or entry.name in (
        "build-aux",
        "include",
        "kernels",
        "lib",
        "python",
        "tools",
    ):
        support.run(["cp", "-R", entry, SOURCE])
support.run(["chmod", "-R", "u+w", SOURCE])


def installed(*command):
    alone = {"PYTHONPATH": str(PREFIX), "LD_LIBRARY_PATH": ""}
    path = f"{PREFIX / 'bin'}:{os.environ['PATH']}"
    return support.run(command, cwd="/", PATH=path, **alone).stdout


def failure_of_build(**environment):
    command = [sys.executable, "setup.py", "build_ext"]
    options = {"cwd": SOURCE, "env": os.environ | QUICK | environment, "text": True}
    result = subprocess.run(command, capture_output=True, check=False, **options)
    assert result.returncode, result.stdout
    return result.stderr


@tap.test("the sdist becomes an abi3 wheel, which installs")
def _():
    source = "from setuptools import build_meta; build_meta.build_sdist('..')"
    support.run_python(source, cwd=SOURCE)
    (sdist,) = tap.path("").glob("libstloader-*.tar.gz")
    support.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", tap.path(""), sdist], **QUICK)
    (wheel,) = tap.path("").glob("libstloader-*-cp310-abi3-*.whl")
    support.run([*PIP, "install", *OFFLINE, "--target", PREFIX, wheel])
    assert (PREFIX / "stloader" / "py.typed").exists()


@tap.test("the package loads rows with the libraries that it carries, and says it has no kernels")
def _():
    source = """if True:
        import sys, stloader
        rows = stloader.open(sys.argv[1])
        print([batch.tolist() for batch in stloader.Loader(rows[:, 1], 2, framework="numpy")])
        try:
            stloader.Loader(rows, 2, device="cuda")
        except stloader.DeviceError as error:
            print(error)
        print(open("/proc/self/maps").read())
    """
    output = installed(sys.executable, "-c", source, support.saved("a.npy", support.numbered(3)))
    batches, refusal, maps = output.split("\n", 2)
    tap.equal(batches, "[[1, 9], [17]]")
    assert "kernels" in refusal, refusal
    for library in "libstloader", "liburing", "libjansson":
        assert f"{PREFIX}/stloader/_native/{library}.so" in maps, library


@tap.test("the programs are on the PATH, and use those libraries too")
def _():
    assert "int32" in installed("stloader-info", tap.path("a.npy"))
    report = installed("stloader-bench", "--json", "--seconds=0.05", "--batch=1", tap.path("a.npy"))
    assert json.loads(report)["rows_per_s"] > 0, report
    libraries = installed("ldd", PREFIX / "stloader" / "_native" / "stloader-bench")
    for library in "libstloader", "liburing", "libjansson":
        assert f"{PREFIX}/stloader/_native/{library}.so" in libraries, libraries


@tap.test("a missing build dependency is named")
def _():
    assert "install make, pkg-config, gcc" in failure_of_build(PATH="/nonexistent")
    assert "install liburing-dev" in failure_of_build(PKG_CONFIG_LIBDIR="/nonexistent")


tap.done()
