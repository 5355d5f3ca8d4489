#!/usr/bin/env python3
"""stloader-bench: its flags, its JSON, what it verifies and what it leaves behind.

Nothing here depends on how fast the machine is.
"""

import contextlib
import gzip
import json
import math
import os
import pty
import random
import resource
import signal
import struct
import subprocess
import tarfile
import time
from pathlib import Path

from lib import tap

MANUAL = (tap.ROOT / "docs" / "bench.md").read_text()
BENCH = tap.BUILD / "stloader-bench"
FAULTY = tap.BUILD / "t" / "faulty-bench"
FAKE_DRIVER = tap.BUILD / "t" / "driver"
QUICK = ["--seconds", "0.03"]
NO_STEP = [*QUICK, "--step-ms", "0"]
RAW = ["rows.raw", "--dtype", "uint8", "--row-shape", "10,10", "--offset", "16"]
ROWS = 1001


def run(*args, program=BENCH, **environment):
    return subprocess.run(
        [program, *args],
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )


def figures(*args, **environment):
    done = run("--json", *args, **environment)
    assert (done.returncode, done.stderr) == (0, ""), done
    return json.loads(done.stdout)


def on_cpu(*args):
    return figures("--device", "cpu", *args)


def fails(status, words, done):
    assert (done.returncode, done.stdout) == (status, ""), done
    assert words in done.stderr, done


def has(result, **expected):
    assert {key: result[key] for key in expected} == expected, result


def near(got, expected):
    assert math.isclose(got, expected, rel_tol=1e-5, abs_tol=1e-5), (got, expected)


def noise(count):
    return random.Random(count).randbytes(count)


def write_npy(name, descr, shape, item_bytes, *, fortran=False):
    header = repr({"descr": descr, "fortran_order": fortran, "shape": shape}).encode() + b"\n"
    prefix = b"\x93NUMPY\1\0" + struct.pack("<H", len(header))
    Path(name).write_bytes(prefix + header + noise(math.prod(shape) * item_bytes))
    return name


os.chdir(tap.path("."))
Path("rows.raw").write_bytes(noise(16 + 100 * ROWS))


@tap.test("help and version")
def _():
    done = run("--help")
    assert done.returncode == 0
    flags = {word.rstrip(",") for word in done.stdout.split() if word.startswith("--")}
    assert "--shuffle-window" in flags
    assert not [flag for flag in flags if f"`{flag}" not in MANUAL]
    assert run("--version").stdout.startswith("stloader-bench ")


@tap.test("wrong usage exits with 2")
def _():
    for words, *args in [
        ('"--nonsense"', "--nonsense"),
        ('"-x"', "-x"),
        ('unknown option "--verif"', "--verif"),
        ('unknown option "--mem"', "rows.raw", "--mem", "1GiB"),
        ('unknown option "--mem=1GiB"', "--cold", "--mem=1GiB"),
        ("--batch needs a value", "--batch"),
        ("--cold takes no value", "--cold=1"),
        ("--batch", "--batch", "0"),
        ("--batch", "--batch", "-1"),
        ("--batch", "--batch", "12x"),
        ("--seed", "--seed", str(2**64)),
        ("none, full or block", "--shuffle", "yes"),
        ("resident", "--io", "mmap"),
        ("cuda:N", "--device", "cuda:"),
        (r'"a\nb"', "--dtype", "a\nb"),
        ("--row-shape", "--row-shape", "3,,4"),
        ("--row-shape", "--row-shape", ",".join("1" * 32)),
        ("--memory", "--memory", "lots"),
        ("--step-ms", "--step-ms", "-1"),
        ("--seconds", "--seconds", "nan"),
        ("--seconds", "--seconds", "0"),
        ("not both", "--seconds", "1", "--epochs", "1"),
        ("--key needs a FILE", "--key", "x"),
        ("--rows needs a FILE", "--rows", "5"),
        ("--rows", "--rows", "0"),
        ("raw or npy", "--format", "npz"),
        ("bfloat16", "--format", "npy", "--dtype", "bfloat16"),
        ("raise --size", "--size", "100"),
        ("raise --size", "--row-shape", f"{2**32},{2**32}"),
        ("generated", "rows.raw", "--size", "1MiB"),
    ]:
        fails(2, words, run(*args))


