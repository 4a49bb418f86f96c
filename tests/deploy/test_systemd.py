"""The systemd unit, as far as systemd can check it without running it."""

import os
import subprocess
from pathlib import Path

UNIT = Path(__file__).parents[2] / "deploy/belfry.service"


def analyze(*arguments):
    command = ["systemd-analyze", "--man=no", *arguments]
    return subprocess.run(command, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)


def test_systemd_knows_each_directive_and_rates_the_sandbox_well(tmp_path):
    unit = tmp_path / UNIT.name
    unit.write_text(
        UNIT.read_text().replace("/usr/local/bin/belfry", os.path.abspath(os.environ["BELFRY"]))
    )
    # It only warns of a directive that it does not know.
    verdict = analyze("verify", unit)
    assert (verdict.returncode, verdict.stdout) == (0, "")
    rating = analyze("security", "--offline=yes", "--threshold=20", unit)
    assert rating.returncode == 0, rating.stdout
