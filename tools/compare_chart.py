#!/usr/bin/env python3
"""Draws the headline ratios in the JSON of tools/compare, as an SVG on standard output."""

import argparse
import json
import math
from html import escape
from pathlib import Path
from typing import Any

WIDTH, LEFT, RIGHT, TOP, ROW = 920, 270, 620, 62, 25
# The chart brings its own background, so it reads the same on light and dark pages.
PAPER, INK, FAINT, GRID = "#ffffff", "#1f2328", "#59636e", "#d1d9e0"
AHEAD, BEHIND = "#0969da", "#bc4c00"


def headlines(results: dict[str, Any]) -> list[tuple[str, float, str]]:
    return [
        (comparison["title"], target["value"], target["against"])
        for case in results["cases"]
        for comparison in case["comparisons"]
        for target in comparison["targets"]
        if target["headline"] and target["value"]
    ]


def text(x: float, y: float, words: str, anchor: str = "start", fill: str = INK) -> str:
    return f'<text x="{x:.1f}" y="{y}" text-anchor="{anchor}" fill="{fill}">{escape(words)}</text>'


def chart(results: dict[str, Any]) -> str:
    bars = headlines(results)
    if not bars:
        raise ValueError("it holds no headline ratio")
    powers = [math.log2(ratio) for _, ratio, _ in bars]
    low, high = math.floor(min(0, *powers)), math.ceil(max(1, *powers))
    bottom = TOP + ROW * len(bars)

    def x_of(power: float) -> float:
        return LEFT + (RIGHT - LEFT) * (power - low) / (high - low)

    title = "stloader's speed over the alternative named on the right"
    device = results["machine"]["gpu"] or "no GPU"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 34}" '
        f'width="{WIDTH}" role="img" font-family="Helvetica, Arial, sans-serif" font-size="13">',
        f"<title>{title}</title>",
        f'<rect width="100%" height="100%" rx="6" fill="{PAPER}"/>',
        f'<g font-size="16" font-weight="bold">{text(16, 27, title)}</g>',
        text(16, 46, f"Ratios of medians, on a logarithmic scale; {device}", fill=FAINT),
    ]
    for tick in range(low, high + 1):
        x, stroke = x_of(tick), GRID if tick else INK
        parts.append(f'<path d="M{x:.1f} {TOP}V{bottom}" stroke="{stroke}"/>')
        parts.append(text(x, bottom + 18, f"{2**tick:.3g}x", "middle", FAINT))
    for place, ((name, ratio, rival), power) in enumerate(zip(bars, powers, strict=True)):
        y = TOP + ROW * place
        start, end = sorted((x_of(0), x_of(power)))
        parts += [
            text(LEFT - 10, y + 17, name, "end"),
            f'<rect x="{start:.1f}" y="{y + 4}" width="{max(end - start, 1):.1f}" height="17" '
            f'fill="{AHEAD if ratio >= 1 else BEHIND}"/>',
            text(end + 6, y + 17, f"{ratio:.3g}x"),
            text(RIGHT + 48, y + 17, rival, fill=FAINT),
        ]
    return "\n".join([*parts, "</svg>"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path, help="written by tools/compare --json")
    path = parser.parse_args().json
    try:
        print(chart(json.loads(path.read_text())))
    except (OSError, ValueError) as error:
        parser.exit(1, f"cannot draw {str(path)!r}: {error}\n")


if __name__ == "__main__":
    main()
