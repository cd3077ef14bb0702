"""A call's cost to the store, for docs/performance.md: tests/real/run.sh -s measure_store.py

It reads the server's own CPU time, so other work on the machine changes little. Calls come one
at a time, which is the dearest way: each command has its own read and write.
"""

from harness.redis import Redis
from test_fleet import ALICE, SERVED, get, new_task, say, wait_until_ready

CALLS = 2000


def cpu_seconds(redis):
    return redis.figure("used_cpu_user") + redis.figure("used_cpu_sys")


def test_cost_of_a_call(tmp_path, sdk_agent, start_guard):
    with Redis(tmp_path) as redis:
        env = {"A2A_PEER_TOKENS": f"alice:{ALICE}"}
        guard = start_guard(sdk_agent("js").url, env=env, args=["--store", redis.url])
        wait_until_ready(guard)
        task = new_task(guard)
        wrong_token = (429, "auth_throttled")
        while say(guard, "wrong") != wrong_token:
            pass

        for name, call, expected in [
            ("a refused call", lambda: say(guard, "wrong"), wrong_token),
            ("a new task", lambda: say(guard), SERVED),
            ("reading a task", lambda: get(guard, ALICE, task), SERVED),
        ]:
            cpu, memory = cpu_seconds(redis), redis.figure("used_memory")
            assert {call() for _ in range(CALLS)} == {expected}
            microseconds = (cpu_seconds(redis) - cpu) / CALLS * 1e6
            size = (redis.figure("used_memory") - memory) / CALLS
            print(f"\n{name}: {microseconds:.0f} µs of CPU, {size:.0f} bytes")
