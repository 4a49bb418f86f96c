"""The script's judgement and report, and one short run. Nothing here depends on speed."""

import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

from report import write_page
from results import Outcome, Result, Results


def result(metric: str, required: float, **rounds: list[float]) -> Result:
    keys = ["per_cpu_second", "per_second", "p50", "p99"]
    outcomes = {
        system: Outcome([dict.fromkeys(keys, value) for value in values])
        for system, values in rounds.items()
    }
    return Result("core", "a <load>", metric, required, {}, 1, 3, outcomes)


def test_the_median_is_compared_with_the_best_rival() -> None:
    rates = result("deliveries", 4, belfry=[90, 600, 60], Redis=[10], NATS=[30])
    assert (rates.ratio(), rates.falls_short()) == (3, True)
    delays = result("median", 1, belfry=[50], Redis=[100], NATS=[300])
    assert (delays.ratio(), delays.falls_short()) == (2, False)


def test_a_failure_voids_a_system_on_its_row() -> None:
    row = result("deliveries", 4, belfry=[90], Redis=[10], NATS=[30])
    row.outcomes["NATS"].failure = "lost a message"
    assert (row.ratio(), row.cell("NATS"), row.falls_short()) == (9, "failed", False)
    row.outcomes["belfry"].failure = "lost a message"
    assert (row.ratio(), row.falls_short()) == (None, True)


def test_a_limit_needs_its_figure() -> None:
    def falls_short(**sample: float) -> bool:
        outcomes = {"belfry": Outcome([sample])}
        return Result("more", "", None, None, {"early": 0}, 1, 1, outcomes).falls_short()

    assert not falls_short(early=0)
    assert falls_short(early=1)
    assert falls_short(missing=0)


def test_the_page_is_rewritten_only_between_markers_that_have_results(tmp_path: Path) -> None:
    page = tmp_path / "page.md"
    kept = "prose\n<!-- results: soak -->\nearlier figures\n<!-- end -->\n"
    page.write_text(f"<!-- results: core -->\nstale\n<!-- end -->\n{kept}")
    write_page(Results(rows={"pipe": result("deliveries", 1, belfry=[5], Redis=[10])}), page)
    text = page.read_text()
    assert "| 5 (5) | 10 (10) | **0.50x** | 1x (**missed**) |" in text
    assert "stale" not in text
    assert text.endswith(kept)
    assert "0.50x" in ElementTree.parse(tmp_path / "page-headline.svg").getroot().itertext()


def test_runs_measure_both_systems_and_merge(tmp_path: Path) -> None:
    out = tmp_path / "results.json"
    command = [sys.executable, str(Path(__file__).parent), "run", f"--out={out}", "--rounds=1"]
    command += [f"--belfry={os.environ['BELFRY']}", "--systems=belfry,redis", "--seconds=0.05"]
    for row in "pipe", "cluster-pipe":
        # The exit status tells whether a debug build met the target, which it need not.
        subprocess.run([*command, f"--rows={row}"], check=False, timeout=300)
    rows = Results.load(out).rows
    assert list(rows) == ["pipe", "cluster-pipe"]
    for measured in rows.values():
        assert measured.failures() == {}
        assert measured.ratio()
