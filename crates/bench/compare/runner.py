"""Taking the systems through the rows, in turns."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from load import Load, Sample
from machine import Machine
from processes import Failure
from results import Outcome, Result
from rows import RIVALS, Job, Row
from servers import Servers, Setup
from suites import SUITES

# Far more than a fixed rate should ever leave undelivered, so that only the rate sets the pace.
OPEN_WINDOW = 16_384

# A system, and what it is asked to do.
Turn = tuple[str, Job]


@dataclass
class Runner:
    machine: Machine
    systems: list[str]
    seconds: float | None
    rounds: int
    _running: dict[tuple[str, Setup], Servers] = field(default_factory=dict)
    # A rival's job is often the yardstick of several rows, and is measured once.
    _done: dict[Turn, Outcome] = field(default_factory=dict)

    def run(self, rows: list[tuple[str, Row]]) -> Iterator[tuple[str, Result]]:
        """Takes rows, each with its suite, grouped so that servers start as seldom as they can."""
        setups = [row.job.setup for _, row in rows if not row.job.fresh]

        def group(entry: tuple[str, Row]) -> int:
            return len(setups) if entry[1].job.fresh else setups.index(entry[1].job.setup)

        for suite, row in sorted(rows, key=group):
            yield row.name, self._run_row(suite, row)

    def close(self, keep: Collection[tuple[str, Setup]] = ()) -> None:
        for key in [key for key in self._running if key not in keep]:
            self._running.pop(key).close()

    def _run_row(self, suite: str, row: Row) -> Result:
        seconds = self.seconds or row.seconds or SUITES[suite].seconds
        rounds = row.rounds or self.rounds
        job, about = row.job, row.about
        self.close(keep=[(system, job.setup) for system in self.systems if not job.fresh])
        if row.share_of_top_rate is not None:
            assert isinstance(job.measure, Load)
            rate = max(1, round(self._top_rate(job, seconds) * row.share_of_top_rate))
            flags = f"{job.measure.flags} --rate {rate} --window {OPEN_WINDOW}"
            job, about = replace(job, measure=Load(flags)), f"{about}: {rate:,} publishes/s"
        jobs = {"belfry": job} | ({} if row.of_previous is None else {"previous": job})
        jobs |= dict.fromkeys(row.rivals, row.rival_job or job)
        jobs |= {} if row.of_relay is None else {"relay": job}
        turns = [(system, job) for system, job in jobs.items() if system in self.systems]
        smaller = [(system, row.smaller) for system, _ in turns if row.smaller]
        self._take_turns([*turns, *smaller], seconds, rounds)
        outcomes = {system: self._done[system, job] for system, job in turns}
        for system, small in smaller:
            outcomes[system] = growth(self._done[system, small], outcomes[system])
        targets = (row.metric, row.required, row.limits)
        floors = (row.of_previous, row.of_relay)
        return Result(suite, about, *targets, seconds, rounds, outcomes, *floors)

    def _top_rate(self, job: Job, seconds: float) -> float:
        """The best rival's publishes per wall second, or belfry's if no rival takes part."""
        systems = [system for system in self.systems if system in RIVALS] or self.systems
        turns = [(system, job) for system in systems]
        self._take_turns(turns, seconds, rounds=1)
        return max(self._done[turn].median().get("publishes_per_second", 0) for turn in turns)

    def _take_turns(self, turns: list[Turn], seconds: float, rounds: int) -> None:
        for done in range(rounds):
            for turn in turns:
                outcome = self._done.setdefault(turn, Outcome())
                if outcome.failure is not None or len(outcome.samples) > done:
                    continue
                try:
                    outcome.samples.append(self._sample(*turn, seconds))
                except (Failure, OSError) as failure:
                    outcome.failure = str(failure)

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


def growth(small: Outcome, large: Outcome) -> Outcome:
    samples = [
        {
            "cost_growth": before["per_cpu_second"] / after["per_cpu_second"],
            "memory_growth": after["resident_bytes"] / before["resident_bytes"],
        }
        for before, after in zip(small.samples, large.samples, strict=False)
    ]
    return Outcome(samples, small.failure or large.failure)