@tap.test("failures exit with 1 and name the cause")
def _():
    fails(1, "absent.npy", run("absent.npy"))
    fails(1, "nothing to measure", run(write_npy("empty.npy", "<f4", (0, 3), 4)))
    with tarfile.open(tap.path("ragged.tar"), "w") as archive:
        archive.add(__file__, "0.txt")
    fails(1, "different lengths", run("ragged.tar"))
    fails(1, "nowhere", run("--dir", "nowhere"))
    fails(1, "budget", run(*RAW, "--memory", "1KiB", "--device", "cpu"))
    done = run(*RAW, *NO_STEP, "--device", "cpu", "--trace", "nowhere/trace.json")
    assert done.returncode == 1
    assert "nowhere/trace.json" in done.stderr


@tap.test("the library's advice can be followed with flags")
def _():
    def flags(*args):
        done = run("--device", "cpu", *args)
        assert done.returncode == 1, done
        return {word for word in done.stderr.split() if word.startswith("--")}

    assert flags("rows.raw") == {"--dtype", "--format"}
    assert flags(*RAW, "--memory", "1KiB") == {"--batch", "--memory"}
    assert flags(*RAW, "--memory", "64KiB", "--batch", "1", "--io", "resident") >= {"--memory"}
    assert flags(write_npy("five.npy", "<f4", (9, 5), 4), "--row-shape", "4") == {"--row-shape"}
    assert flags("absent.npy") == set()
    ragged = ["rows.raw", "--dtype", "uint8", "--row-shape", "100"]
    assert flags(*ragged) == {"--rows"}
    result = on_cpu(*ragged, "--rows=900", "--epochs", "1", "--step-ms", "0", "--verify")
    has(result, dataset_rows=900, verified_rows=900)


def check_overlap(result):
    for key in "overlap", "serial_overlap":
        runs = result[f"{key}_runs"]
        load, compute, both = (runs[f"{part}_seconds"] for part in ("load", "compute", "both"))
        assert min(load, compute, both, runs["batches"]) > 0
        near(result[key], (load + compute - both) / min(load, compute))
    runs = result["overlap_runs"]
    for key, total in runs.items():
        near(total, sum(part[key] for part in result["overlap_rounds"]))
    near(result["stall_fraction"], max(1 - runs["compute_seconds"] / runs["both_seconds"], 0))
    near(result["step_ms"], 1000 * runs["compute_seconds"] / runs["batches"])


@tap.test("figures agree with each other")
def _():
    result = on_cpu(*RAW, *QUICK, "--step-ms", "2")
    has(result, device="cpu", step="sleep", dataset_rows=ROWS, row_bytes=100, verified_rows=0)
    check_overlap(result)
    near(result["rows_per_s"], result["rows"] / result["seconds"])
    near(result["bytes_per_s"], 100 * result["rows_per_s"])
    near(result["ceiling_ratio"], result["bytes_per_s"] / result["ceiling_bytes_per_s"])
    assert result["cpu_cores"] > 0
    assert result["peak_rss_bytes"] > 2**20
    assert not [word for word in [*result, result["bottleneck"]] if f"`{word}`" not in MANUAL]


@tap.test("a longer run reports each of its rounds")
def _():
    result = on_cpu(*RAW, "--seconds", "1.1")
    assert len(result["overlap_rounds"]) == 2
    check_overlap(result)


@tap.test("each order has its own ceiling")
def _():
    for shuffle, kind in ("none", "sequential"), ("full", "random"), ("block", "sequential"):
        result = on_cpu(*RAW, *QUICK, "--io", "pread", "--no-sweep", "--shuffle", shuffle, "--cold")
        has(result, io="pread", shuffle=shuffle, ceiling_kind=kind, steady_state=True, cold=True)
        assert result["ceiling_bytes_per_s"] > 0
        check_overlap(result)
    result = on_cpu(*RAW, *NO_STEP, "--io", "resident")
    has(result, io="resident", ceiling_kind="memcpy", read_amplification=0, overlap=None)
    has(result, overlap_runs=None, overlap_rounds=None)


@tap.test("whole epochs are timed and verified")
def _():
    result = on_cpu(*RAW, "--epochs", "3", "--verify", "--step-ms", "0", "--io", "resident")
    has(result, rows=3 * ROWS, verified_rows=3 * ROWS, verified_epochs=3, steady_state=False)


