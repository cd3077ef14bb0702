"""The agents and the three proxies, each a process on loopback."""

import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
TOKEN = secrets.token_hex(20)
# The proxy has one core to itself. The load and the agent share another.
LOAD_CORE, PROXY_CORE = 0, 1
PROSE = "Please summarise the quarterly report, list the open questions, and say which team owns each of them. "


def sized(document: Callable[[str], object], size: int) -> str:
    """The document as JSON, with as much prose in it as makes `size` bytes."""
    room = size - len(json.dumps(document(""), separators=(",", ":")))
    return json.dumps(document((PROSE * (room // len(PROSE) + 1))[:room]), separators=(",", ":"))


def message(role: str, text: str) -> dict[str, object]:
    return {"messageId": "8f14e45f-ceea-467f-a0e6-1c3b9d2a7c55", "role": role, "parts": [{"text": text}]}


def call(size: int = 350, method: str = "SendMessage") -> str:
    return sized(
        lambda text: {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"message": message("ROLE_USER", text)}},
        size,
    )


def message_reply(size: int = 350) -> str:
    return sized(lambda text: {"jsonrpc": "2.0", "id": 1, "result": {"message": message("ROLE_AGENT", text)}}, size)


def task_reply() -> str:
    """nginx puts 32 new hex digits in the place of each $request_id."""
    placeholder = "#" * 32

    def task(text: str) -> dict[str, object]:
        return {
            "id": f"t{placeholder}",
            "contextId": f"c{placeholder}",
            "status": {"state": "TASK_STATE_COMPLETED"},
            "artifacts": [{"artifactId": "a1", "parts": [{"text": text}]}],
        }

    reply = sized(lambda text: {"jsonrpc": "2.0", "id": 1, "result": {"task": task(text)}}, 350)
    return reply.replace(placeholder, "$request_id")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@dataclass
class Server:
    pid: int
    port: int
    directory: Path
    metrics_port: int = 0

    def cpu_seconds(self) -> float:
        """User and system time of all threads, those that have ended included."""
        # This is how Linux numbers a process's CPU clock.
        return time.clock_gettime(~self.pid << 3 | 2)

    def resident_kib(self, field: str = "VmRSS") -> int:
        """With "VmHWM", the most that it has been."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.split(f"{field}:")[1].split()[0])

    def metric(self, start: str) -> float:
        """The sum of the guard's series whose lines begin with `start`."""
        with urllib.request.urlopen(f"http://127.0.0.1:{self.metrics_port}/metrics") as page:
            lines = page.read().decode().splitlines()
        return sum(float(line.rsplit(" ", 1)[1]) for line in lines if line.startswith(start))


@contextmanager
def started(command: list[str], port: int, core: int, files: dict[str, str]) -> Iterator[Server]:
    """Runs `command` in a directory of its own, which holds `files`."""
    with tempfile.TemporaryDirectory() as name, open(f"{name}/output", "w") as output:
        for file, text in files.items():
            Path(name, file).write_text(text)
        variables = {"PATH": f"{os.environ['PATH']}:/usr/sbin"}
        pinned = ["taskset", "-c", str(core), *command]
        with subprocess.Popen(pinned, cwd=name, env=variables, stdout=output, stderr=output) as process:
            try:
                while not accepts(port):
                    if process.poll() is not None:
                        sys.exit(f"{command[0]} did not start:\n{Path(output.name).read_text()}")
                    time.sleep(0.02)
                yield Server(process.pid, port, Path(name))
            finally:
                process.kill()


def accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def nginx_with(http: str, port: int, core: int, files: dict[str, str]) -> AbstractContextManager[Server]:
    paths = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    settings = f"""daemon off; master_process off; pid pid; events {{ worker_connections 16384; }}
        http {{ {paths} keepalive_requests 1000000000; {http} }}"""
    return started(["nginx", "-p", ".", "-e", "stderr", "-c", "conf"], port, core, {"conf": settings, **files})


def fast_agent() -> AbstractContextManager[Server]:
    """Answers / with a message, /task with a new task, and /SIZE with a message of that size."""
    port = free_port()
    http = f"""access_log off; client_max_body_size 0; default_type application/json;
        server {{ listen 127.0.0.1:{port}; root .;
        location = / {{ return 200 '{message_reply()}'; }}
        location = /task {{ return 200 '{task_reply()}'; }}
        error_page 405 =200 $uri; }}"""
    return nginx_with(http, port, LOAD_CORE, {str(size): message_reply(size) for size in (10_000, 100_000)})


def stream_agent() -> AbstractContextManager[Server]:
    port = free_port()
    return started([sys.executable, str(HERE / "stream_agent.py"), str(port)], port, LOAD_CORE, {})


def nginx(agent: Server) -> AbstractContextManager[Server]:
    port = free_port()
    http = f"""access_log access.log; map_hash_bucket_size 128;
        map $http_authorization $peer {{ default ""; "Bearer {TOKEN}" alice; }}
        limit_req_zone $peer zone=calls:1m rate=1000000r/s;
        upstream agent {{ server 127.0.0.1:{agent.port}; keepalive 64; keepalive_requests 1000000000; }}
        server {{ listen 127.0.0.1:{port}; location / {{
            if ($peer = "") {{ return 401; }}
            limit_req zone=calls burst=1000000 nodelay;
            proxy_pass http://agent; proxy_http_version 1.1; proxy_set_header Connection "";
            proxy_set_header Authorization ""; proxy_set_header X-Peer $peer; }} }}"""
    return nginx_with(http, port, PROXY_CORE, {})


def haproxy(agent: Server) -> AbstractContextManager[Server]:
    port = free_port()
    settings = f"""global
        nbthread 1
        maxconn 6000
        log stdout format raw local0
    listen agent
        mode http
        bind 127.0.0.1:{port}
        log global
        option httplog
        option http-no-delay
        timeout connect 5s
        timeout client 5m
        timeout server 5m
        stick-table type string len 64 size 1k expire 2m store http_req_rate(60s)
        http-request deny deny_status 401 unless {{ req.hdr(authorization) -m str "Bearer {TOKEN}" }}
        http-request track-sc0 req.hdr(authorization)
        http-request deny deny_status 429 if {{ sc_http_req_rate(0) gt 1000000000 }}
        http-request del-header authorization
        http-request set-header X-Peer alice
        http-reuse always
        server agent 127.0.0.1:{agent.port}\n"""
    return started(["haproxy", "-db", "-f", "conf"], port, PROXY_CORE, {"conf": settings})


@contextmanager
def guard(agent: Server, more_peers: int = 0) -> Iterator[Server]:
    """The defaults, but for two limits and the agents' paths. Peer N's token is TOKEN followed by N."""
    port, metrics_port = free_port(), free_port()
    settings = f"""listen = "127.0.0.1:{port}"
        upstream = "http://127.0.0.1:{agent.port}"
        state_dir = "state"
        metrics.listen = "127.0.0.1:{metrics_port}"
        limits = {{ calls_per_minute = 1000000000, open_calls = 10000 }}
        routes.endpoints = ["/*"]
        peers.alice.token = "{TOKEN}"\n"""
    settings += "".join(f'peers.p{number}.token = "{TOKEN}{number}"\n' for number in range(more_peers))
    binary = os.environ.get("A2A_GUARD_BIN", str(HERE / "../../target/release/a2a-guard"))
    with started([binary, "run", "--config", "conf"], port, PROXY_CORE, {"conf": settings}) as server:
        server.metrics_port = metrics_port
        yield server


PROXIES: dict[str, Callable[[Server], AbstractContextManager[Server]]] = {
    "guard": guard,
    "nginx": nginx,
    "HAProxy": haproxy,
}
