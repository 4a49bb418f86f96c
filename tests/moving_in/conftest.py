"""Real Redis and Valkey servers, and the commands under test."""

import contextlib
import os
import subprocess

import pytest
from moving_in.servers import Server, form_cluster


@pytest.fixture
def start_server(tmp_path_factory):
    """start_server("valkey", "--requirepass", "x", password="x") gives a running Server."""
    with contextlib.ExitStack() as stack:

        def start(product="redis", *flags, **login):
            return Server(stack, tmp_path_factory.mktemp(product), product, flags, login)

        yield start


@pytest.fixture
def redis_cluster(start_server):
    """Three primaries that need a password."""
    flags = ["--cluster-enabled", "yes", "--requirepass", "s3cret"]
    return form_cluster([start_server("redis", *flags, password="s3cret") for _ in range(3)])


@pytest.fixture
def guarded_redis(start_server, tmp_path):
    """A Redis that needs TLS, a client certificate and a password, and the flags that give them."""
    cert, key, password = tmp_path / "cert.pem", tmp_path / "key.pem", tmp_path / "password"
    request = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=a"
    )
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key]
    subprocess.run([*request.split(), *names], check=True, capture_output=True)
    password.write_text("s3cret\r\n")
    files = ["--tls-cert-file", cert, "--tls-key-file", key, "--tls-ca-cert-file", cert]
    login = {"ssl": True, "ssl_ca_certs": cert, "ssl_certfile": cert, "ssl_keyfile": key}
    server = start_server("redis", *files, "--requirepass", "s3cret", password="s3cret", **login)
    flags = ["--redis-tls-ca", cert, "--redis-tls-cert", cert, "--redis-tls-key", key]
    return server, [*flags, "--redis-password-file", password]


@pytest.fixture
def node(start_cluster):
    return start_cluster(size=1)[0]


@pytest.fixture
def belfry(spawn):
    """belfry("mirror", url, to=nodes) starts a Program whose lines include its notices."""

    def start(*words, to):
        addresses = ",".join(node.resp for node in to)
        return spawn(os.environ["BELFRY"], *words, "--to", addresses, stderr=subprocess.STDOUT)

    return start