@tap.test("verify accepts every layout")
def _():
    Path("rows.fvecs").write_bytes((struct.pack("<i", 3) + noise(12)) * 9)
    Path("rows.gz").write_bytes(gzip.compress(Path(write_npy("z", "<i2", (70, 3), 2)).read_bytes()))
    write_npy("part-1.npy", "<u4", (5, 7), 4)
    write_npy("part-2.npy", ">u4", (0, 7), 4)
    write_npy("part-3.npy", ">u4", (8, 7), 4)
    record = [("a", "<i4"), ("b", "<f8")]
    for rows, against, *files in [
        (13, "files", "part-*.npy"),
        (13, "files", "part-3.npy", "part-1.npy"),
        (70_001, "files", write_npy("many.npy", ">i2", (70_001,), 2)),
        (3, "files", write_npy("long.npy", "|u1", (3, 5_000_001), 1)),
        (9, "files", write_npy("complex.npy", ">c8", (9, 2), 8)),
        (9, "files", write_npy("record.npy", record, (9,), 12)),
        (9, "files", "rows.fvecs"),
        (9, "loader", write_npy("fortran.npy", "<i8", (9, 4), 8, fortran=True)),
        (70, "loader", "rows.gz"),
    ]:
        result = on_cpu(*files, *NO_STEP, "--verify")
        has(result, verified_rows=rows, verified_epochs=1, verified_against=against)


def run_faulty(fault, row, *args):
    args = *args, *NO_STEP, "--verify", "--device", "cpu"
    return run(*args, program=FAULTY, FAULT=fault, FAULT_ROW=str(row))


@tap.test("verify catches a faulty loader")
def _():
    assert run_faulty("none", 700, *RAW).returncode == 0
    fails(1, "wrong bytes in row 700\n", run_faulty("bit", 700, *RAW))
    in_order = *RAW, "--shuffle", "none"
    fails(1, "wrong bytes in row 699\n", run_faulty("swap", 700, *in_order))
    fails(1, "repeated id in row 699\n", run_faulty("repeat", 700, *in_order))
    fails(1, "missing or repeated id in row 767\n", run_faulty("drop", 700, *in_order))
    fails(1, "row id -1", run_faulty("range", 700, *RAW))


@tap.test("verify samples a dataset too large for an epoch")
def _():
    with Path("sparse.raw").open("wb") as file:
        file.write(noise(4096))
        file.truncate(100 * 2**33)
    args = ["sparse.raw", "--dtype", "uint8", "--row-shape", "100", "--shuffle", "none"]
    args += ["--memory", "64MiB"]
    result = on_cpu(*args, *NO_STEP, "--verify")
    assert result["verified_rows"] > 0
    has(result, verified_epochs=0, dataset_rows=2**33)
    fails(1, "wrong bytes in row 0\n", run_faulty("bit", 0, *args))


