#!/usr/bin/env python3
"""Removes each call in lib/ that orders or waits, one at a time in a scratch copy, and shows which
test notices. Fails if one goes unnoticed that is not known to be redundant."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

CALL = re.compile(
    r"(?:[\w>.-]*ops->(event_finish|event_query|event_record|stream_finish|stream_wait\w*"
    r"|finish_all_streams)"
    r"|(?<!void )(?<!int )\b(stl_device_drain_stream|stl_read_queue_drain|order_streams))\("
)
FUNCTION = re.compile(r"^\w[^(\n]*?(\w+)\(", re.MULTILINE)

# The quickest and likeliest first.
TESTS = [
    "t6400-waits",
    "t2200-lifetimes",
    "t2210-small-batches",
    "t2000-loader",
    "t2410-caches",
    "t2700-images",
    "t5000-table",
    "t5080-table-training",
    "t5070-table-stages",
    "t5060-table-large-calls",
    "t6100-disk",
    "t6000-stress",
]

FREE_WAITS = "cuMemFree follows, which waits in practice but does not promise to"
REDUNDANT = {
    "pool.c free_batch event_finish": FREE_WAITS,
    "device.c stl_scratch_reserve event_finish": FREE_WAITS,
    "cache.c allocate_cache stl_device_drain_stream": FREE_WAITS,
    "gpu_copy.c destroy stl_device_drain_stream": FREE_WAITS,
    "look_ahead.c destroy stl_device_drain_stream": FREE_WAITS,
    "maker.c begin_round stream_finish": f"the workspace's next user waits, or {FREE_WAITS}",
    "look_ahead.c reset stl_device_drain_stream": "the window is written again, on the same stream",
    "gather.c gather_into_batch stl_device_drain_stream": "the batch's next user waits anyway",
    "staging.c stl_staging_take event_query": "it only picks a buffer; the wait for it follows",
    "trace.c stl_trace_clock_set stream_finish": "only the trace's times would shift",
}


def mutants(tree):
    """Yields the name, the path and the changed text of each."""
    for path in sorted(tree.glob("lib/**/*.c")):
        text = path.read_text()
        names = []
        for call in CALL.finditer(text):
            callee = call[1] or call[2]
            name = f"{path.name} {FUNCTION.findall(text, 0, call.start())[-1]} {callee}"
            names.append(name)
            if names.count(name) > 1:
                name += f" {names.count(name)}"
            # A removed call succeeds, and a removed query finds that its event has happened.
            stand_in = f"#define REMOVED(...) {int(callee == 'event_query')}\n"
            yield name, path, f"{stand_in}{text[: call.start()]}REMOVED({text[call.end() :]}"


def build(tree, *targets):
    subprocess.run(
        ["make", "-s", f"-j{os.cpu_count()}", "V=0", *targets],
        cwd=tree,
        check=True,
        stdout=subprocess.DEVNULL,
    )


def first_failure(tree):
    """Says which test fails first, and how; None if none does."""
    environment = {**os.environ, "STL_TEST_DRIVER": "fake", "STL_TEST_PATIENCE": "60"}
    for test in TESTS:
        build(tree, f"t/{test}.t")
        # A test that crashes leaves its files behind.
        with tempfile.TemporaryDirectory(dir=tree) as folder:
            result = subprocess.run(
                ["timeout", "600", tree / f"t/{test}.t"],
                check=False,
                env={**environment, "TMPDIR": folder},
                capture_output=True,
            )
        if result.returncode:
            lines = (result.stdout + result.stderr).decode(errors="replace").splitlines()
            causes = [line for line in lines if re.match("not ok|Bail out|test driver", line)]
            return f"{test} fails: {causes[0][:100] if causes else result.returncode}"
    return None


def prepare(tree):
    ignored = shutil.ignore_patterns(".git", "build", "build-?san", "autom4te.cache")
    shutil.copytree(ROOT, tree, ignore=ignored)
    subprocess.run(["autoreconf", "-i"], cwd=tree, check=True, capture_output=True)
    subprocess.run(["./configure", "-q", "--without-cuda", "CFLAGS=-O1 -w"], cwd=tree, check=True)
    build(tree, "t/driver/libcuda.so.1", "t/driver/libnvjpeg.so.13")
    if failure := first_failure(tree):
        sys.exit(f"before anything is removed, {failure}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("word", nargs="*", help="try only the calls whose name has one of these")
    words = parser.parse_args().word or [""]
    unnoticed = 0
    with tempfile.TemporaryDirectory(dir=os.environ.get("TMPDIR", "/var/tmp")) as folder:
        tree = Path(folder) / "stloader"
        prepare(tree)
        for name, path, changed in mutants(tree):
            if not any(word in name for word in words):
                continue
            original = path.read_text()
            path.write_text(changed)
            failure = first_failure(tree)
            path.write_text(original)
            if failure:
                verdict = failure
            elif name in REDUNDANT:
                verdict = f"redundant: {REDUNDANT[name]}"
            else:
                verdict = "NOT NOTICED"
                unnoticed += 1
            print(f"{name:55} {verdict}", flush=True)
    return bool(unnoticed)


if __name__ == "__main__":
    sys.exit(main())
