"""Writing results into the performance page, between its markers."""

import re
from collections.abc import Iterable
from pathlib import Path

from chart import chart
from machine import SERVERS
from results import METRICS, Result, Results, amount, duration
from rows import SECONDS

SECTION = re.compile(r"(<!-- results: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
PROJECTED_NODES = 25


def write_page(results: Results, page: Path) -> None:
    sections = {suite: tables(of_suite(results, suite)) for suite in SECONDS}
    sections |= {"machine": machine(results), "nodes": nodes(results)}
    for name, suites in ("headline", ["core", "more"]), ("shapes", ["wide", "latency"]):
        rows = {name: row for suite in suites for name, row in of_suite(results, suite).items()}
        if any(row.ratio() for row in rows.values()):
            picture = page.with_name(f"{page.stem}-{name}.svg")
            picture.write_text(chart(rows))
            sections[name] = f"![belfry's ratio to the best rival on each row]({picture.name})"

    def fill(match: re.Match[str]) -> str:
        """A section without results keeps what it has."""
        text = sections.get(match[2])
        return f"{match[1]}\n{text}\n\n{match[3]}" if text else match[0]

    page.write_text(SECTION.sub(fill, page.read_text()))


def of_suite(results: Results, suite: str) -> dict[str, Result]:
    return {name: row for name, row in results.rows.items() if row.suite == suite}


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def machine(results: Results) -> str:
    versions = ", ".join(f"{system} {version}" for system, version in results.versions.items())
    return f"Measured on {results.hardware}, with {versions}."


def tables(rows: dict[str, Result]) -> str:
    """A table for each metric, and the reasons for any failures."""
    parts = []
    for metric in dict.fromkeys(row.metric for row in rows.values()):
        group = {name: row for name, row in rows.items() if row.metric == metric}
        systems = [name for name in SERVERS if any(name in row.outcomes for row in group.values())]
        heading = METRICS[metric].heading if metric else "Against fixed limits"
        header = ["Row", "Load", *systems, *["Ratio"] * bool(metric), "Target"]
        lines = (cells(name, row, systems) for name, row in group.items())
        parts += [f"{heading}; {lengths(group.values())}:", table(header, lines)]
    failures = [
        f"- {system} failed on {name}: `{reason.replace('`', '')}`"
        for name, row in rows.items()
        for system, reason in row.failures().items()
    ]
    return "\n\n".join([*parts, "\n".join(failures)]).strip()


def lengths(rows: Iterable[Result]) -> str:
    kinds = sorted({(row.rounds, row.seconds) for row in rows})
    return " or ".join(
        "one round" if rounds == 1 else f"the median of {rounds} rounds of {seconds:g} s"
        for rounds, seconds in kinds
    )


def cells(name: str, row: Result, systems: list[str]) -> list[str]:
    ratio = row.ratio()
    ratios = [f"**{ratio:.2f}x**" if ratio else ""] * bool(row.metric)
    target = (row.target() + " (**missed**)" * row.falls_short()).strip()
    return [name, row.about, *map(row.cell, systems), *ratios, target]


def nodes(results: Results) -> str:
    """The subscribers are the same at each size, so what a node adds is the cost of forwarding."""
    sizes, lines = (1, 3, 5, 9), []
    for prefix, label in ("nodes", "Pipelined"), ("unbatched-nodes", "One at a time"):
        rows = [results.rows.get(f"{prefix}-{count}") for count in sizes]
        figures = [row.figures("belfry") if row else {} for row in rows]
        if not all(figures):
            continue
        costs = [each["cpu_ns_per_publish"] for each in figures]
        forward = (costs[-1] - costs[0]) / (sizes[-1] - sizes[0])
        projected = costs[0] + forward * (PROJECTED_NODES - 1)
        times = map(nanoseconds, [*costs, forward, projected])
        lines.append([label, *times, amount(PROJECTED_NODES / projected * 1e9)])
    header = ["CPU per publish, all nodes", "1 node", *(f"{count} nodes" for count in sizes[1:])]
    header += ["Per forwarded message", f"{PROJECTED_NODES} nodes (projected)"]
    header += [f"Publishes/s on {PROJECTED_NODES} cores (projected)"]
    return table(header, lines) if lines else ""


def nanoseconds(count: float) -> str:
    return f"{count:,.0f} ns" if count < 10_000 else duration(count / 1e3)
