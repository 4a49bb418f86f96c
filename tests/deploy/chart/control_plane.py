"""etcd, kube-apiserver and the StatefulSet controller, on loopback."""

import contextlib
import json
import secrets
import ssl
import subprocess
import urllib.request

from conftest import PATIENCE, claim_ports
from deploy.web import wait_for


class ControlPlane:
    def __init__(self, stack, folder):
        self.stack, self.folder = stack, folder
        etcd, etcd_peer, api = (f"127.0.0.1:{port}" for port in claim_ports(stack)[:3])
        self.url, self.token = f"https://{api}", secrets.token_hex(16)
        cert, key, tokens = folder / "cert.pem", folder / "key.pem", folder / "tokens.csv"
        request = (
            "req -x509 -newkey rsa:2048 -nodes -subj /CN=api -addext subjectAltName=IP:127.0.0.1"
        )
        command = ["openssl", *request.split(), "-out", cert, "-keyout", key]
        subprocess.run(command, check=True, capture_output=True)
        tokens.write_text(f"{self.token},admin,admin,system:masters\n")
        self.kubeconfig = self._write_kubeconfig(cert)
        https = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=cert))
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), https)

        self._start(
            "etcd",
            data_dir=folder / "etcd-data",
            listen_client_urls=f"http://{etcd}",
            advertise_client_urls=f"http://{etcd}",
            listen_peer_urls=f"http://{etcd_peer}",
        )
        self._start(
            "kube-apiserver",
            etcd_servers=f"http://{etcd}",
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            endpoint_reconciler_type="none",
            secure_port=api.rpartition(":")[2],
            tls_cert_file=cert,
            tls_private_key_file=key,
            token_auth_file=tokens,
            authorization_mode="RBAC",
            service_account_issuer=self.url,
            service_account_key_file=cert,
            service_account_signing_key_file=key,
            service_cluster_ip_range="10.0.0.0/24",
        )
        wait_for("the API server", lambda: self.call("GET", "/api/v1/namespaces/default"))
        self._start(
            "kube-controller-manager",
            kubeconfig=self.kubeconfig,
            controllers="statefulset,serviceaccount,disruption",
            leader_elect="false",
            secure_port=0,
        )

    def call(self, method, path, body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
        data = body and json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        with self._opener.open(request, timeout=PATIENCE) as response:
            return json.load(response)

    def _write_kubeconfig(self, cert):
        cluster = {"server": self.url, "certificate-authority": str(cert)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        path = self.folder / "kubeconfig"
        path.touch(0o600)
        path.write_text(json.dumps(config))
        return path

    def _start(self, program, **options):
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        with (self.folder / f"{program}.log").open("w") as log:
            process = subprocess.Popen([program, *flags], stdout=log, stderr=log)
        self.stack.callback(process.wait)
        self.stack.callback(process.kill)


@contextlib.contextmanager
def control_plane(folder):
    with contextlib.ExitStack() as stack:
        yield ControlPlane(stack, folder)
