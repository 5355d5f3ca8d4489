"""Runs each case in a process of its own, under a time limit, and collects what it sends.

The processes are forked, so that PyTorch is imported once. This one must therefore never start
CUDA or OpenMP.
"""

import argparse
import contextlib
import fnmatch
import json
import multiprocessing
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

import torch

from . import cold, images, jobs, peers, ram, report, tables, tokens, training
from .machine import CORES, Machine
from .results import Arena, Case, Record, Skipped, explain

GROUPS = tables, ram, tokens, training, cold, images, jobs, peers
CASES = [case for group in GROUPS for case in group.CASES]


def child(case: Case, machine: Machine, seconds: float, pipe: Connection) -> None:
    os.setpgid(0, 0)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    # The workers' sockets then go when the folder does, even if they are killed.
    # The folder's own path may be too long for a socket's address.
    tempfile.tempdir = f"/proc/{os.getpid()}/fd/{os.open(machine.folder, os.O_RDONLY)}"
    torch.set_num_threads(CORES)
    error = None
    try:
        case.run(Arena(machine, seconds / 2, pipe.send))
    except Skipped as reason:
        pipe.send(("skipped", {"skipped": str(reason)}))
    except Exception as caught:
        error = explain(caught)
    pipe.send(("end", {"error": error}))


def supervise(
    case: Case, machine: Machine, seconds: float, receive: Callable[[str, Record], None]
) -> str | None:
    """Returns why the case did not finish, if it did not."""
    if seconds <= 0:
        return "not run: the time limit had passed"
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    process = context.Process(target=child, args=(case, machine, seconds, writer))
    deadline = time.monotonic() + seconds
    process.start()
    try:
        while time.monotonic() < deadline:
            alive = process.is_alive()
            if reader.poll(0.05):
                kind, record = reader.recv()
                if kind == "end":
                    return record["error"]
                receive(kind, record)
            elif not alive:
                return f"ended with status {process.exitcode}"
        return f"stopped at its limit of {seconds:.3g} s"
    finally:
        process.kill()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # its workers
        process.join(20)


def run_case(
    case: Case, machine: Machine, seconds: float, cases: list[Record], save: Callable[[], None]
) -> None:
    """Adds the case's record to `cases`, and saves after each result."""
    comparisons: list[Record] = []
    outcome = {"name": case.name, "seconds": 0, "error": "interrupted", "skipped": None}
    outcome["comparisons"] = comparisons
    cases.append(outcome)

    def receive(kind: str, record: Record) -> None:
        if kind == "skipped":
            outcome.update(record)
            return
        if kind == "comparisons":
            comparisons.append(record | {"contenders": [], "targets": []})
        else:
            comparisons[-1][kind].append(record)
        save()
        print(report.progress(kind, record, comparisons[-1]), flush=True)

    start = time.monotonic()
    error = supervise(case, machine, seconds, receive)
    spent = time.monotonic() - start
    outcome.update(seconds=spent, error=error)
    save()
    ending = error or outcome["skipped"] or "done"
    print(f"[{case.name}: {ending}, after {spent:.1f} s]\n", flush=True)


def describe(machine: Machine) -> Record:
    found: Record = {}
    case = Case("machine", 60, lambda arena: arena.send(("machine", machine.describe())))
    if error := supervise(case, machine, case.seconds, lambda _, record: found.update(record)):
        raise OSError(error)
    return found


def select(patterns: list[str]) -> list[Case]:
    cases = {case.name: case for case in CASES}
    chosen = {}
    for pattern in patterns or ["*"]:
        if not (names := fnmatch.filter(cases, pattern)):
            raise ValueError(f"no case matches {pattern!r}; there are {', '.join(cases)}")
        chosen.update({name: cases[name] for name in names})
    return list(chosen.values())


def run(options: argparse.Namespace, build: Path) -> int:
    cases = select(options.cases)
    stretch = max(options.duration, 1) * max(options.scale, 1)
    limits = [options.case_limit or case.seconds * stretch for case in cases]
    if options.list:
        for case, limit in zip(cases, limits, strict=True):
            print(f"{case.name:16} {limit:g} s")
        return 0

    def save() -> None:
        if options.json:
            options.json.write_text(json.dumps(results, indent=1) + "\n")

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    deadline = time.monotonic() + (options.limit or float("inf"))
    with tempfile.TemporaryDirectory(prefix="stloader-compare-", dir=options.dir) as folder:
        machine = Machine(options.device, Path(folder), build, options.scale, options.duration)
        settings = {key: getattr(options, key) for key in ("device", "scale", "duration")}
        results = {**settings, "machine": describe(machine), "cases": []}
        save()
        print(report.setting(results), end="\n\n", flush=True)
        for case, limit in zip(cases, limits, strict=True):
            run_case(case, machine, min(limit, deadline - time.monotonic()), results["cases"], save)
    print(report.summary(results), flush=True)
    return 1 if report.reasons(results, "error") else 0
