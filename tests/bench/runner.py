"""Taking the systems through the rows, in turns."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from load import Load, Sample
from machine import Machine
from processes import Failure
from results import Outcome, Result
from rows import RIVALS, SECONDS, Job, Row
from servers import Servers, Setup

# Far more than a fixed rate should ever leave undelivered, so that only the rate sets the pace.
OPEN_WINDOW = 16_384


@dataclass
class Runner:
    machine: Machine
    systems: list[str]
    seconds: float | None
    rounds: int
    _running: dict[tuple[str, Setup], Servers] = field(default_factory=dict)
    # A rival's job is often the yardstick of several rows, and is measured once.
    _done: dict[tuple[str, Job, Job | None], Outcome] = field(default_factory=dict)

    def run(self, rows: list[tuple[str, Row]]) -> Iterator[tuple[str, Result]]:
        """Takes rows, each with its suite, grouped so that servers start as seldom as they can."""
        setups = [row.job.setup for _, row in rows if not row.job.fresh]

        def group(entry: tuple[str, Row]) -> int:
            return len(setups) if entry[1].job.fresh else setups.index(entry[1].job.setup)

        for suite, row in sorted(rows, key=group):
            yield row.name, self._run_row(suite, row)

    def close(self, keep: Setup | None = None) -> None:
        for key in [key for key in self._running if key[1] != keep]:
            self._running.pop(key).close()

    def _run_row(self, suite: str, row: Row) -> Result:
        self.close(keep=None if row.job.fresh else row.job.setup)
        seconds, rounds = self.seconds or SECONDS[suite], row.rounds or self.rounds
        job, about = row.job, row.about
        if row.share_of_top_rate is not None:
            assert isinstance(job.measure, Load)
            rate = max(1, round(self._top_rate(job, seconds) * row.share_of_top_rate))
            flags = f"{job.measure.flags} --rate {rate} --window {OPEN_WINDOW}"
            job, about = replace(job, measure=Load(flags)), f"{about}: {rate:,} publishes/s"
        jobs = {"belfry": job} | dict.fromkeys(row.rivals, row.rival_job or job)
        jobs = {system: job for system, job in jobs.items() if system in self.systems}
        outcomes = self._take_turns(jobs, seconds, rounds, row.tenth)
        return Result(suite, about, row.metric, row.required, row.limits, seconds, rounds, outcomes)

    def _top_rate(self, job: Job, seconds: float) -> float:
        """The best rival's publishes per wall second, or belfry's if no rival takes part."""
        systems = [system for system in self.systems if system in RIVALS] or self.systems
        outcomes = self._take_turns(dict.fromkeys(systems, job), seconds, rounds=1)
        return max(each.median().get("publishes_per_second", 0) for each in outcomes.values())

    def _take_turns(
        self, jobs: dict[str, Job], seconds: float, rounds: int, tenth: Job | None = None
    ) -> dict[str, Outcome]:
        outcomes = {
            system: self._done.setdefault((system, job, tenth), Outcome())
            for system, job in jobs.items()
        }
        for done in range(rounds):
            for system, outcome in outcomes.items():
                if outcome.failure is not None or len(outcome.samples) > done:
                    continue
                try:
                    sample = self._sample(system, jobs[system], seconds)
                    if tenth is not None:
                        sample |= growth(self._sample(system, tenth, seconds), sample)
                    outcome.samples.append(sample)
                except (Failure, OSError) as failure:
                    outcome.failure = str(failure)
        return outcomes

    def _sample(self, system: str, job: Job, seconds: float) -> Sample:
        key = (system, job.setup)
        servers = None if job.fresh else self._running.pop(key, None)
        servers = servers or Servers(self.machine, system, job.setup)
        with ExitStack() as cleanup:
            cleanup.callback(servers.close)
            try:
                servers.settle()
                sample = job.measure(servers, seconds)
            except (Failure, OSError):
                (self.machine.scratch / f"bench-failure-{system}.log").write_text(servers.log())
                raise
            if not job.fresh:
                servers.settle()
                self._running[key] = servers
                cleanup.pop_all()
        return sample


def growth(small: Sample, large: Sample) -> Sample:
    return {
        "cost_growth": small["per_cpu_second"] / large["per_cpu_second"],
        "memory_growth": large["resident_bytes"] / small["resident_bytes"],
    }
