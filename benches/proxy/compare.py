#!/usr/bin/env python3
"""Compares the release guard with nginx, HAProxy and Caddy.

Needs two cores and: apt-get install wrk nghttp2-client nginx-light haproxy caddy
"""

import argparse
import itertools
import os
import resource
import subprocess
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from statistics import median, quantiles

import measures
import servers
from bodies import call, photo_call
from measures import Load, calls
from servers import PROXIES, Server


def row(name: str, cells: Iterable[object]) -> None:
    print("|", " | ".join([name, *map(str, cells)]), "|", flush=True)


def table(name: str, *columns: str) -> None:
    print()
    row(name, columns)
    row("---", ["---"] * len(columns))


# The agent, the load, and the bar for the ratio.
WORKS: dict[str, tuple[Callable[[], AbstractContextManager[Server]], Load, float]] = {
    "A small message and its reply": (servers.fast_agent, calls(), 1.3),
    "The same, each reply a new task": (servers.fast_agent, calls("/task"), 2.0),
    "A refusal": (servers.fast_agent, calls(token="none"), 1.0),
    "An event with one word": (servers.stream_agent, measures.events, 1.3),
    "A 1 MB photo, there and back": (servers.stream_agent, calls("/photo", photo_call(), connections=8), 2.0),
    "A small gRPC call": (servers.grpc_agent, measures.grpc_calls, 1.5),
}


def cpu(rounds: int, seconds: int) -> None:
    table("CPU time", *PROXIES, "Guard to the cheaper of nginx and HAProxy (range)", "Bar")
    for name, (start_agent, load, bar) in WORKS.items():
        costs: list[list[float]] = [[] for _ in range(rounds)]
        with start_agent() as agent:
            for of_round, start in itertools.product(costs, PROXIES.values()):
                with start(agent) as proxy:
                    of_round.append(measures.cpu_microseconds(proxy, seconds, load))
        ratios = [own / min(nginx, haproxy) for own, nginx, haproxy, _ in costs]
        medians = [f"{median(column):.1f} µs" for column in zip(*costs, strict=True)]
        row(name, [*medians, f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})", bar])


def delay(rounds: int, seconds: int) -> None:
    table("Added delay: median, 99th percentile", *PROXIES)
    for name, start_agent, measure in [
        ("A call, at 1,000 a second", servers.fast_agent, partial(measures.latencies_microseconds, seconds=seconds)),
        (
            "An event of an honest stream",
            servers.stream_agent,
            partial(measures.event_delays_microseconds, seconds=seconds),
        ),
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
            return measures.cpu_microseconds(guard, seconds, calls(f"/{size}", call(size))) / size * 1000

    def by_peers(peers: int) -> float:
        with servers.fast_agent() as agent, servers.guard(agent, peers) as guard:
            return measures.cpu_microseconds(guard, seconds, calls(peers=peers))

    def by_tasks(tasks: int) -> float:
        with servers.fast_agent() as agent, servers.guard(agent) as guard:
            while tasks > 0:
                tasks -= calls("/task")(guard, 1)
            return measures.cpu_microseconds(guard, seconds, calls("/task"))

    def by_streams(part: int, streams: int) -> float:
        with servers.stream_agent() as agent, servers.guard(agent) as guard:
            return measures.stream_cost(guard, streams)[part]

    compare("CPU by bytes in call and reply", "µs/kB", 10_000, by_body)
    compare("CPU by peers that take turns", "µs", 100, by_peers)
    compare("CPU for a new task, by stored tasks", "µs", 100_000, by_tasks)
    compare("Memory by streams", "KiB", 500, partial(by_streams, 0))
    compare("CPU to open a stream, by streams", "µs", 500, partial(by_streams, 1))


def workers(rounds: int, seconds: int) -> None:
    """The guard may use every core here, so it shares one with the load and the agent."""
    counts = [1 << power for power in range((os.cpu_count() or 1).bit_length())]
    table("Calls a second, by workers", *map(str, counts))

    def rate(count: int, load: Load) -> float:
        cores = f"0-{counts[-1] - 1}"
        with servers.fast_agent() as agent, servers.guard(agent, more=f"workers = {count}", cores=cores) as guard:
            return load(guard, seconds) / seconds

    for name, load in [("A small message", calls()), ("A message of 8 kB", calls(body=call(8000)))]:
        rates = [[rate(count, load) for count in counts] for _ in range(rounds)]
        row(name, [f"{median(column):,.0f}" for column in zip(*rates, strict=True)])


def prepare() -> None:
    if "A2A_GUARD_BIN" not in os.environ:
        subprocess.run(["cargo", "build", "--locked", "--release"], cwd=servers.HERE, check=True)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    os.sched_setaffinity(0, {servers.LOAD_CORE})


def main() -> None:
    parts = {part.__name__: part for part in (cpu, delay, memory, growth, workers)}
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
