"""The loads, and what is measured under each."""

import re
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

from servers import HERE, TOKEN, Server, call

CONNECTIONS = 32


def load(proxy: Server, seconds: int, path: str = "/", size: int = 350, token: str = TOKEN, peers: int = 0) -> int:
    """Runs wrk, and gives the number of requests. With the token "none" all must be refused, else none."""
    body = proxy.directory / "body"
    body.write_text(call(size))
    options = ["-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", "--timeout=30s", f"-s{HERE / 'load.lua'}"]
    command = ["wrk", *options, f"http://127.0.0.1:{proxy.port}{path}", "--", str(body), token, str(peers)]
    requests, refused, broken = map(int, subprocess.check_output(command, text=True).splitlines()[-1].split())
    if broken or not requests or refused != (requests if token == "none" else 0):
        sys.exit(f"{path}: of {requests} requests, {refused} were refused and {broken} broke off")
    # wrk counts only error statuses, and JSON-RPC can refuse with a 200.
    if proxy.metrics_port and token != "none" and proxy.metric("a2a_guard_refusals_total"):
        sys.exit(f"{path}: the guard refused some calls")
    return requests


def cpu_microseconds(
    proxy: Server, seconds: int, path: str = "/", size: int = 350, token: str = TOKEN, peers: int = 0
) -> float:
    """The proxy's CPU time for each request, what its other threads do afterwards included."""
    load(proxy, 1, path, size, token, peers)
    time.sleep(0.3)
    before = proxy.cpu_seconds()
    requests = load(proxy, seconds, path, size, token, peers)
    time.sleep(0.3)
    return (proxy.cpu_seconds() - before) / requests * 1e6


def request(path: str, body: str, headers: str = f"Authorization: Bearer {TOKEN}\r\n") -> bytes:
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n{headers}"
    return f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode()


def connect(server: Server) -> socket.socket:
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=60)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def read_until(connection: socket.socket, end: bytes) -> bytes:
    received = b""
    while end not in received:
        received += connection.recv(65536) or sys.exit(f"the connection closed after {received[-300:]!r}")
    return received


def latencies_microseconds(server: Server, seconds: int) -> list[float]:
    """One call each millisecond, on one connection."""
    call_bytes, latencies = request("/", call()), []
    with connect(server) as connection:
        start = time.perf_counter()
        for number in range(seconds * 1000):
            time.sleep(max(0, start + number / 1000 - time.perf_counter()))
            sent = time.perf_counter()
            connection.sendall(call_bytes)
            read_until(connection, b"}]}}}")
            latencies.append((time.perf_counter() - sent) * 1e6)
    return latencies


def event_delays_microseconds(server: Server, events: int) -> list[float]:
    """From the agent's write to the caller's read, with events 2 ms apart."""
    delays: list[float] = []
    with connect(server) as connection:
        connection.sendall(request(f"/{events}/2", call(method="SendStreamingMessage")))
        while len(delays) < events:
            received, now = read_until(connection, b"\n\n"), time.monotonic_ns()
            delays += [(now - int(sent)) / 1e3 for sent in re.findall(rb"Sent at (\d+)", received)]
    return delays


def stream_cost(proxy: Server, streams: int) -> tuple[float, float]:
    """Resident KiB for each stream that has had an event and is idle, and the CPU microseconds to open it."""
    opening = request("/hold/1/0", call(method="SendStreamingMessage"))
    with ExitStack() as stack:

        def open_streams(count: int) -> None:
            for _ in range(count):
                connection = stack.enter_context(connect(proxy))
                connection.sendall(opening)
                read_until(connection, b"Sent at")

        # What the first streams cost once is no part of each stream's cost.
        open_streams(20)
        memory, cpu = proxy.resident_kib(), proxy.cpu_seconds()
        open_streams(streams)
        return (proxy.resident_kib() - memory) / streams, (proxy.cpu_seconds() - cpu) / streams * 1e6
