"""Runs stloader beside tuned alternatives and the hardware's ceilings, on random data.

The exit status is 1 if anything failed, timed out or gave a wrong result. A missed target, or
a peer that is not installed, is reported and is no failure.
"""

import argparse
import json
import os
import sys
from pathlib import Path

TOOLS = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("STL_BUILD_DIR", TOOLS.parent / "build")).resolve()


def positive(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise ValueError(text)
    return float(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python3 tools/compare", description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help="names, or patterns such as 'cold-*'; default all")
    add("--list", action="store_true", help="print the cases and their time limits")
    add("--json", type=Path, metavar="FILE", help="write the results, anew after each one")
    add("--markdown", type=Path, metavar="FILE", help="run nothing: print such a file as tables")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu only rehearses the cases")
    add("--dir", type=Path, default=Path("/var/tmp"), help="a folder on a disk, with 16 GiB free")
    add("--scale", type=positive, default=1.0, help="multiplies the sizes of data and batches")
    add("--duration", type=positive, default=1.0, help="multiplies the length of each timing")
    add("--case-limit", type=positive, metavar="SECONDS", help="instead of each case's own")
    add("--limit", type=positive, metavar="SECONDS", help="for the whole run")
    return parser


def main() -> int:
    parser = make_parser()
    options = parser.parse_args()
    sys.path[0] = str(TOOLS)
    # An installed package is preferred, unless a build folder was named.
    place = 1 if "STL_BUILD_DIR" in os.environ else len(sys.path)
    sys.path.insert(place, str(BUILD / "python" / "site"))
    try:
        if options.markdown:
            from compare.report import markdown

            print(markdown(json.loads(options.markdown.read_text())))
            return 0
        from compare.runner import run

        return run(options, BUILD)
    except (ImportError, OSError, ValueError) as error:
        parser.exit(1, f"compare: {error}\n")


if __name__ == "__main__":
    sys.exit(main())
