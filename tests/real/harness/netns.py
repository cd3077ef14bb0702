"""Network namespaces of a test's own. Making one needs root.

with Namespace() as home, Namespace() as away:
    home_address, away_address = join(home, away)
    with home.entered():
        guard = Guard(...)  # Sockets, threads and processes made here stay in `home`.
    away.run("curl", f"http://{home_address}:9900")
"""

import ctypes
import os
import subprocess
from contextlib import contextmanager

from harness.process import clean_environment, wait_for

CLONE_NEWNET = 0x40000000
# Python has `os.unshare` and `os.setns` only from 3.12.
libc = ctypes.CDLL(None, use_errno=True)


def succeed(result):
    cause = os.strerror(ctypes.get_errno())
    assert result == 0, f"cannot use a network namespace: {cause}. Run this test as root."


def open_current():
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


@contextmanager
def coming_back():
    before = open_current()
    try:
        yield
    finally:
        succeed(libc.setns(before, CLONE_NEWNET))
        os.close(before)


class Namespace:
    """Has loopback and nothing else. It ends with its `with` block and its last process."""

    def __init__(self):
        with coming_back():
            succeed(libc.unshare(CLONE_NEWNET))
            self.descriptor = open_current()
        self.path = f"/proc/{os.getpid()}/fd/{self.descriptor}"
        self.run("ip", "link", "set", "lo", "up")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self.descriptor)

    @contextmanager
    def entered(self):
        """Moves the calling thread in, so that the rest of the harness works there unchanged."""
        with coming_back():
            succeed(libc.setns(self.descriptor, CLONE_NEWNET))
            yield self

    def run(self, *command, check=True, env=None, **options):
        """Runs a command inside, to its end. `options` go to `subprocess.run`."""
        options = {"capture_output": True, "text": True, "timeout": 60} | options
        with self.entered():
            result = subprocess.run(command, env=clean_environment() | (env or {}), **options)
        assert not check or result.returncode == 0, f"{command}:\n{result.stdout}{result.stderr}"
        return result


def join(first, second):
    """Links two namespaces by veth, and returns their IPv4 addresses.

    Their IPv6 addresses are 2001:db8::1 and 2001:db8::2.
    """
    first.run("ip", "link", "add", "wire", "type", "veth", "peer", "wire", "netns", second.path)
    for number, namespace in enumerate([first, second], 1):
        namespace.run("ip", "address", "add", f"192.0.2.{number}/24", "dev", "wire")
        namespace.run("ip", "address", "add", f"2001:db8::{number}/64", "dev", "wire", "nodad")
        namespace.run("ip", "link", "set", "wire", "up")
    ends = [first, second]
    show = ["ip", "link", "show", "wire"]
    wait_for(lambda: all("state UP" in end.run(*show).stdout for end in ends), "the link")
    return "192.0.2.1", "192.0.2.2"
