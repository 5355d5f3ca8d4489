#!/usr/bin/env python3
"""tools/compare at a tiny scale on the CPU: its cases, checks, limits and reports.

Nothing here depends on how fast the machine is.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import xml.etree.ElementTree as ET

from lib import support, tap

tap.need_for_all(lambda: tap.need("torch"))

TOOL = tap.ROOT / "tools" / "compare"
RESULTS = tap.path("results.json")
TINY = ["--device", "cpu", "--scale", "0.004", "--duration", "0.01", "--case-limit", "250"]

# Runs the tool on a package that is faulty in another way in each of several cases.
FAULTY = """
import os, runpy, signal, sys, time
import stloader

honest_iter, honest_table = stloader.Loader.__iter__, stloader.Table

def faulty_iter(loader):
    batches = honest_iter(loader)
    def spoil():
        for count, batch in enumerate(batches):
            width = batch.shape[1]
            if width == 150528:
                os.kill(os.getpid(), signal.SIGKILL)
            elif width == 4096:
                batch[-1, -1] ^= 1
            elif width == 1024:
                batch[0, 9] += 1 << 16
            elif width == 2048:
                batch[1] = batch[0]
            elif count == 0:
                batch[0] = batch[1]
            yield batch
    return spoil()

class Table:
    def __init__(self, *args, **options):
        self.table = honest_table(*args, **options)
        self.numpy, self.synchronize = self.table.numpy, self.table.synchronize
    def gather(self, ids):
        return self.table.gather(ids.flip(0))
    def scatter(self, ids, rows):
        if len(ids) == 16:
            self.table.scatter(ids[1:], rows[1:])
        else:
            self.table.scatter(ids.flip(0), rows.flip(0))

# Brings the contender's alarm forward, if one is set. The limits can then be long enough for
# everything else, however slow the machine is.
def hang(*args, **options):
    seconds_left, _ = signal.getitimer(signal.ITIMER_REAL)
    signal.setitimer(signal.ITIMER_REAL, min(seconds_left, 0.1))
    time.sleep(1000)

stloader.Loader.__iter__, stloader.Table = faulty_iter, Table
if "HANG" in os.environ:
    stloader.open = hang
if os.environ.get("HANG") == "deaf":
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def compare(*args, faulty=False, **environment):
    """Returns the exit status and the results, and asserts that no file is left."""
    with tempfile.TemporaryDirectory(dir=tap.BUILD) as folder:
        kind = subprocess.check_output(["stat", "-f", "-c", "%T", folder], text=True)
        if kind.strip() in ("tmpfs", "ramfs"):
            raise tap.Missing("disk", "the build folder is in memory")
        prefix = ["-c", FAULTY] if faulty else []
        run = subprocess.run(
            [sys.executable, "-B", *prefix, TOOL, *TINY, "--json", RESULTS, "--dir", folder, *args],
            env={
                **os.environ,
                "PYTHONPATH": str(support.SITE),
                "STL_BUILD_DIR": str(tap.BUILD),
                "OMP_WAIT_POLICY": "passive",
                **environment,
            },
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        # The reports of faults that were asked for would read as real ones.
        if run.returncode != int(faulty):
            tap.note(run.stdout)
        tap.equal(os.listdir(folder), [])
    return run.returncode, json.loads(RESULTS.read_text())


def comparisons(results):
    return {each["name"]: each for case in results["cases"] for each in case["comparisons"]}


@tap.test("every case runs, and its targets follow from its laps")
def _():
    status, results = compare()
    tap.equal((status, len(results["cases"]), len(comparisons(results))), (0, 11, 18))
    for comparison in comparisons(results).values():
        rates = {
            each["name"]: statistics.median(each["rates"]) for each in comparison["contenders"]
        }
        assert comparison["targets"] and len(rates) >= 3 and min(rates.values()) > 0
        for target in comparison["targets"]:
            if target["kind"] == "ratio":
                ratio = rates["stloader"] / rates[target["against"]]
                tap.equal((target["value"], target["met"]), (ratio, ratio >= target["goal"]))


@tap.test("the tables and the chart show those results")
def _():
    if not RESULTS.exists():
        raise tap.Missing("disk", "there are no results")
    found = comparisons(json.loads(RESULTS.read_text())).values()
    lines = support.run([sys.executable, "-B", TOOL, "--markdown", RESULTS]).stdout.splitlines()
    rows = sum(len(each["contenders"]) + len(each["targets"]) for each in found)
    tap.equal(sum(line.startswith("|") for line in lines), rows + 4)
    svg = support.run([sys.executable, TOOL.with_name("compare_chart.py"), RESULTS]).stdout
    words = list(ET.fromstring(svg).itertext())
    for comparison in found:
        assert sum(line.startswith(f"| {comparison['title']} |") for line in lines) == 2
        for target in comparison["targets"]:
            if target["headline"]:
                assert comparison["title"] in words and f"{target['value']:.3g}x" in words


@tap.test("wrong results and a crash are reported, and stop nothing else")
def _():
    status, results = compare("ram-147k", "ram-4k", "tokens", "table", "cold-512", faulty=True)
    tap.equal(status, 1)
    tap.equal([case["error"] for case in results["cases"]], ["ended with status -9"] + [None] * 4)
    found = comparisons(results)
    assert found.pop("ram-147k")["contenders"][0]["bytes_per_s"] > 0
    expected = {
        "ram-4k": "differs from the file",
        "tokens-12x1024": "widened wrongly",
        "tokens-512x2048": "repeats a row",
        "table-gather": "gathered rows differ",
        "table-scatter": "lost its last row",
        "table-few-gather": "gathered rows differ",
        "table-few-scatter": "not in the table",
        "cold-512": "each row once",
        "cold-512-block": "each row once",
    }
    tap.equal(list(found), list(expected))
    for name, comparison in found.items():
        failed = [each for each in comparison["contenders"] if each["error"]]
        tap.equal([(each["name"], each["bytes_per_s"]) for each in failed], [("stloader", None)])
        assert expected[name] in failed[0]["error"]
        assert all(target["met"] is None for target in comparison["targets"])


@tap.test("a case that hangs is stopped at its limit, and the next one starts")
def _():
    status, results = compare("tokens", "ram-4k", "--case-limit", "0.5", faulty=True, HANG="deaf")
    errors = [case["error"] for case in results["cases"]]
    tap.equal((status, errors), (1, ["stopped at its limit of 0.5 s"] * 2))


@tap.test("a contender that hangs is stopped, and the next one starts")
def _():
    status, results = compare("ram-4k", faulty=True, HANG="asleep")
    _, ours, following, *_ = comparisons(results)["ram-4k"]["contenders"]
    tap.equal((status, ours["error"]), (1, "TimeoutError: no result in 125 s"))
    tap.equal(following["name"], "DataLoader")


tap.done()
