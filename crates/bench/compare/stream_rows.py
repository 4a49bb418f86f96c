"""The rows for streams. Appending and consuming are two phases of one measurement."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from load import Sample, bench_command
from processes import output_of
from rows import Job, Row
from servers import Servers, Setup

PHASES = {
    "append": "8 producers, each with 256 entries of 128 B in flight",
    "consume": "one group member reads 500 at a time and acknowledges them",
}
# gRPC may cost this much more than RESP.
GRPC_SHARE = 0.8


@dataclass(frozen=True)
class Stream:
    protocol: str = "resp2"
    size: int = 128

    def __call__(self, servers: Servers, seconds: float) -> Sample:
        flags = f"--stream --entry-bytes {self.size} --patience 30s"
        command = bench_command(servers, flags, self.protocol, seconds)
        reports = map(json.loads, output_of(command, timeout=60 + 30 * seconds).splitlines())
        return {
            f"{report['phase']}_{rate}": report[f"entries_{rate}"]
            for report in reports
            for rate in ("per_cpu_second", "per_second")
        }


def stream_rows() -> Iterator[Row]:
    for nodes, prefix, rivals, required in [
        (1, "", ("Redis", "NATS"), 1.5),
        (3, "cluster-", ("NATS",), 3),
    ]:
        setup = Setup(nodes=nodes, durable=True, jetstream=True)
        resp, grpc = Job(Stream(), setup), Job(Stream("grpc"), setup)
        for phase, shape in PHASES.items():
            about = shape if nodes == 1 else f"{phase} on 3 nodes, with 3 replicas"
            yield Row(f"{prefix}{phase}", about, resp, phase, required, rivals=rivals)
            name, floor = f"grpc-{prefix}{phase}", round(required * GRPC_SHARE, 1)
            yield Row(name, "the same over gRPC", grpc, phase, floor, rivals=rivals, rival_job=resp)
