"""Types the tutorial's commands into one bash, and waits for the output that the page shows.

The page uses fixed ports, so .ci/checks/docs gives this a network of its own.
"""

import contextlib
import os
import re
import signal
import subprocess
from functools import partial
from pathlib import Path

from conftest import wait_until

PAGE = Path(__file__).parents[2] / "docs" / "tutorial.md"


def steps():
    """Each command, with the lines that follow it."""
    blocks = "".join(re.findall(r"```console\n(.*?)```", PAGE.read_text(), re.DOTALL))
    for step in re.split(r"^\$ ", blocks, flags=re.MULTILINE)[1:]:
        command, *lines = step.splitlines()
        command += "".join("\n" + line[2:] for line in lines if line.startswith("> "))
        yield command, [line for line in lines if not line.startswith("> ")]


def read(path):
    return path.exists() and path.read_text()


def shows(screen, start, line):
    pattern = "^" + ".*".join(map(re.escape, line.split("..."))) + "$"
    return re.search(pattern, screen.read_text()[start:], re.MULTILINE)


def test_the_tutorial_works_as_written(tmp_path):
    (tmp_path / "belfry").symlink_to(Path(os.environ["BELFRY"]).resolve())
    screen = tmp_path / "screen"
    with screen.open("a") as output:
        shell = subprocess.Popen(
            ["bash"],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            cwd=tmp_path,
            env=os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"},
            text=True,
            start_new_session=True,
        )
    try:
        for number, (command, lines) in enumerate(steps()):
            start, status = len(screen.read_text()), tmp_path / f"status-{number}"
            print(f"{command}\necho $? >{status}", file=shell.stdin, flush=True)
            assert wait_until(command, partial(read, status)) == "0\n", command
            for line in lines:
                wait_until(line, partial(shows, screen, start, line))
        heard = re.findall("^chat: .*", screen.read_text(), re.MULTILINE)
        assert heard == re.findall("^chat: .*", PAGE.read_text(), re.MULTILINE)
    finally:
        print(screen.read_text())
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
        shell.wait()
