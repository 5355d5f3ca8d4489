"""The results as text and as Markdown."""

from typing import Any

Record = dict[str, Any]
VERDICTS = {True: "met", False: "missed", None: "undecided"}


def comparisons(results: Record) -> list[Record]:
    return [each for case in results["cases"] for each in case["comparisons"]]


def reasons(results: Record, key: str) -> list[str]:
    """The cases and contenders that have an "error", or that were "skipped", and why."""
    found = [f"{case['name']}: {case[key]}" for case in results["cases"] if case[key]]
    for comparison in comparisons(results):
        marked = [each for each in comparison["contenders"] if each[key]]
        found += [f"{comparison['name']}, {each['name']}: {each[key]}" for each in marked]
    return found


def omissions(results: Record) -> list[str]:
    kinds = {"skipped": "Skipped", "error": "Failed"}
    return [f"{word}: {line}" for key, word in kinds.items() for line in reasons(results, key)]


def setting(results: Record) -> str:
    machine = results["machine"]
    device = machine["gpu"] or "No GPU (a rehearsal, in which NumPy stands in for CuPy)"
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    scale = "" if results["scale"] == 1 else f" Sizes are scaled by {results['scale']:g}."
    memory = machine["memory_bytes"] / 2**30
    return (
        f"{device}; {machine['cores']} cores of {machine['cpu']}; {memory:.0f} GiB of memory; "
        f"{versions}.{scale}"
    )


def remarks(contender: Record) -> str:
    parts = [contender["note"]]
    if contender["memory_bytes"] is not None:
        parts.append(f"holds {contender['memory_bytes'] / 2**20:,.0f} MiB")
    if contender["convert_seconds"] is not None:
        parts.append(f"converted in {contender['convert_seconds']:.1f} s")
    return "; ".join(filter(None, parts))


def figures(contender: Record, comparison: Record) -> list[str]:
    """GB/s, their range, milliseconds a batch, cores and a note."""
    if contender["error"]:
        return ["failed", "", "", "", contender["error"]]
    if contender["skipped"]:
        return ["skipped", "", "", "", contender["skipped"]]
    rate, rates, cores = contender["bytes_per_s"], contender["rates"], contender["cpu_cores"]
    return [
        f"{rate / 1e9:.3g}",
        f"{min(rates) / 1e9:.3g} to {max(rates) / 1e9:.3g}" if len(rates) > 1 else "",
        f"{comparison['batch_bytes'] / rate * 1e3:.3g}",
        "" if cores is None else f"{cores:.1f}",
        remarks(contender),
    ]


def outcome(target: Record) -> list[str]:
    """The measure, its value, the goal and the verdict."""
    ratio = target["kind"] == "ratio"
    return [
        f"speed over {target['against']}" if ratio else "CPU cores",
        "" if target["value"] is None else f"{target['value']:#.3g}".rstrip("."),
        f"{'at least' if ratio else 'at most'} {target['goal']:g}",
        VERDICTS[target["met"]],
    ]


def progress(kind: str, record: Record, comparison: Record) -> str:
    if kind == "comparisons":
        return f"{record['title']:44} {'GB/s':>8} {'range':>20} {'ms/batch':>9} {'cores':>5}"
    if kind == "targets":
        return "  => {}: {} ({}): {}".format(*outcome(record))
    return "  {:42} {:>8} {:>20} {:>9} {:>5}  {}".format(
        record["name"], *figures(record, comparison)
    ).rstrip()


def summary(results: Record) -> str:
    verdicts = [target["met"] for each in comparisons(results) for target in each["targets"]]
    counts = ", ".join(f"{verdicts.count(met)} {word}" for met, word in VERDICTS.items())
    seconds = sum(case["seconds"] for case in results["cases"])
    lines = [f"Targets: {counts}. The cases took {seconds:.0f} s."]
    return "\n".join(lines + omissions(results))


def escape(text: str) -> str:
    return "".join(f"\\{letter}" if letter in "\\|[]<*`" else letter for letter in text)


def table(heading: list[str], groups: list[tuple[str, list[list[str]]]]) -> str:
    rows = [heading, ["---"] * len(heading)]
    for title, group in groups:
        rows += [["" if place else title, *row] for place, row in enumerate(group)]
    return "\n".join(f"| {' | '.join(map(escape, row))} |" for row in rows)


def markdown(results: Record) -> str:
    targets, contenders = [], []
    for each in comparisons(results):
        targets.append((each["title"], [outcome(target) for target in each["targets"]]))
        rows = [[contender["name"], *figures(contender, each)] for contender in each["contenders"]]
        contenders.append((each["title"], rows))
    heading = ["Case", "Contender", "GB/s, median", "Range", "ms a batch", "Cores", "Setting"]
    parts = [
        escape(setting(results)),
        table(["Case", "stloader's", "Measured", "Target", "Verdict"], targets),
        table(heading, contenders),
        *map(escape, omissions(results)),
    ]
    return "\n\n".join(parts)
