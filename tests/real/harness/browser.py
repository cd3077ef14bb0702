"""Headless Chromium, and a web site whose page does what a test tells it."""

import json
import os
import queue
import re
import socket
import subprocess
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from harness.process import SUITE, Process, clean_environment

# Every *.test name leads to loopback, and no other name leads anywhere.
RESOLVER_RULES = [
    "MAP *.test 127.0.0.1",
    "MAP * ~NOTFOUND",
    "EXCLUDE localhost",
    "EXCLUDE 127.0.0.1",
    "EXCLUDE ::ffff:7f00:1",
]


def chromium_command(directory):
    return [
        "chromium",
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        # The tests' own CA is in no store.
        "--ignore-certificate-errors",
        "--no-first-run",
        "--no-proxy-server",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        # As after a click on the page.
        "--disable-popup-blocking",
        # Opening a window must not slow the page that is left behind.
        "--disable-background-timer-throttling",
        "--disable-renderer-backgrounding",
        f"--user-data-dir={directory / 'profile'}",
        f"--host-resolver-rules={', '.join(RESOLVER_RULES)}",
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
    ]


def visit(directory, url):
    """Opens `url` as if it were typed in, and returns the document."""
    command = [*chromium_command(directory), "--dump-dom", url]
    env = clean_environment()
    return subprocess.check_output(
        command, env=env, stderr=subprocess.DEVNULL, text=True, timeout=60
    )


class SiteHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        if url.path == "/redirect":
            self.answer(307, b"", {"Location": parse_qs(url.query)["to"][0]})
        elif url.path == "/":
            page = (SUITE / "pages/attacker.html").read_bytes()
            self.answer(200, page, {"Content-Type": "text/html"})
        else:
            self.answer(404, b"", {})

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path != "/next":
            return self.do_GET()
        self.server.results.put(json.loads(body))
        if order := self.server.orders.get():
            self.answer(200, json.dumps(order).encode(), {"Access-Control-Allow-Origin": "*"})

    def answer(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Site(ThreadingHTTPServer):
    """Serves the page and an open redirect. The page posts each result and gets its next order."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), SiteHandler)
        self.port = self.server_port
        self.orders, self.results = queue.Queue(), queue.Queue()
        self.connections = []
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def process_request(self, request, client_address):
        self.connections.append(request)
        super().process_request(request, client_address)

    def __exit__(self, *_):
        self.orders.put(None)
        self.shutdown()
        # Chromium connects ahead of need, and would send a later request to this site.
        for connection in self.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RD)
        self.server_close()


def negotiated_protocols(net_log):
    """What ALPN gave in each handshake, from the file of `--log-net-log`."""
    return set(re.findall(r'"next_proto":"([^"]*)"', net_log.read_text()))


class Page(Process):
    """pages/attacker.html, loaded from `origin` and taking its orders from `site`."""

    def __init__(self, directory, origin, site, options=()):
        self.site = site
        url = f"{origin}/#http://127.0.0.1:{site.port}"
        super().__init__([*chromium_command(directory), *options, url], directory / "chromium.log")
        try:
            site.results.get(timeout=60)
        except queue.Empty:
            self.stop()
            raise AssertionError(f"the page did not load:\n{self.log.read_text()}") from None

    def attempt(self, way, url, **options):
        """Returns what the page could read. Most ways read nothing and return at once."""
        self.site.orders.put({"way": way, "url": url, **options})
        return self.site.results.get(timeout=30)
