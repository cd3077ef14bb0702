"""The agents and the proxies, each a process on loopback."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from bodies import grpc_message, message_reply, task_reply

HERE = Path(__file__).resolve().parent
BINARY = os.environ.get("A2A_GUARD_BIN", str(HERE / "../../target/release/a2a-guard"))
TOKEN = secrets.token_hex(20)
# The proxy has one core to itself. The load and the agent share another.
LOAD_CORE, PROXY_CORE = 0, 1
GRPC_PATH = "/lf.a2a.v1.A2AService/SendMessage"
Files = Mapping[str, str | bytes]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@dataclass
class Server:
    pid: int
    port: int
    directory: Path
    metrics_port: int = 0
    is_grpc: bool = False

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
def started(command: list[str], port: int, cores: object, files: Files) -> Iterator[Server]:
    """Runs `command` in a directory of its own, which holds `files`."""
    with tempfile.TemporaryDirectory() as name, open(f"{name}/output", "w") as output:
        for file, content in files.items():
            Path(name, file).write_bytes(content.encode() if isinstance(content, str) else content)
        variables = {"PATH": f"{os.environ['PATH']}:/usr/sbin", "HOME": name}
        pinned = ["taskset", "-c", str(cores), *command]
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


def nginx_with(http: str, port: int, core: int, files: Files) -> AbstractContextManager[Server]:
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


@contextmanager
def grpc_agent() -> Iterator[Server]:
    """Answers every call with a message. The mirror makes it read the call first, or it would reset the stream."""
    port = free_port()
    http = f"""access_log off; default_type application/grpc; etag off; max_ranges 0;
        server {{ listen 127.0.0.1:{port} http2; root .; add_trailer grpc-status 0 always;
        location = {GRPC_PATH} {{ mirror /mirror; try_files /reply =404; }}
        location = /mirror {{ return 204; }}
        error_page 405 =200 /reply; }}"""
    with nginx_with(http, port, LOAD_CORE, {"reply": grpc_message(2)}) as server:
        server.is_grpc = True
        yield server


def stream_agent() -> AbstractContextManager[Server]:
    port = free_port()
    return started([sys.executable, str(HERE / "stream_agent.py"), str(port)], port, LOAD_CORE, {})


def nginx(agent: Server) -> AbstractContextManager[Server]:
    """It keeps a photo in memory, where by default it would write it to a file."""
    port = free_port()
    forward = """proxy_pass http://agent; proxy_http_version 1.1; proxy_set_header Connection "";
        proxy_set_header Authorization ""; proxy_set_header X-Peer $peer;"""
    if agent.is_grpc:
        forward = 'grpc_pass grpc://agent; grpc_set_header Authorization ""; grpc_set_header X-Peer $peer;'
    http = f"""access_log access.log; map_hash_bucket_size 128;
        client_max_body_size 16m; client_body_buffer_size 2m; proxy_max_temp_file_size 0;
        map $http_authorization $peer {{ default ""; "Bearer {TOKEN}" alice; }}
        limit_req_zone $peer zone=calls:1m rate=1000000r/s;
        upstream agent {{ server 127.0.0.1:{agent.port}; keepalive 64; keepalive_requests 1000000000; }}
        server {{ listen 127.0.0.1:{port} {"http2" * agent.is_grpc}; location / {{
            if ($peer = "") {{ return 401; }}
            limit_req zone=calls burst=1000000 nodelay;
            {forward} }} }}"""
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
        server agent 127.0.0.1:{agent.port} {"proto h2" * agent.is_grpc}\n"""
    return started(["haproxy", "-db", "-f", "conf"], port, PROXY_CORE, {"conf": settings})


def caddy(agent: Server) -> AbstractContextManager[Server]:
    """Debian's build has no rate limit."""
    port = free_port()
    settings = f"""{{
        admin off
        servers {{
            protocols h1 h2c
        }}
    }}
    http://:{port} {{
        bind 127.0.0.1
        log {{
            output file access.log
        }}
        @stranger not header Authorization "Bearer {TOKEN}"
        respond @stranger 401
        reverse_proxy {"h2c://" * agent.is_grpc}127.0.0.1:{agent.port} {{
            header_up -Authorization
            header_up X-Peer alice
        }}
    }}\n"""
    return started(["caddy", "run", "--adapter", "caddyfile", "--config", "conf"], port, PROXY_CORE, {"conf": settings})


@contextmanager
def guard(agent: Server, more_peers: int = 0, more: str = "", cores: object = PROXY_CORE) -> Iterator[Server]:
    """The defaults, but for two limits and the agents' paths. Peer N's token is TOKEN followed by N."""
    port, metrics_port = free_port(), free_port()
    settings = f"""listen = "127.0.0.1:{port}"
        upstream = "http://127.0.0.1:{agent.port}"
        state_dir = "state"
        metrics.listen = "127.0.0.1:{metrics_port}"
        limits = {{ calls_per_minute = 1000000000, open_calls = 10000 }}
        routes.endpoints = ["/*"]
        peers.alice.token = "{TOKEN}"
        {more}\n"""
    settings += f'agent.grpc_upstream = "http://127.0.0.1:{agent.port}"\n' * agent.is_grpc
    settings += "".join(f'peers.p{number}.token = "{TOKEN}{number}"\n' for number in range(more_peers))
    with started([BINARY, "run", "--config", "conf"], port, cores, {"conf": settings}) as server:
        server.metrics_port = metrics_port
        yield server


PROXIES: dict[str, Callable[[Server], AbstractContextManager[Server]]] = {
    "guard": guard,
    "nginx": nginx,
    "HAProxy": haproxy,
    "Caddy": caddy,
}
