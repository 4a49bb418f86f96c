"""Results: judging them, writing them for people, and keeping them in a file."""

import json
import statistics
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from load import Sample
from machine import NOT_RIVALS

# Above this share of its core, the generator may be what limits a rate per wall second.
SATURATED = 0.9


def amount(number: float) -> str:
    for scale, suffix in (1e9, " G"), (1e6, " M"), (1e3, " k"):
        if number >= scale * 0.9995:
            return f"{number / scale:.3g}{suffix}"
    return f"{number:.3g}"


def duration(microseconds: float) -> str:
    return f"{microseconds:.0f} µs" if microseconds < 999.5 else f"{microseconds / 1e3:,.1f} ms"


def size(count: float) -> str:
    return f"{amount(count)}B" if count >= 999.5 else f"{count:.0f} B"


@dataclass(frozen=True)
class Metric:
    heading: str
    key: str
    beside: tuple[str, ...] = ()
    show: Callable[[float], str] = amount
    lower_is_better: bool = False


METRICS = {
    "deliveries": Metric(
        "Deliveries per second of server CPU (and per wall second)",
        "per_cpu_second",
        ("per_second",),
    ),
    "commands": Metric(
        "Commands per wall second (and per second of server CPU)", "per_second", ("per_cpu_second",)
    ),
    "command_cost": Metric(
        "Commands per second of server CPU (and per wall second)", "per_cpu_second", ("per_second",)
    ),
    "jobs": Metric(
        "Jobs per second of server CPU (and per wall second)", "per_cpu_second", ("per_second",)
    ),
    **{
        phase: Metric(
            "Entries per second of server CPU (and per wall second)",
            f"{phase}_per_cpu_second",
            (f"{phase}_per_second",),
        )
        for phase in ("append", "consume")
    },
    **{
        f"{phase}_rate": Metric(
            "Entries per wall second (and per second of server CPU)",
            f"{phase}_per_second",
            (f"{phase}_per_cpu_second",),
        )
        for phase in ("append", "consume")
    },
    **{
        key: Metric("Resident memory of each of 3 nodes, against one Redis", key, (), size, True)
        for key in ("idle_bytes", "filled_bytes", "bytes_per_key", "large_bytes", "flushed_bytes")
    },
    "large_write_us": Metric("CPU time of each node", "large_write_us", (), duration, True),
    "connects": Metric(
        "Subscribers connected per second of server CPU (and per wall second)",
        "connects_per_cpu_second",
        ("connects_per_second",),
    ),
    "memory": Metric("Resident memory per subscriber", "bytes_per_subscriber", (), size, True),
    "median": Metric("Median latency (and p99)", "p50", ("p99",), duration, True),
    "tail": Metric("p99 latency (and p50, p99.9)", "p99", ("p50", "p999"), duration, True),
}

# The figures shown for rows that have limits in place of a metric.
FIGURES: dict[str, Callable[[float], str]] = {
    "missing": "{:,.0f} missing".format,
    "early": "{:,.0f} early".format,
    "worst_delay_ms": "worst delay {:.3g} ms".format,
    "minutes": "{:.3g} minutes".format,
    "deliveries": lambda count: f"{amount(count)} deliveries",
    "churned": "{:,.0f} subscribers joined and left".format,
    "writes": "{:,.0f} writes".format,
    "failed_writes": "{:,.0f} failed".format,
    "connections_reset": "{:,.0f} peer connections reset".format,
    "early_bytes": lambda count: f"{size(count)} in the second quarter",
    "late_bytes": lambda count: f"{size(count)} in the last",
    "cost_growth": "cost per message {:.3g}x".format,
    "memory_growth": "memory {:.3g}x".format,
}


def describe(figures: Sample) -> str:
    return ", ".join(show(figures[key]) for key, show in FIGURES.items() if key in figures)


@dataclass
class Outcome:
    """One system's rounds on one row. A failure in any round voids them all."""

    samples: list[Sample] = field(default_factory=list)
    failure: str | None = None

    def median(self) -> Sample:
        if self.failure is not None or not self.samples:
            return {}
        keys = [key for key in self.samples[0] if all(key in sample for sample in self.samples)]
        return {key: statistics.median(sample[key] for sample in self.samples) for key in keys}


@dataclass
class Result:
    suite: str
    about: str
    metric: str | None
    required: float | None
    limits: dict[str, float]
    seconds: float
    rounds: int
    outcomes: dict[str, Outcome]
    of_previous: float | None = None
    of_relay: float | None = None

    def figures(self, system: str) -> Sample:
        return self.outcomes.get(system, Outcome()).median()

    def ratio(self) -> float | None:
        """How many times better belfry is than the best rival that finished."""
        ratios = [self.ratio_to(system) for system in self.outcomes if system not in NOT_RIVALS]
        return min((ratio for ratio in ratios if ratio is not None), default=None)

    def ratio_to(self, system: str) -> float | None:
        if self.metric is None:
            return None
        metric = METRICS[self.metric]
        own, other = (self.figures(name).get(metric.key) for name in ("belfry", system))
        if not own or not other:
            return None
        return other / own if metric.lower_is_better else own / other

    def limited_by_generator(self) -> list[str]:
        """The systems whose figure is a rate per wall second that the generator may have set."""
        if self.metric is None or METRICS[self.metric].key != "per_second":
            return []
        loads = {system: self.figures(system).get("generator_load", 0) for system in self.outcomes}
        return [system for system, load in loads.items() if load > SATURATED]

    def falls_short(self) -> bool:
        if "belfry" not in self.outcomes:
            return False
        own = self.figures("belfry")
        if not own or any(key not in own or own[key] > most for key, most in self.limits.items()):
            return True
        floors = [
            (self.ratio(), self.required),
            (self.ratio_to("previous"), self.of_previous),
            (self.ratio_to("relay"), self.of_relay),
        ]
        return any(ratio is not None and ratio < (least or 0) for ratio, least in floors)

    def cell(self, system: str) -> str:
        if system not in self.outcomes:
            return ""
        figures = self.figures(system)
        if not figures:
            return "failed"
        if self.metric is None:
            return describe(figures)
        metric = METRICS[self.metric]
        beside = ", ".join(metric.show(figures[key]) for key in metric.beside)
        return metric.show(figures[metric.key]) + (f" ({beside})" if beside else "")

    def target(self) -> str:
        if self.limits:
            return f"at most {describe(self.limits)}"
        return "" if self.required is None else f"{self.required:.3g}x"

    def failures(self) -> dict[str, str]:
        return {name: why for name, outcome in self.outcomes.items() if (why := outcome.failure)}


@dataclass
class Results:
    hardware: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    rows: dict[str, Result] = field(default_factory=dict)

    @staticmethod
    def load(path: Path) -> "Results":
        stored = json.loads(path.read_text())
        for name, row in stored["rows"].items():
            row["outcomes"] = {system: Outcome(**each) for system, each in row["outcomes"].items()}
            stored["rows"][name] = Result(**row)
        return Results(**stored)

    def save(self, path: Path) -> None:
        draft = path.with_name(path.name + ".new")
        draft.write_text(json.dumps(asdict(self), indent=1) + "\n")
        draft.replace(path)

    def merge(self, newer: "Results") -> None:
        """Rows are replaced whole, since figures from different runs do not compare."""
        self.hardware = newer.hardware
        self.versions |= newer.versions
        self.rows |= newer.rows
