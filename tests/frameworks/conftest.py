"""Fixtures that run the programs in apps/ as a framework's senders and workers."""

import contextlib
import importlib
import os
import signal
import subprocess
from pathlib import Path

import pytest
from conftest import PATIENCE

APPS = Path(__file__).parent / "apps"


@pytest.fixture
def urls(request):
    """Three nodes' addresses. $BELFRY_REDIS_URL, an empty Redis, stands in to check the tests."""
    if url := os.environ.get("BELFRY_REDIS_URL"):
        return [url] * 3
    return [node.redis_url for node in request.getfixturevalue("cluster")]


@pytest.fixture
def import_app(monkeypatch):
    """import_app("huey_app", url) gives a module of apps/ that is connected to url."""

    def load(name, url):
        monkeypatch.syspath_prepend(APPS)
        monkeypatch.setenv("REDIS_URL", url)
        return importlib.import_module(name)

    return load


class Journal:
    """A file in which workers note their jobs, so that the server is not its own witness."""

    def __init__(self, path):
        self.path = path
        path.touch()

    def lines(self):
        return self.path.read_text().splitlines()


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path / "journal")


@pytest.fixture
def start_app(journal):
    """start_app(url, "celery", ...) starts a program in apps/, which ends with the test."""

    def kill_with_children(process):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    with contextlib.ExitStack() as stack:

        def start(url, *command, **variables):
            variables |= {"REDIS_URL": url, "JOURNAL": str(journal.path)}
            variables["PYTHONDONTWRITEBYTECODE"] = "1"
            process = subprocess.Popen(
                command, cwd=APPS, env=os.environ | variables, start_new_session=True
            )
            stack.callback(kill_with_children, process)
            return process

        yield start


@pytest.fixture
def run_app(start_app):
    """Like `start_app`, but waits for the program, which must succeed."""

    def run(url, *command, **variables):
        assert start_app(url, *command, **variables).wait(PATIENCE) == 0

    return run


@pytest.fixture
def journal_holds(journal, eventually):
    """Waits for the journal to have these lines, each once, in any order."""

    def wait(lines):
        eventually(f"the jobs {lines}", lambda: len(journal.lines()) >= len(lines))
        assert sorted(journal.lines()) == sorted(lines)

    return wait