@tap.test("generated data is removed")
def _():
    Path("scratch").mkdir()
    small = "--dir", "scratch", "--size", "1MiB", "--dtype", "float32", "--row-shape", "5x5"
    for layout in ("--format", "npy"), ("--offset", "7"):
        result = on_cpu(*small, *layout, *NO_STEP, "--verify")
        has(result, row_bytes=100, verified_rows=2**20 // 100, cold=True)
    fails(1, "budget", run(*small, "--memory", "1KiB", "--device", "cpu"))
    fails(1, "lower --size", run("--dir", "scratch", "--size", "1000000GiB"))
    assert not os.listdir("scratch")

    # A signal that was ignored here, as under a shell's `&`, would be ignored there too.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in signal.SIGINT, signal.SIGTERM:
        with subprocess.Popen([BENCH, *small, "--device", "cpu", "--seconds", "20"]) as process:
            while not os.listdir("scratch") and process.poll() is None:
                time.sleep(0.01)
            process.send_signal(number)
        assert process.returncode == -number
        assert not os.listdir("scratch")


@tap.test("--cold evicts its own input, and no other file")
def _():
    def is_cached(name):
        with open(name, "rb", buffering=0) as file, contextlib.suppress(OSError):
            # A prompt disk may answer before RWF_NOWAIT gives up.
            sectors = resource.getrusage(resource.RUSAGE_THREAD).ru_inblock
            got = os.preadv(file.fileno(), [bytearray(1)], 2**19, os.RWF_NOWAIT)
            return got == 1 and resource.getrusage(resource.RUSAGE_THREAD).ru_inblock == sectors
        return False

    def cached_after(*flags):
        names = [write_npy(name, "|u1", (256, 4096), 1) for name in ("in.npy", "other.npy")]
        done = run("in.npy", *NO_STEP, "--device", "cpu", "--io", "direct", "--verify", *flags)
        if "cannot work" in done.stderr:
            raise tap.Missing("io_uring", done.stderr.strip())
        assert (done.returncode, done.stderr) == (0, ""), done
        return [is_cached(name) for name in names]

    with open(write_npy("try.npy", "|u1", (256, 4096), 1), "rb") as file:
        was_cached = is_cached("try.npy")
        os.fdatasync(file)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    if not was_cached or is_cached("try.npy"):
        raise tap.Missing("page_cache", "this file system does not evict, or does not tell")
    # The kernel may drop a page at any time, so it is enough that a file stays once.
    assert [True, True] in [cached_after() for _ in range(3)]
    cold = [cached_after("--cold") for _ in range(3)]
    assert [False, True] in cold
    assert not any(own for own, _ in cold)


@tap.test("a trace never overwrites data")
def _():
    Path("precious").write_bytes(b"rows")
    done = run(*RAW, *QUICK, "--trace", "precious")
    assert done.returncode == 1 and '"precious"' in done.stderr, done
    assert Path("precious").read_bytes() == b"rows"


@tap.test("text report and trace")
def _():
    done = run(*RAW, *QUICK, "--device", "cpu", "--io", "pread", "--trace", "trace.json")
    assert (done.returncode, done.stderr) == (0, ""), done
    labels = {line.split()[0] for line in done.stdout.splitlines() if line}
    expected = "Throughput Ceiling Overlap Stall CPU Memory Bottleneck read gather step"
    assert labels >= set(expected.split()), done.stdout
    assert os.uname().release in done.stdout

    spans = [e for e in json.loads(Path("trace.json").read_text())["traceEvents"] if e["ph"] == "X"]
    assert {span["name"] for span in spans} == {"read", "gather", "step"}
    gathered = {s["args"]["batch"]: s["ts"] for s in spans if s["name"] == "gather"}
    steps = [span for span in spans if span["name"] == "step"]
    assert all(0 <= gathered[step["args"]["batch"]] <= step["ts"] for step in steps)


@tap.test("progress shows on a terminal")
def _():
    try:
        ours, theirs = pty.openpty()
    except OSError as error:
        raise tap.Missing("pty", str(error)) from error
    command = [BENCH, *RAW, *QUICK, "--device", "cpu", "--json"]
    shown = b""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs) as process:
        os.close(theirs)
        with contextlib.suppress(OSError):  # EIO, once the program has ended
            while more := os.read(ours, 4096):
                shown += more
        assert json.load(process.stdout)["rows"] > 0
    os.close(ours)
    assert b"%" in shown
    assert shown.endswith(b"\r\033[K")


def check_gpu(device, **environment):
    args = *RAW, *QUICK, "--device", device, "--verify"
    done = run(*args, "--json", "--io", "resident", **environment)
    if done.returncode == 1 and figures(*RAW, *NO_STEP, **environment)["device"] == "cpu":
        return False
    assert (done.returncode, done.stderr) == (0, ""), done
    result = json.loads(done.stdout)
    has(result, device=device, step="kernel", ceiling_kind="link", verified_rows=ROWS)
    check_overlap(result)
    result = figures(*args, "--io", "pread", "--step-ms", "1", **environment)
    has(result, device=device, verified_rows=ROWS)
    return True


@tap.test("on the test driver")
def _():
    path = ":".join(filter(None, [str(FAKE_DRIVER), os.environ.get("LD_LIBRARY_PATH")]))
    if not (FAKE_DRIVER / "libcuda.so.1").exists() or not check_gpu("cuda:1", LD_LIBRARY_PATH=path):
        raise tap.Missing("kernels", "the test driver or the kernels were not built")


@tap.test("on a GPU")
def _():
    if not check_gpu("cuda:0"):
        raise tap.Missing("cuda", "there is no usable GPU")


tap.done()
