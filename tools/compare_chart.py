#!/usr/bin/env python3
"""Draws the whole jobs in the JSON of tools/compare, as an SVG on standard output."""

import argparse
import json
import math
import sys
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

Record = dict[str, Any]

WIDTH, LEFT, RIGHT, TOP, ROW, BAR = 1040, 290, 680, 84, 50, 18
# The chart brings its own background, so it reads the same on light and dark pages.
PAPER, INK, FAINT, GRID = "#ffffff", "#1f2328", "#59636e", "#d1d9e0"
OURS, THEIRS, LIMIT = "#0969da", "#9198a1", "#bc4c00"


class Bar(NamedTuple):
    name: str
    share: float  # of the speed with the data on the GPU
    cores: float


class Job(NamedTuple):
    title: str
    ours: Bar
    theirs: Bar
    limit: float


def read_job(comparison: Record) -> Job:
    """Each side's fastest way. Those with no figure are named, since one might have been faster."""
    ran = [each for each in comparison["contenders"] if each["bytes_per_s"]]
    for each in comparison["contenders"]:
        if each not in ran:
            print(f"{comparison['name']} is drawn without {each['name']}", file=sys.stderr)

    def fastest(role: str) -> Record:
        found = [each for each in ran if each["role"] == role]
        if not found:
            raise ValueError(f"{comparison['name']} lacks a figure for the role {role!r}")
        return max(found, key=lambda each: each["bytes_per_s"])

    def bar(role: str) -> Bar:
        best = fastest(role)
        share = best["bytes_per_s"] / fastest("ceiling")["bytes_per_s"]
        return Bar(best["name"], share, best["cpu_cores"])

    return Job(comparison["title"], bar("stloader"), bar("alternative"), bar("limit").share)


def read_jobs(runs: list[Record]) -> list[Job]:
    """A job's figures all come from one run: the last that has it."""
    cases = {case["name"]: case for run in runs for case in run["cases"] if not case["skipped"]}
    jobs = []
    for name, case in cases.items():
        if name.startswith("job-"):
            if case["error"]:
                print(f"{name} did not finish: {case['error']}", file=sys.stderr)
            jobs += map(read_job, case["comparisons"])
    if not jobs:
        raise ValueError("there is no whole job in it")
    return jobs


def text(x: float, y: float, words: str, anchor: str = "start", fill: str = INK) -> str:
    return f'<text x="{x:.1f}" y="{y}" text-anchor="{anchor}" fill="{fill}">{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, fill: str) -> str:
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{fill}"/>'


def legend() -> list[str]:
    parts = []
    for x, width, fill, words in (
        (16, 14, OURS, "stloader"),
        (110, 14, THEIRS, "the fastest alternative"),
        (290, 3, LIMIT, "the most that the disk or the PCIe link can carry, where that is lower"),
    ):
        parts += [box(x, 58, width, 14, fill), text(x + width + 6, 70, words)]
    return parts


def chart(runs: list[Record]) -> str:
    jobs = read_jobs(runs)
    longest = max(1, *(bar.share for job in jobs for bar in (job.ours, job.theirs)))
    bottom = TOP + ROW * len(jobs)

    def x_of(share: float) -> float:
        return LEFT + (RIGHT - LEFT) * share / longest

    title = "Training speed, as a share of the speed with the data already on the GPU"
    machines = (run["machine"] for run in runs)
    setting = {f"{each['gpu'] or 'No GPU'}, {each['cores']} cores" for each in machines}
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 30}" '
        f'width="{WIDTH}" role="img" font-family="Helvetica, Arial, sans-serif" font-size="13">',
        f"<title>{title}</title>",
        f'<rect width="100%" height="100%" rx="6" fill="{PAPER}"/>',
        f'<g font-size="16" font-weight="bold">{text(16, 27, title)}</g>',
        text(16, 46, "; ".join(sorted(setting)), fill=FAINT),
        *legend(),
    ]
    for tick in range(math.floor(4 * longest) + 1):
        parts.append(box(x_of(tick / 4), TOP, 1, bottom - TOP, FAINT if tick == 4 else GRID))
        parts.append(text(x_of(tick / 4), bottom + 18, f"{tick / 4:.0%}", "middle", FAINT))
    for place, job in enumerate(jobs):
        top = TOP + ROW * place + 6
        parts.append(text(LEFT - 10, top + BAR + 5, job.title, "end"))
        for y, bar, fill in (top, job.ours, OURS), (top + BAR + 2, job.theirs, THEIRS):
            parts += [
                box(LEFT, y, x_of(bar.share) - LEFT, BAR, fill),
                text(RIGHT + 44, y + 14, f"{bar.share:.0%}", "end"),
                text(RIGHT + 52, y + 14, f"{bar.name}, {bar.cores:.1f} cores", fill=FAINT),
            ]
        if job.limit < 1:
            parts.append(box(x_of(job.limit) - 1, top - 3, 3, 2 * BAR + 8, LIMIT))
    return "\n".join([*parts, "</svg>"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    meaning = "written by tools/compare --json; a later file's job replaces an earlier one's"
    parser.add_argument("json", type=Path, nargs="+", help=meaning)
    paths = parser.parse_args().json
    try:
        print(chart([json.loads(path.read_text()) for path in paths]))
    except (OSError, ValueError) as error:
        parser.exit(1, f"cannot draw {', '.join(repr(str(path)) for path in paths)}: {error}\n")


if __name__ == "__main__":
    main()
