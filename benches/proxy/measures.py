"""The loads, and what is measured under each."""

import re
import selectors
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack

from bodies import call, grpc_message
from servers import GRPC_PATH, HERE, TOKEN, Server

CONNECTIONS = 32
# Runs for about so many seconds, and gives the number of requests or events.
Load = Callable[[Server, int], int]


def calls(
    path: str = "/", body: str = call(), token: str = TOKEN, peers: int = 0, connections: int = CONNECTIONS
) -> Load:
    """wrk sends them. With the token "none" all must be refused, else none."""

    def load(proxy: Server, seconds: int) -> int:
        file = proxy.directory / "body"
        file.write_text(body)
        options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=30s", f"-s{HERE / 'load.lua'}"]
        command = ["wrk", *options, f"http://127.0.0.1:{proxy.port}{path}", "--", str(file), token, str(peers)]
        requests, refused, broken = map(int, subprocess.check_output(command, text=True).splitlines()[-1].split())
        if broken or not requests or refused != (requests if token == "none" else 0):
            sys.exit(f"{path}: of {requests} requests, {refused} were refused and {broken} broke off")
        if token != "none":
            check_served(proxy)
        return requests

    return load


def check_served(proxy: Server) -> None:
    """JSON-RPC and gRPC can fail with a 200."""
    if proxy.metrics_port and proxy.metric("a2a_guard_refusals_total") + proxy.metric(
        "a2a_guard_upstream_errors_total"
    ):
        sys.exit("the guard did not serve some calls")


def h2load(proxy: Server, *options: str) -> str:
    """Sends small gRPC calls, and gives the report."""
    file = proxy.directory / "body"
    file.write_bytes(grpc_message(1))
    headers = [f"-Hauthorization: Bearer {TOKEN}", "-Hcontent-type: application/grpc", "-Hte: trailers"]
    url = f"http://127.0.0.1:{proxy.port}{GRPC_PATH}"
    return subprocess.check_output(["h2load", *options, f"-d{file}", *headers, url], text=True)


def grpc_calls(proxy: Server, seconds: int) -> int:
    report = h2load(proxy, "-c4", f"-m{CONNECTIONS // 4}", f"-D{seconds}")
    [(served, failed)] = re.findall(r"(\d+) succeeded, (\d+) failed", report)
    [reply_bytes] = re.findall(r"\((\d+)\) data", report)
    if int(failed) or not 0 < int(served) * len(grpc_message(2)) <= int(reply_bytes):
        sys.exit(f"not every call got its reply:\n{report}")
    check_served(proxy)
    return int(served)


def events(proxy: Server, seconds: int) -> int:
    """Streams that each send a word every 10 ms."""
    each = seconds * 100
    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        for _ in range(CONNECTIONS):
            connection = stack.enter_context(connect(proxy))
            connection.sendall(request(f"/{each}/10", call(method="SendStreamingMessage")))
            selector.register(connection, selectors.EVENT_READ, (connection, bytearray()))
        while selector.get_map():
            for key, _ in selector.select():
                connection, received = key.data
                received += connection.recv(65536) or sys.exit("a stream broke off")
                if received.endswith(b"\r\n0\r\n\r\n"):
                    selector.unregister(connection)
                    if received.count(b"artifactUpdate") != each:
                        sys.exit(f"a stream lacks events: {received[-300:]!r}")
    return each * CONNECTIONS


def cpu_microseconds(proxy: Server, seconds: int, load: Load) -> float:
    """The proxy's CPU time for each request or event, what its other threads do afterwards included."""
    load(proxy, 1)
    time.sleep(0.3)
    before = proxy.cpu_seconds()
    count = load(proxy, seconds)
    time.sleep(0.3)
    return (proxy.cpu_seconds() - before) / count * 1e6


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


def event_delays_microseconds(server: Server, seconds: int) -> list[float]:
    """From the agent's write to the caller's read, with an event every 20 ms, as from a model."""
    delays: list[float] = []
    with connect(server) as connection:
        connection.sendall(request(f"/timed/{seconds * 50}/20", call(method="SendStreamingMessage")))
        while len(delays) < seconds * 50:
            received, now = read_until(connection, b"\n\n"), time.monotonic_ns()
            delays += [(now - int(sent)) / 1e3 for sent in re.findall(rb'"id": (\d+)', received)]
    return delays


def stream_cost(proxy: Server, streams: int) -> tuple[float, float]:
    """Resident KiB for each stream that has had an event and is idle, and the CPU microseconds to open it."""
    opening = request("/hold/1/0", call(method="SendStreamingMessage"))
    with ExitStack() as stack:

        def open_streams(count: int) -> None:
            for _ in range(count):
                connection = stack.enter_context(connect(proxy))
                connection.sendall(opening)
                read_until(connection, b"artifactUpdate")

        # What the first streams cost once is no part of each stream's cost.
        open_streams(20)
        memory, cpu = proxy.resident_kib(), proxy.cpu_seconds()
        open_streams(streams)
        return (proxy.resident_kib() - memory) / streams, (proxy.cpu_seconds() - cpu) / streams * 1e6
