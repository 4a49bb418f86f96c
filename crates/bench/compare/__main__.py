"""Runs belfry, Redis, Valkey and NATS side by side. See docs/performance.md."""

import argparse
import os
import resource
import signal
import sys
import time
from contextlib import closing
from fnmatch import fnmatch
from pathlib import Path

from machine import BUILDS, HOW_TO_INSTALL, SERVERS, TOOLS, Machine, hardware
from report import write_page
from results import Result, Results
from rows import Row
from runner import Runner
from suites import DEFAULT_SUITES, SUITES, rows_by_suite

ROOT = Path(__file__).resolve().parents[3]


def parser() -> argparse.ArgumentParser:
    def words(text: str) -> list[str]:
        return text.split(",")

    def positive(text: str) -> float:
        if float(text) < 0.001:
            raise ValueError
        return float(text)

    results = ROOT / "target/bench.json"
    top = argparse.ArgumentParser(prog="python3 crates/bench/compare", description=__doc__)
    commands = top.add_subparsers(required=True)

    run = commands.add_parser(
        "run",
        help="measure, and exit with 1 if belfry misses a target",
        epilog=f"To install the programs:\n{HOW_TO_INSTALL}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    run.set_defaults(command=measure)
    add = run.add_argument
    suites = f"{', '.join(SUITES)} (default: {' '.join(DEFAULT_SUITES)})"
    add("suites", nargs="*", metavar="SUITE", help=suites)
    add("--rows", type=words, default=["*"], help="names or globs, such as pipe,cluster-*")
    add("--systems", type=words, default=[*SERVERS], help="such as belfry,redis")
    add("--seconds", type=positive, help="of one measurement (default: the suite's)")
    add("--rounds", type=int, choices=range(1, 100), default=3, metavar="N", help="(default: 3)")
    add("--seed", type=int, default=1, help="for the random shapes and mixes (default: 1)")
    add("--list", action="store_true", help="name the chosen rows, and run nothing")
    add("--out", type=Path, default=results, help="merge the results into this JSON file")
    add("--scratch", type=Path, default=ROOT / "target", help="a folder on disk, for server data")
    add("--belfry", default=str(ROOT / "target/release/belfry"), metavar="PATH")
    add("--previous", metavar="PATH", help="an earlier belfry, to show whether rows have fallen")
    add("--generator", metavar="PATH", help="the belfry that makes the load (default: --belfry)")
    for program in *SERVERS.values(), *TOOLS:
        if program not in (*BUILDS, "generator"):
            add(f"--{program}", dest=program, default=program, metavar="PATH")

    report = commands.add_parser("report", help="write results into the performance page")
    report.set_defaults(command=publish)
    add = report.add_argument
    add("files", nargs="*", type=Path, default=[results], help="later files win, row by row")
    add("--page", type=Path, default=ROOT / "docs/performance.md")
    return top


def choose_rows(args: argparse.Namespace) -> list[tuple[str, Row]]:
    known = rows_by_suite(args.seed)
    chosen = args.suites or DEFAULT_SUITES
    if unknown := set(chosen) - set(known):
        sys.exit(f"no suite {unknown.pop()!r}: choose from {', '.join(known)}")
    rows = [(suite, row) for suite in known if suite in chosen for row in known[suite]]
    for glob in args.rows:
        if not any(fnmatch(row.name, glob) for _, row in rows):
            sys.exit(f"no row matches {glob!r}: see --list")
    return [each for each in rows if any(fnmatch(each[1].name, glob) for glob in args.rows)]


def choose_systems(args: argparse.Namespace, rows: list[tuple[str, Row]]) -> list[str]:
    asked = {system.lower() for system in args.systems}
    if unknown := asked - {system.lower() for system in SERVERS}:
        sys.exit(f"no system {unknown.pop()!r}: choose from {', '.join(SERVERS)}")
    needed = {"belfry", "relay"}.union(*(row.rivals for _, row in rows))
    needed |= {"previous"} if args.previous else set()
    return [system for system in SERVERS if system.lower() in asked and system in needed]


def take_machine(args: argparse.Namespace) -> Machine:
    """Moves this process, and so every client that it starts, to the load's core."""
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        sys.exit("this needs two cores: one for the servers and one for the load")
    os.sched_setaffinity(0, cores[-1:])
    _, descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, descriptors))
    args.scratch.mkdir(parents=True, exist_ok=True)
    paths = {program: vars(args)[program] for program in (*SERVERS.values(), *TOOLS)}
    paths["generator"] = args.generator or args.belfry
    return Machine(paths, cores[0], cores[-1], args.scratch.resolve())


def measure(args: argparse.Namespace) -> int:
    rows = choose_rows(args)
    if args.list:
        for suite, row in rows:
            print(f"{suite:10}{row.name:30}{row.about}")
        return 0
    machine, systems = take_machine(args), choose_systems(args, rows)
    args.out.parent.mkdir(parents=True, exist_ok=True)
    results = Results.load(args.out) if args.out.exists() else Results()
    results.merge(Results(hardware(), {system: machine.version(system) for system in systems}))

    start, short = time.monotonic(), []
    with closing(Runner(machine, systems, args.seconds, args.rounds)) as runner:
        for name, result in runner.run(rows):
            print(f"{time.monotonic() - start:3.0f} s  {summary(name, result)}", flush=True)
            short += [name] * result.falls_short()
            results.rows[name] = result
            results.save(args.out)
    print(f"\n{len(rows)} rows in {time.monotonic() - start:.0f} s, saved in {args.out}")
    if short:
        print(f"Short of the target: {', '.join(short)}")
    return 1 if short else 0


def summary(name: str, result: Result) -> str:
    ratio = result.ratio()
    line = f"{name:30}{f'{ratio:.2f}x' if ratio else '':>8} {'SHORT' * result.falls_short():5}"
    line += f" {f'[{result.target()}]' if result.target() else '':6} "
    line += " | ".join(f"{system} {result.cell(system)}" for system in result.outcomes)
    for system in "previous", "relay":
        if share := result.ratio_to(system):
            line += f" | {share:.2f}x {system}"
    notes = dict.fromkeys(result.limited_by_generator(), "the generator's core was nearly full")
    return "\n".join(
        [line, *(f"    {who}: {why}" for who, why in (notes | result.failures()).items())]
    )


def publish(args: argparse.Namespace) -> int:
    results = Results()
    for path in args.files:
        results.merge(Results.load(path))
    order = [row.name for rows in rows_by_suite(seed=1).values() for row in rows]
    results.rows = {
        name: results.rows[name] for name in order if name in results.rows
    } | results.rows
    write_page(results, args.page)
    return 0


if __name__ == "__main__":
    # Leaves through the clean-up that stops the servers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    arguments = parser().parse_args()
    try:
        sys.exit(arguments.command(arguments))
    except KeyboardInterrupt:
        sys.exit(130)
    except OSError as error:
        sys.exit(str(error))
