"""The script's judgement and report, and one short run. Nothing here depends on speed."""

import os
import subprocess
import sys
from dataclasses import replace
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


def test_the_earlier_build_is_no_rival_but_has_a_floor_of_its_own() -> None:
    row = result("deliveries", 2, belfry=[80], previous=[100], Redis=[10])
    assert (row.ratio(), row.ratio_to("previous"), row.falls_short()) == (8, 0.8, False)
    row.of_previous = 0.9
    assert row.falls_short()


def test_the_relay_is_no_rival_but_has_a_floor_of_its_own() -> None:
    row = result("deliveries", 2, belfry=[80], relay=[100], Redis=[10])
    assert (row.ratio(), row.ratio_to("relay"), row.falls_short()) == (8, 0.8, False)
    row.of_relay = 0.9
    assert row.falls_short()


def test_the_page_is_rewritten_only_between_its_markers(tmp_path: Path) -> None:
    page, rows_page = tmp_path / "page.md", tmp_path / "page-rows.md"
    for each in page, rows_page:
        each.write_text("prose\n<!-- results -->\nstale\n<!-- end -->\nmethod\n")
    row = result("deliveries", 1, belfry=[5], previous=[7], Redis=[10])
    write_page(Results(rows={"pipe": row, "set": replace(row, suite="keys")}), page)
    text, rows_text = page.read_text(), rows_page.read_text()
    assert ["| set |" in text, "| set |" in rows_text, "| pipe |" in rows_text] == [0, 1, 0]
    assert "| pipe | a <load> | 5 (5) | 10 (10) | **0.50x** |\n" in text
    assert "stale" not in text
    assert text.startswith("prose\n")
    assert text.endswith("method\n")
    assert "0.50x" in ElementTree.parse(tmp_path / "page-pubsub.svg").getroot().itertext()


def test_runs_measure_each_system_and_merge(tmp_path: Path) -> None:
    out = tmp_path / "results.json"
    command = [sys.executable, str(Path(__file__).parent), "run", f"--out={out}", "--rounds=1"]
    command += [f"--belfry={os.environ['BELFRY']}", "--seconds=0.05"]
    command += ["--systems=belfry,redis,relay"]
    runs = ["pipe,cluster-chat,shard-scale-3", "mix-1-follower,grpc-mix", "bullmq,publish-script"]
    for rows in runs:
        # The exit status tells whether a debug build met the target, which it need not.
        subprocess.run([*command, f"--rows={rows}"], check=False, timeout=300)
    measured = Results.load(out).rows
    assert sorted(measured) == sorted(",".join(runs).split(","))
    for row in measured.values():
        assert row.failures() == {}
        assert row.ratio()
    assert measured["cluster-chat"].ratio_to("relay")
