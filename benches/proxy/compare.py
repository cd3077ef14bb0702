#!/usr/bin/env python3
"""Compares the release guard with nginx and HAProxy. Needs two cores and: apt-get install wrk nginx-light haproxy"""

import argparse
import os
import resource
import subprocess
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from statistics import median, quantiles

import measures
import servers
from servers import PROXIES, Server


def row(name: str, cells: Iterable[object]) -> None:
    print("|", " | ".join([name, *map(str, cells)]), "|", flush=True)


def table(name: str, *columns: str) -> None:
    print()
    row(name, columns)
    row("---", ["---"] * len(columns))


def cpu(rounds: int, seconds: int) -> None:
    table("CPU time for each request", *PROXIES, "Guard to the cheaper peer (range of the rounds)")
    works: dict[str, Callable[[Server], float]] = {
        "A message, and a message in reply": partial(measures.cpu_microseconds, seconds=seconds),
        "A message, and a new task in reply": partial(measures.cpu_microseconds, seconds=seconds, path="/task"),
        "A refused request": partial(measures.cpu_microseconds, seconds=seconds, token="none"),
    }
    with servers.fast_agent() as agent:
        for name, work in works.items():
            costs = []
            for _ in range(rounds):
                with ExitStack() as stack:
                    costs.append([work(stack.enter_context(start(agent))) for start in PROXIES.values()])
            ratios = [own / min(peers) for own, *peers in costs]
            medians = [f"{median(column):.1f} µs" for column in zip(*costs, strict=True)]
            row(name, [*medians, f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"])


def delay(rounds: int, seconds: int) -> None:
    table("Added delay: median, 99th percentile", *PROXIES)
    for name, start_agent, measure in [
        ("A call, at 1,000 a second", servers.fast_agent, partial(measures.latencies_microseconds, seconds=seconds)),
        ("A stream's event", servers.stream_agent, partial(measures.event_delays_microseconds, events=seconds * 300)),
    ]:
        with ExitStack() as stack:
            agent = stack.enter_context(start_agent())
            ways = [agent, *(stack.enter_context(start(agent)) for start in PROXIES.values())]
            samples: list[list[float]] = [[] for _ in ways]
            for _ in range(rounds):
                for way, taken in zip(ways, samples, strict=True):
                    taken += measure(way)
        direct, *proxied = (quantiles(taken, n=100) for taken in samples)
        row(name, [f"{cuts[49] - direct[49]:.0f} µs, {cuts[98] - direct[98]:.0f} µs" for cuts in proxied])


def memory(_rounds: int, _seconds: int) -> None:
    table("Resident memory", *PROXIES)
    idle, per_stream = [], []
    for start in PROXIES.values():
        with servers.stream_agent() as agent, start(agent) as proxy:
            time.sleep(1)
            idle.append(f"{proxy.resident_kib() / 1024:.1f} MiB")
            per_stream.append(f"{measures.stream_cost(proxy, 5000)[0]:.1f} KiB")
    row("Idle", idle)
    row("Each of 5,000 idle streams", per_stream)


def growth(rounds: int, seconds: int) -> None:
    table("The guard at ten times the size", "Small", "Large", "Ratio")

    def compare(name: str, unit: str, small: int, cost: Callable[[int], float]) -> None:
        pairs = [(cost(small), cost(small * 10)) for _ in range(rounds)]
        low, high = (median(column) for column in zip(*pairs, strict=True))
        row(f"{name}, {small:,} and {small * 10:,}", [f"{low:.1f} {unit}", f"{high:.1f} {unit}", f"{high / low:.2f}"])

    def by_body(size: int) -> float:
        with servers.fast_agent() as agent, servers.guard(agent) as guard:
            return measures.cpu_microseconds(guard, seconds, f"/{size}", size) / size * 1000

    def by_peers(peers: int) -> float:
        with servers.fast_agent() as agent, servers.guard(agent, peers) as guard:
            return measures.cpu_microseconds(guard, seconds, peers=peers)

    def by_tasks(tasks: int) -> float:
        with servers.fast_agent() as agent, servers.guard(agent) as guard:
            while tasks > 0:
                tasks -= measures.load(guard, 1, "/task")
            return measures.cpu_microseconds(guard, seconds, "/task")

    def by_streams(part: int, streams: int) -> float:
        with servers.stream_agent() as agent, servers.guard(agent) as guard:
            return measures.stream_cost(guard, streams)[part]

    compare("CPU by bytes in call and reply", "µs/kB", 10_000, by_body)
    compare("CPU by peers that take turns", "µs", 100, by_peers)
    compare("CPU for a new task, by stored tasks", "µs", 100_000, by_tasks)
    compare("Memory by streams", "KiB", 500, partial(by_streams, 0))
    compare("CPU to open a stream, by streams", "µs", 500, partial(by_streams, 1))


def prepare() -> None:
    if "A2A_GUARD_BIN" not in os.environ:
        subprocess.run(["cargo", "build", "--locked", "--release"], cwd=servers.HERE, check=True)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    os.sched_setaffinity(0, {servers.LOAD_CORE})


def main() -> None:
    parts = {part.__name__: part for part in (cpu, delay, memory, growth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append", help="run this part alone; may be repeated")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=3, help="the length of each run")
    arguments = parser.parse_args()
    prepare()
    for name in arguments.only or parts:
        parts[name](arguments.rounds, arguments.seconds)


if __name__ == "__main__":
    main()
