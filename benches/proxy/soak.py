#!/usr/bin/env python3
"""Mixed traffic for ten minutes. Fails unless memory stays flat and the counts add up to what was sent.

A hand-over starts the metrics and the memory afresh. So the hand-overs come in the first third of the time, the last
process's metrics and memory are judged over the rest, and the audit log over all of it.
"""

import argparse
import itertools
import json
import os
import re
import select
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import servers
import soak_callers
from compare import prepare
from servers import Server
from soak_callers import Sent
from stream_agent import NOTIFICATIONS

HTTP_CALLERS = 6
ALLOWED_GROWTH = 1.1
RELOAD_SECONDS = 30
HAND_OVERS = 4


def load(guard: Server, webhook: Server, seconds: int, each_second: Callable[[int], None]) -> Sent:
    until, url = time.monotonic() + seconds, f"http://127.0.0.1:{webhook.port}/webhook"
    with ThreadPoolExecutor(HTTP_CALLERS + 1) as pool:
        callers = [pool.submit(soak_callers.over_http, guard, url, until) for _ in range(HTTP_CALLERS)]
        callers.append(pool.submit(soak_callers.over_grpc, guard, until))
        for second in itertools.takewhile(lambda _: time.monotonic() < until, range(seconds)):
            each_second(second)
            if second % RELOAD_SECONDS == 10:
                os.kill(guard.pid, signal.SIGHUP)
            time.sleep(1)
        sent = sum((caller.result() for caller in callers), Sent())
    # The last deliveries and records are still on their way.
    time.sleep(3)
    return sent


def hand_over(guard: Server) -> None:
    os.kill(guard.pid, signal.SIGUSR2)
    with open(os.pidfd_open(guard.pid)) as old:
        if not select.select([old], [], [], 60)[0]:
            sys.exit("the old process did not end")
    listeners = subprocess.check_output(["ss", "-Hltp", f"sport = {guard.port}"], text=True)
    [guard.pid] = set(map(int, re.findall(r"pid=(\d+)", listeners)))


def in_metrics(guard: Server) -> Counter[str | None]:
    reasons = {due for *_, due in soak_callers.MIX if due}
    counts = Counter[str | None]()
    for reason in reasons:
        counts[reason] = int(guard.metric(f'a2a_guard_refusals_total{{reason="{reason}"}}'))
    counts[None] = int(guard.metric("a2a_guard_requests_total") - guard.metric("a2a_guard_refusals_total"))
    return counts


def in_audit_log(guard: Server) -> tuple[Counter[str | None], int]:
    """The calls by their refusal, and the notifications that were delivered."""
    counts, delivered = Counter[str | None](), 0
    for file in guard.directory.glob("state/audit*.jsonl"):
        for record in map(json.loads, file.read_text().splitlines()):
            if record["verdict"] == "delivered":
                delivered += record["count"]
            else:
                counts[record["reason"]] += record["count"]
    return counts, delivered


def soak(guard: Server, webhook: Server, seconds: int) -> dict[str, bool]:
    interval, samples = seconds // 3 // HAND_OVERS, list[float]()

    def hand_over_if_due(second: int) -> None:
        if second % interval == interval // 3:
            hand_over(guard)

    first = load(guard, webhook, interval * HAND_OVERS, hand_over_if_due)
    before = in_metrics(guard)
    rest = load(guard, webhook, seconds - interval * HAND_OVERS, lambda _: samples.append(guard.resident_kib() / 1024))
    sent, (recorded, delivered) = first + rest, in_audit_log(guard)

    tenths = [median(samples[len(samples) * part // 10 : len(samples) * (part + 1) // 10]) for part in range(10)]
    print(f"{sent.by_refusal.total():,} requests and {delivered:,} notifications.")
    print("The last process's resident MiB in each tenth of its time:", *(f"{size:.1f}" for size in tenths))
    gauges = [guard.metric(f"a2a_guard_{name}") for name in ("open_connections", "open_streams", "buffered_bytes")]
    verify = [servers.BINARY, "audit", "verify", "--config", str(guard.directory / "conf")]
    return {
        "memory is flat from the fourth tenth on": tenths[-1] <= tenths[3] * ALLOWED_GROWTH,
        "the counters hold what was sent": in_metrics(guard) - before == rest.by_refusal,
        "the audit log holds what was sent": recorded == sent.by_refusal,
        "each notification is delivered once": delivered == sent.with_webhook * NOTIFICATIONS,
        "the gauges are back at 0": not any(gauges),
        "the audit chain verifies": subprocess.run(verify, check=False).returncode == 0,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600)
    seconds = parser.parse_args().seconds
    prepare()
    with servers.stream_agent() as agent, servers.grpc_agent() as grpc, servers.stream_agent() as webhook:
        more = f"""agent.grpc_upstream = "http://127.0.0.1:{grpc.port}"
            webhooks = {{ relay = true, origins = ["http://127.0.0.1:{webhook.port}"] }}
            audit.files = 100"""
        # With only one peer, every task would be its own.
        with servers.guard(agent, more_peers=1, more=more) as guard:
            try:
                checks = soak(guard, webhook, seconds)
            finally:
                os.kill(guard.pid, signal.SIGKILL)
    for check, holds in checks.items():
        print("ok  " if holds else "FAIL", check)
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
