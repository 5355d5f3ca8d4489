#!/usr/bin/env python3
"""The folders depend on each other in one direction, and the pipeline has no conditional code.

Each check is also given a source with the fault that it looks for, to show that it can fail.
"""

import os
import re
import shutil
import subprocess
from pathlib import PurePosixPath

from lib import tap

# What each folder of the library may include and call, besides itself and the public headers.
BASE = {"kernels", "base"}
MAY_USE = {
    "kernels": set(),
    "base": {"kernels"},
    "device": BASE,
    "storage": BASE,
    "chunks": BASE | {"storage"},
    "array": BASE | {"storage"},
    "format": BASE | {"storage", "chunks", "array"},
    "sampler": BASE,
    "batch": BASE | {"device"},
    "gather": BASE | {"device", "array"},
    "image": BASE | {"device", "array", "gather"},
    "cache": BASE | {"device", "storage", "array", "sampler", "gather"},
    "loader": BASE
    | {"device", "storage", "chunks", "array", "sampler", "batch", "gather", "image", "cache"},
    "table": BASE | {"device", "array", "batch", "gather"},
}
# A table fills itself through a loader, as any program could.
MAY_CALL_IN_PUBLIC = {"table": {"loader"}}

# A build has either a library's glue or its stand-in.
OPTIONAL = {
    "lib/storage/http.c",
    "lib/storage/no_http.c",
    "lib/image/jpeg.c",
    "lib/image/no_jpeg.c",
}

# These must work with an installed library, so they get only its public headers.
PROGRAMS = ("python/extension", "tools", "examples")

# Differences between machines belong in base, device and storage.
PIPELINE = ("sampler", "batch", "gather", "cache", "loader")

INCLUDE = re.compile(r'^\s*#\s*include\s*([<"])(.+?)[>"]', re.MULTILINE)
CONDITION = re.compile(r"^\s*#\s*(?:el)?if.*", re.MULTILINE)
INCLUDE_GUARD = re.compile(r"^#ifndef (\w+)\n#define \1\n", re.MULTILINE)


def read_sources():
    """The text of every C and CUDA file outside the tests, by its path in the repository."""
    return {
        PurePosixPath(path.relative_to(tap.ROOT)): path.read_text()
        for top in ("include", "kernels", "lib", *PROGRAMS)
        for path in sorted((tap.ROOT / top).rglob("*"))
        if path.suffix in {".c", ".h", ".cu", ".cuh"}
    }


def folder_of(path):
    """Such as "loader" for lib/loader/ring.h, and "kernels", "include" or "tools" outside lib."""
    return path.parts[1] if path.parts[0] == "lib" else path.parts[0]


def included_files(path, sources):
    """The project's files that one includes, found as the compiler finds them."""
    for bracket, name in INCLUDE.findall(sources[path]):
        folders = [path.parent] * (bracket == '"') + ["include", "lib", "kernels"]
        candidates = (PurePosixPath(os.path.normpath(f"{folder}/{name}")) for folder in folders)
        if found := next(filter(sources.__contains__, candidates), None):
            yield found


def forbidden_includes(sources):
    faults = []
    for path in sources:
        folder = folder_of(path)
        allowed = {folder, "include", *MAY_USE.get(folder, ())}
        faults += [
            f"{path} includes {header}"
            for header in included_files(path, sources)
            if folder_of(header) not in allowed
        ]
    return faults


def conditions_in_pipeline(sources):
    return [
        f"{path} has {line}"
        for path, text in sources.items()
        if folder_of(path) in PIPELINE
        for line in CONDITION.findall(INCLUDE_GUARD.sub("", text, count=1))
    ]


