import asyncio
import sys
import uuid

import pytest
import redis


@pytest.fixture(params=["cluster", "guarded_cluster"])
def nodes(request):
    """Three nodes: once without a password, and once with."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def channel():
    """A name that no other test uses."""
    return f"test.{uuid.uuid4().hex}"


@pytest.fixture
def subscribed(eventually):
    """Waits until a node knows of subscribers to a channel, for clients that do not wait."""

    def wait(node, name, count=1):
        with redis.Redis.from_url(node.redis_url) as client:
            eventually(f"{count} on {name}", lambda: client.pubsub_numsub(name)[0][1] == count)

    return lambda *arguments: asyncio.to_thread(wait, *arguments)


@pytest.fixture(scope="session")
def generated(tmp_path_factory, pytestconfig, run):
    """A folder on sys.path with the Python code generated from proto/."""
    folder = tmp_path_factory.mktemp("generated")
    proto = pytestconfig.rootpath.parent / "proto"
    outputs = [f"--python_out={folder}", f"--grpc_python_out={folder}"]
    files = proto.glob("belfry/v1/*.proto")
    run(sys.executable, "-m", "grpc_tools.protoc", "-I", proto, *outputs, *files)
    sys.path.append(str(folder))
    return folder
