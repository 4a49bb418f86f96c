"""Asking a node over HTTP."""

import base64
import contextlib
import urllib.request

from conftest import PATIENCE, wait_until


def http_get(url, credentials=None, **headers):
    if credentials:
        headers["Authorization"] = f"Basic {base64.b64encode(credentials.encode()).decode()}"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(urllib.request.Request(url, headers=headers), timeout=PATIENCE) as response:
        return response.read().decode()


def wait_for(what, probe):
    """Like wait_until, but a failed request counts as not yet."""

    def attempt():
        with contextlib.suppress(OSError):
            return probe()

    return wait_until(what, attempt)
