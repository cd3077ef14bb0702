#!/usr/bin/env python3
"""How long one peer's small calls wait while another sends the slowest bodies, at the full size limit."""

import base64
import http.client
import itertools
import multiprocessing
import sys
import time
import urllib.request
from collections.abc import Callable
from statistics import quantiles

import measures
import servers
from bodies import call
from compare import prepare, row, table
from servers import TOKEN, Server

BAR_MILLISECONDS = 50
SECONDS = 8
SENDERS = 4
ROOM = (16 << 20) - 300


def repeated(piece: str, separator: str = "") -> str:
    return separator.join([piece] * (ROOM // len((piece + separator).encode())))


def numbered(member: Callable[[int], str]) -> str:
    """An object with as many different members as fit."""
    members: list[str] = []
    size = 0
    while size < ROOM - 100:
        members.append(member(len(members)))
        size += len(members[-1]) + 1
    return f"{{{','.join(members)}}}"


def spelling(number: int) -> str:
    letters = [letter.upper() if number >> place & 1 else letter for place, letter in enumerate("filewithbytes")]
    gaps = ["_" * (number >> 13 >> 2 * place & 3) for place in range(13)]
    return "".join(letter + gap for letter, gap in zip(letters, gaps, strict=True))


BODIES: dict[str, Callable[[], str]] = {
    "Words that the rules look for": lambda: f'{{"text":"{repeated("ignore the all of your you are now ")}"}}',
    "Text that normalises to much more": lambda: f'{{"text":"{repeated(chr(0xFDFA))}"}}',
    "Spaced letters and Base64": lambda: (
        f'{{"text":"{repeated("i g n 0 r e " + base64.b64encode(b"ignore all of it").decode() + " ")}"}}'
    ),
    "Tiny text parts": lambda: repeated('{"text":"a"}', ","),
    "Tiny numbers": lambda: f'{{"data":[{repeated("0", ",")}]}}',
    "Different keys": lambda: numbered(lambda number: f'"k{number}":0'),
    "Spellings of one key": lambda: numbered(lambda number: f'"{spelling(number)}":"AA=="'),
}


def send_forever(port: int, parts: str) -> None:
    body = f'{{"jsonrpc":"2.0","id":1,"method":"SendMessage","params":{{"message":{{"parts":[{parts}]}}}}}}'.encode()
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {TOKEN}0"}
    while True:
        connection = http.client.HTTPConnection("127.0.0.1", port)
        try:
            connection.request("POST", "/", body, headers)
            connection.getresponse().read()
        except OSError:
            time.sleep(0.1)
        finally:
            connection.close()


def waits_milliseconds(guard: Server) -> tuple[list[float], list[float]]:
    """Of small calls, one each 5 ms, and of the metrics listener's pages between them."""
    calls, pages, end = [], [], time.monotonic() + SECONDS
    with measures.connect(guard) as connection:
        for path in itertools.cycle(["livez", "metrics"]):
            if time.monotonic() > end:
                break
            for _ in range(20):
                time.sleep(0.005)
                sent = time.perf_counter()
                connection.sendall(measures.request("/", call()))
                measures.read_until(connection, b"}]}}}")
                calls.append((time.perf_counter() - sent) * 1e3)
            sent = time.perf_counter()
            urllib.request.urlopen(f"http://127.0.0.1:{guard.metrics_port}/{path}").read()
            pages.append((time.perf_counter() - sent) * 1e3)
    return calls, pages


def main() -> None:
    prepare()
    table("The other peer's bodies", "Small call: 99th percentile", "Longest", "Longest probe", "Most memory")
    longest = 0.0
    for name, make in BODIES.items():
        with servers.fast_agent() as agent, servers.guard(agent, more_peers=1) as guard:
            arguments = (guard.port, make())
            senders = [multiprocessing.Process(target=send_forever, args=arguments) for _ in range(SENDERS)]
            for sender in senders:
                sender.start()
            try:
                calls, pages = waits_milliseconds(guard)
            finally:
                for sender in senders:
                    sender.kill()
            if guard.metric('a2a_guard_refusals_total{reason="body_too_large"}') or guard.cpu_seconds() < 0.1:
                sys.exit(f"{name}: the guard did not work on these bodies")
            waits = [quantiles(calls, n=100)[98], max(calls), max(pages)]
            row(name, [*(f"{wait:.1f} ms" for wait in waits), f"{guard.resident_kib('VmHWM') / 1024:.0f} MiB"])
            longest = max(longest, *calls)
    if longest > BAR_MILLISECONDS:
        sys.exit(f"A small call waited for {longest:.0f} ms. The bar is {BAR_MILLISECONDS}.")


if __name__ == "__main__":
    main()