def read_symbols(sources):
    """Returns the file that defines each global symbol, and each file's undefined symbols."""
    if not shutil.which("nm"):
        raise tap.Missing("binutils", "needs nm")
    defined_in, needed = {}, {}
    for path in sources:
        if path.parts[0] != "lib" or path.suffix != ".c":
            continue
        built = tap.BUILD / path.parent / ".libs" / f"{path.stem}.o"
        if str(path) in OPTIONAL and not built.exists():
            continue
        listing = subprocess.check_output(["nm", "--extern-only", "-P", built], text=True)
        symbols = [line.split()[:2] for line in listing.splitlines()]
        needed[path] = {name for name, kind in symbols if kind == "U"}
        defined_in |= {name: path for name, kind in symbols if kind != "U"}
    return defined_in, needed


def forbidden_calls(sources, defined_in, needed):
    """Finds what includes cannot show: calls of public functions, and calls through a header that
    another header brought in."""
    headers = "".join(text for path, text in sources.items() if folder_of(path) == "include")
    public = set(re.findall(r"\b(stl_\w+)\(", headers))
    faults = []
    for path, names in needed.items():
        folder = folder_of(path)
        for name in sorted(names & defined_in.keys()):
            also = MAY_CALL_IN_PUBLIC.get(folder, ()) if name in public else ()
            if folder_of(defined_in[name]) not in {folder, *MAY_USE[folder], *also}:
                faults.append(f"{path} calls {name} of {defined_in[name]}")
    return faults


SOURCES = read_sources()


def with_file(name, text):
    return SOURCES | {PurePosixPath(name): text}


def new_faults(check, name, text):
    """What a check finds only once a file is added."""
    return sorted(set(check(with_file(name, text))) - set(check(SOURCES)))


@tap.test("every folder of the library has its place in the order")
def _():
    folders = {folder_of(path) for path in SOURCES if path.parts[0] == "lib"}
    tap.equal(folders - MAY_USE.keys(), set())
    earlier = set()
    for folder, used in MAY_USE.items():
        tap.equal(used - earlier, set())
        earlier.add(folder)


@tap.test("each folder includes only those that it may, and programs only the public headers")
def _():
    tap.equal(forbidden_includes(SOURCES), [])


@tap.test("a forbidden include is found, however it is spelled")
def _():
    for name, line, header in [
        ("lib/base/new.c", '#include "device/device.h"', "lib/device/device.h"),
        ("lib/sampler/new.h", '#  include "../array/array.h"', "lib/array/array.h"),
        ("lib/table/new.c", "#include <loader/loader.h>", "lib/loader/loader.h"),
        ("kernels/new.cuh", '#include "base/math.h"', "lib/base/math.h"),
        ("include/stloader/new.h", '#include "base/math.h"', "lib/base/math.h"),
        ("python/extension/new.c", '#include "base/math.h"', "lib/base/math.h"),
        ("tools/bench/new.c", '#include "gather.h"', "kernels/gather.h"),
    ]:
        tap.equal(new_faults(forbidden_includes, name, line), [f"{name} includes {header}"])


@tap.test("each folder calls only those that it may")
def _():
    tap.equal(forbidden_calls(SOURCES, *read_symbols(SOURCES)), [])


@tap.test("a forbidden call is found, even that of a public function")
def _():
    defined_in, _ = read_symbols(SOURCES)
    for name, callee, count in [
        ("lib/cache/new.c", "stl_loader_next", 1),
        ("lib/table/new.c", "stl_loader_check", 1),
        ("lib/table/new.c", "stl_loader_next", 0),
    ]:
        tap.equal(len(forbidden_calls(SOURCES, defined_in, {PurePosixPath(name): {callee}})), count)


@tap.test("the pipeline has no conditional code")
def _():
    tap.equal(conditions_in_pipeline(SOURCES), [])


@tap.test("conditional code is found, and an include guard is not taken for it")
def _():
    guard = "#ifndef NEW_H\n#define NEW_H\n"
    for line in "#ifdef __linux__", "#if CUDA", "  # ifndef NDEBUG":
        found = new_faults(conditions_in_pipeline, "lib/cache/new.h", f"{guard}{line}\n")
        tap.equal(found, [f"lib/cache/new.h has {line}"])


tap.done()
