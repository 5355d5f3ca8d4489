#!/usr/bin/env python3
"""tools/compare at a tiny scale on the CPU: its cases, checks, limits and reports.

Nothing here depends on how fast the machine is.
"""

import importlib.util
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
JOBS = tap.path("jobs.json")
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


# Changes something that each job checks, and hides one alternative's package.
FAULTY_JOBS = """
import runpy, sys
import stloader, stloader.torch

honest_iter, honest_gather = stloader.Loader.__iter__, stloader.Table.gather

def faulty_iter(loader):
    for batch in honest_iter(loader):
        first = batch[0] if isinstance(batch, list) else batch
        if first.shape[1:] == (3, 224, 224):
            first[0] = 0
        else:
            first[0].view(-1)[1::2] += 1
        yield batch

stloader.Loader.__iter__ = faulty_iter
stloader.Table.gather = lambda table, ids, **options: honest_gather(table, ids.flip(0), **options)
stloader.torch.HostOptimizer.step = lambda optimizer: None
sys.modules["tensorstore"] = sys.modules["webdataset"] = None
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""

# The packages without which a case is skipped.
NEEDS = {
    "job-resnet": "torchvision sklearn",
    "job-gpt": "pyarrow",
    "job-weather": "zarr",
    "peer-torchdata": "torchdata",
    "peer-spdl": "spdl",
    "peer-litdata": "litdata",
    "peer-mosaic": "streaming",
    "peer-webdataset": "webdataset",
}


def compare(*args, faulty=None, **environment):
    """Returns the exit status and the results, and asserts that no file is left."""
    with tempfile.TemporaryDirectory(dir=tap.BUILD) as folder:
        kind = subprocess.check_output(["stat", "-f", "-c", "%T", folder], text=True)
        if kind.strip() in ("tmpfs", "ramfs"):
            raise tap.Missing("disk", "the build folder is in memory")
        prefix = ["-c", faulty] if faulty else []
        run = subprocess.run(
            [sys.executable, "-B", *prefix, TOOL, *TINY, "--json", RESULTS, "--dir", folder, *args],
            env={
                **os.environ,
                "PYTHONPATH": os.pathsep.join(
                    [str(support.SITE), os.environ.get("PYTHONPATH", "")]
                ),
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
        if run.returncode != bool(faulty):
            tap.note(run.stdout)
        tap.equal(os.listdir(folder), [])
    return run.returncode, json.loads(RESULTS.read_text())


def comparisons(results):
    return {each["name"]: each for case in results["cases"] for each in case["comparisons"]}


def rates_of(comparison, *roles):
    ran = [each for each in comparison["contenders"] if not each["skipped"]]
    chosen = [each for each in ran if not roles or each["role"] in roles]
    return {each["name"]: statistics.median(each["rates"]) for each in chosen}


def check_targets(comparison):
    rates, ours = rates_of(comparison), max(rates_of(comparison, "stloader").values())
    assert comparison["targets"] and min(rates.values()) > 0
    for target in comparison["targets"]:
        if target["kind"] == "ratio":
            ratio = ours / rates[target["against"]]
            tap.equal((target["value"], target["met"]), (ratio, ratio >= target["goal"]))


def check_skips(results, *others):
    find = importlib.util.find_spec
    missing = {name for name, packages in NEEDS.items() if not all(map(find, packages.split()))}
    for case in results["cases"]:
        skips = case["name"] in {*missing, *others}
        tap.equal((bool(case["skipped"]), bool(case["comparisons"])), (skips, not skips))


@tap.test("every case of the loader alone runs, and its targets follow from its laps")
def _():
    status, results = compare("*table*", "ram-*", "tokens", "resnet", "cold-*")
    tap.equal((status, len(results["cases"]), len(comparisons(results))), (0, 11, 18))
    for comparison in comparisons(results).values():
        assert len(rates_of(comparison)) >= 3
        check_targets(comparison)


@tap.test("the tables show those results")
def _():
    if not RESULTS.exists():
        raise tap.Missing("disk", "there are no results")
    found = comparisons(json.loads(RESULTS.read_text())).values()
    lines = support.run([sys.executable, "-B", TOOL, "--markdown", RESULTS]).stdout.splitlines()
    rows = sum(len(each["contenders"]) + len(each["targets"]) for each in found)
    tap.equal(sum(line.startswith("|") for line in lines), rows + 4)
    for comparison in found:
        assert sum(line.startswith(f"| {comparison['title']} |") for line in lines) == 2


@tap.test("the cases of images run, but for the decoder that needs a GPU")
def _():
    tap.need("torchvision")
    tap.need("sklearn")
    status, results = compare("images*")
    found = comparisons(results).values()
    tap.equal((status, len(results["cases"]), len(found)), (0, 3, 6))
    skipped = {each["name"] for one in found for each in one["contenders"] if each["skipped"]}
    tap.equal(skipped, {"bare nvJPEG"})
    assert all(rates_of(comparison)["stloader"] > 0 for comparison in found)


@tap.test("each job is held to the lowest of its limits, and to the fastest alternative")
def _():
    status, results = compare("job-*")
    JOBS.write_text(json.dumps(results))
    tap.equal((status, len(results["cases"])), (0, 6))
    check_skips(results)
    for job in comparisons(results).values():
        check_targets(job)
        limits, alternatives = rates_of(job, "ceiling", "limit"), rates_of(job, "alternative")
        rivals = [min(limits, key=limits.get), max(alternatives, key=alternatives.get)]
        tap.equal((len(limits), [target["against"] for target in job["targets"]]), (2, rivals))


@tap.test("the chart has a bar for each side of each job, as long as its share")
def _():
    if not JOBS.exists():
        raise tap.Missing("disk", "there are no results")
    svg = support.run([sys.executable, TOOL.with_name("compare_chart.py"), JOBS]).stdout
    chart, shares = ET.fromstring(svg), []
    for job in comparisons(json.loads(JOBS.read_text())).values():
        assert job["title"] in chart.itertext()
        (on_gpu,) = rates_of(job, "ceiling").values()
        shares += [
            max(rates_of(job, side).values()) / on_gpu for side in ("stloader", "alternative")
        ]
    widths = [float(each.get("width")) for each in chart if each.get("height") == "18"]
    labels = [words for words in chart.itertext() if words.endswith("%")]
    tap.equal(labels[-len(shares) :], [f"{share:.0%}" for share in shares])
    for width, share in zip(widths, shares, strict=True):
        assert abs(width - max(widths) * share / max(shares)) < 0.2


@tap.test("each job finds wrong batches, and a missing package is no failure")
def _():
    status, results = compare("job-*", "peer-webdataset", faulty=FAULTY_JOBS)
    tap.equal((status, results["cases"][-1]["skipped"]), (1, "webdataset is not installed"))
    expected = {
        "job-resnet": "an image is black",
        "job-gpt": "a document is not whole",
        "job-autoencoder": "WrongResult",
        "job-graph": "another's features",
        "job-dlrm": "moved the rows wrongly",
        "job-weather": "differs from zarr's",
    }
    for name, job in comparisons(results).items():
        (failed,) = [each for each in job["contenders"] if each["error"]]
        assert failed["role"] == "stloader" and expected[name] in failed["error"]
        tap.equal([target["met"] for target in job["targets"]], [None, None])


@tap.test("each peer that is installed runs cold and warm, and the others are skipped")
def _():
    status, results = compare("peer-*")
    tap.equal((status, len(results["cases"])), (0, 6))
    check_skips(results, "peer-speedtorch")
    for comparison in comparisons(results).values():
        check_targets(comparison)
        for each in comparison["contenders"]:
            assert each["cpu_cores"] > 0 and each["memory_bytes"] >= 0


@tap.test("wrong results and a crash are reported, and stop nothing else")
def _():
    status, results = compare("ram-147k", "ram-4k", "tokens", "table", "cold-512", faulty=FAULTY)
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
    status, results = compare("tokens", "ram-4k", "--case-limit", "0.5", faulty=FAULTY, HANG="deaf")
    errors = [case["error"] for case in results["cases"]]
    tap.equal((status, errors), (1, ["stopped at its limit of 0.5 s"] * 2))


@tap.test("a contender that hangs is stopped, and the next one starts")
def _():
    status, results = compare("ram-4k", faulty=FAULTY, HANG="asleep")
    _, ours, following, *_ = comparisons(results)["ram-4k"]["contenders"]
    tap.equal((status, ours["error"]), (1, "TimeoutError: no result in 125 s"))
    tap.equal(following["name"], "DataLoader")


tap.done()
