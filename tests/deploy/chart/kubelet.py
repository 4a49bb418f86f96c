"""Stands in for the kubelet: runs a pod's arguments, variables and secrets as a process."""

import base64
import contextlib
import re
import urllib.error

from conftest import Node, claim_ports


class Kubelet:
    def __init__(self, plane, namespace, stack, folder):
        self.plane, self.stack, self.folder = plane, stack, folder
        self.path = f"/api/v1/namespaces/{namespace}"
        # By pod name. A node keeps its ports and its data from one pod to the next.
        self.nodes = {}
        self.running = {}
        # For each node that was stopped, how many others were ready then.
        self.peers_ready_at_stop = []

    def node(self, name):
        if name not in self.nodes:
            (self.folder / name).mkdir()
            self.nodes[name] = Node(claim_ports(self.stack), self.folder / name)
        return self.nodes[name]

    def sync(self):
        """Starts and stops processes to match the pods, and reports their readiness."""
        pods = self.plane.call("GET", f"{self.path}/pods")["items"]
        pods = {pod["metadata"]["uid"]: pod for pod in pods}
        for uid in self.running.keys() - pods.keys():
            stopping = self.running.pop(uid)
            others = self.running.values()
            self.peers_ready_at_stop.append(sum(node.passes("/readyz") for node in others))
            stopping.terminate()
        for uid, pod in pods.items():
            if uid not in self.running:
                self.running[uid] = self._start(pod)
            [container] = pod["spec"]["containers"]
            ready = self.running[uid].passes(container["readinessProbe"]["httpGet"]["path"])
            condition = {"type": "Ready", "status": str(ready)}
            status = {"phase": "Running", "conditions": [condition]}
            path = f"{self.path}/pods/{pod['metadata']['name']}/status"
            # The controller may have deleted or replaced it since.
            with contextlib.suppress(urllib.error.HTTPError):
                self.plane.call("PATCH", path, {"metadata": {"uid": uid}, "status": status})

    def secret(self, name):
        data = self.plane.call("GET", f"{self.path}/secrets/{name}")["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def _start(self, pod):
        node = self.node(pod["metadata"]["name"])
        [container] = pod["spec"]["containers"]
        mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
        for volume in pod["spec"]["volumes"]:
            if "secret" in volume:
                folder = node.folder / mounts[volume["name"]].lstrip("/")
                folder.mkdir(exist_ok=True)
                for name, content in self.secret(volume["secret"]["secretName"]).items():
                    (folder / name).write_text(content.replace('"/', f'"{node.folder}/'))

        variables = {each["name"]: self._value_of(each, pod) for each in container["env"]}

        def local(flag):
            flag = re.sub(r"\$\((\w+)\)", lambda found: variables[found[1]], flag)
            flag = re.sub(
                r"([\w-]+)\.[\w.-]+\.svc:9379", lambda host: self.node(host[1]).peer, flag
            )
            return flag.replace("=/", f"={node.folder}/")

        serve, *flags = map(local, container["args"])
        assert serve == "serve"
        # Later flags win, which keeps the node to loopback.
        node.start(flags)
        self.stack.callback(node.kill)
        return node

    def _value_of(self, variable, pod):
        match variable:
            case {"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}:
                return pod["metadata"]["name"]
            case {"valueFrom": {"configMapKeyRef": {"name": name, "key": key}}}:
                return self.plane.call("GET", f"{self.path}/configmaps/{name}")["data"][key]
        return variable["value"]
