"""Writing results into the performance pages, between their markers."""

import re
from collections.abc import Iterable
from pathlib import Path

from chart import chart
from results import METRICS, Result, Results
from rows import RIVALS
from suites import SUITES

FIGURES = re.compile(r"(?<=<!-- results -->\n).*?(?=<!-- end -->)", re.DOTALL)
SYSTEMS = ("belfry", *RIVALS, "relay")
MAIN_SUITE = "core"
PICTURES = {
    "pubsub": ["core", "more"],
    "keys": ["keys", "streams"],
    "queues": ["queues"],
    "shapes": ["wide", "latency"],
}


def write_page(results: Results, page: Path) -> None:
    """Replaces all figures, so that two builds never mix. The main rows and the pictures go in
    `page`, and the other rows in the page beside it."""
    pictures = [line for name in PICTURES for line in draw(results, page, name, PICTURES[name])]
    replace(page, [machine(results), tables(of_suites(results, [MAIN_SUITE])), *pictures])
    parts = []
    for name, suite in SUITES.items():
        if name != MAIN_SUITE and (rows := of_suites(results, [name])):
            parts += [f"## {suite.title}", tables(rows)]
    replace(page.with_stem(f"{page.stem}-rows"), parts)


def replace(page: Path, parts: list[str]) -> None:
    text, count = FIGURES.subn(lambda _: "\n" + "\n\n".join(parts) + "\n\n", page.read_text())
    if count != 1:
        raise SystemExit(f"{page} needs one pair of lines <!-- results --> and <!-- end -->")
    page.write_text(text)


def draw(results: Results, page: Path, name: str, suites: list[str]) -> list[str]:
    """Writes the suites' picture, if they have one, and returns the line that shows it."""
    picture, rows = page.with_name(f"{page.stem}-{name}.svg"), of_suites(results, suites)
    if not any(row.ratio() for row in rows.values()):
        picture.unlink(missing_ok=True)
        return []
    picture.write_text(chart(rows))
    return [f"![belfry's ratio to the best rival on each row]({picture.name})"]


def of_suites(results: Results, suites: list[str]) -> dict[str, Result]:
    return {name: row for name, row in results.rows.items() if row.suite in suites}


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def machine(results: Results) -> str:
    versions = [f"{name} {results.versions[name]}" for name in RIVALS if name in results.versions]
    return f"Measured on {results.hardware}, against {', '.join(versions)}."


def heading(row: Result) -> str:
    return METRICS[row.metric].heading if row.metric else "Other figures"


def tables(rows: dict[str, Result]) -> str:
    """A table for each kind of figure, and what is amiss with any of them."""
    parts = []
    for title in dict.fromkeys(map(heading, rows.values())):
        group = {name: row for name, row in rows.items() if heading(row) == title}
        systems = [name for name in SYSTEMS if any(name in row.outcomes for row in group.values())]
        has_ratio = any(row.metric for row in group.values())
        lines = (cells(name, row, systems) for name, row in group.items())
        parts += [f"{title}:", table(["Row", "Load", *systems, *["Ratio"] * has_ratio], lines)]
    notes = [
        f"- {system} failed on {name}: `{reason.replace('`', '')}`"
        for name, row in rows.items()
        for system, reason in row.failures().items()
        if system in SYSTEMS
    ]
    if limited := [name for name, row in rows.items() if row.limited_by_generator()]:
        notes.append(f"- The generator's core was nearly full on {', '.join(limited)}.")
    return "\n\n".join([*parts, "\n".join(notes)]).strip()


def cells(name: str, row: Result, systems: list[str]) -> list[str]:
    ratio = row.ratio()
    ratios = [f"**{ratio:.2f}x**" if ratio else ""] * bool(row.metric)
    return [name, row.about, *map(row.cell, systems), *ratios]
