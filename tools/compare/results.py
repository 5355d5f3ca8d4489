"""Runs contenders, and keeps their figures and the targets that these decide."""

import contextlib
import importlib.util
import signal
import statistics
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from .machine import Machine

Record = dict[str, Any]
OURS = "stloader"


class WrongResult(Exception):
    pass


class Skipped(Exception):
    """A case or a contender cannot run on this machine. That is reported, and is no failure."""


def need(*packages: str) -> None:
    for package in packages:
        if not importlib.util.find_spec(package):
            raise Skipped(f"{package} is not installed")


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise WrongResult(otherwise)


def explain(error: BaseException) -> str:
    """Prints the traceback, and returns one line."""
    traceback.print_exception(error)
    return " ".join(f"{type(error).__name__}: {error}".split())[:300]


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    def expire(*_: object) -> None:
        raise TimeoutError(f"no result in {seconds:g} s")

    signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


@dataclass
class Timing:
    """Bytes per second in each lap, of results that were checked."""

    rates: list[float]
    cpu_cores: float | None = None
    note: str = ""
    trials: dict[str, float | str] = field(default_factory=dict)
    explanation: str = ""  # stloader's own account of what limited it; only in the JSON
    memory_bytes: int | None = None
    convert_seconds: float | None = None

    @property
    def median(self) -> float:
        return statistics.median(self.rates)


@dataclass(frozen=True)
class Case:
    name: str
    seconds: float
    run: Callable[["Arena"], None]


@dataclass(frozen=True)
class Arena:
    machine: Machine
    contender_seconds: float
    send: Callable[[tuple[str, Record]], None]


class Comparison:
    """Contenders that do one job. Each result is sent at once, so that a crash loses no other."""

    def __init__(self, arena: Arena, name: str, title: str, batch_bytes: int) -> None:
        self.arena = arena
        self.contenders: dict[str, Record] = {}
        arena.send(("comparisons", {"name": name, "title": title, "batch_bytes": batch_bytes}))

    def add(self, name: str, role: str, measure: Callable[..., Timing], *arguments: Any) -> None:
        """`role` is "stloader", "alternative", "ceiling", or "limit" for a job's disk or link."""
        record: Record = {"name": name, "role": role}
        record |= dict.fromkeys(["bytes_per_s", "error", "skipped"])
        try:
            with time_limit(self.arena.contender_seconds):
                timing = measure(*arguments)
            record.update(vars(timing), bytes_per_s=timing.median)
        except Skipped as reason:
            record["skipped"] = str(reason)
        except Exception as error:
            record["error"] = explain(error)
        self.enter(record)

    def enter(self, record: Record) -> None:
        self.contenders[record["name"]] = record
        self.arena.send(("contenders", record))

    def names(self, *roles: str) -> list[str]:
        """The contenders in these roles, but for those that were skipped."""
        entries = self.contenders.items()
        return [name for name, each in entries if each["role"] in roles and not each["skipped"]]

    def alternatives(self) -> list[str]:
        return self.names("alternative")

    def target(self, goal: float, *rivals: str, pick: Callable[..., str] = max) -> None:
        """stloader's best way over the best of `rivals`, or with `pick=min` over the slowest.

        It is undecided if any of them has no figure.
        """
        ours = self.names(OURS)
        rates = {name: self.contenders[name]["bytes_per_s"] for name in (*ours, *rivals)}
        rival, value = rivals[0], None
        if None not in rates.values():
            rival = pick(rivals, key=rates.__getitem__)
            value = max(rates[name] for name in ours) / rates[rival]
        self._decide("ratio", rival, value, goal, value is not None and value >= goal)

    def target_cores(self, most: float) -> None:
        value = self.contenders[OURS].get("cpu_cores")
        self._decide("cpu_cores", None, value, most, value is not None and value <= most)

    def _decide(self, kind: str, rival: str | None, value: Any, goal: float, met: bool) -> None:
        record = {"kind": kind, "against": rival, "value": value, "goal": goal}
        self.arena.send(("targets", record | {"met": None if value is None else met}))
