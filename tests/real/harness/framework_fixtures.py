"""Fixtures for test_frameworks*.py, as a plugin, so that those files share one of each server."""

from contextlib import ExitStack
from functools import cache

import pytest

from harness.frameworks import Framework
from harness.guard import new_token
from harness.model import Model
from harness.netns import Namespace
from harness.rpc_caller import Caller


class Front:
    """A guard whose only settings are two peers and any token that the agent wants.

    It has callers with and without the guard.
    """

    def __init__(self, framework, start_guard):
        self.framework, self.start_guard = framework, start_guard
        self.tokens = {"alice": new_token(), "bob": new_token()}
        peers = ",".join(f"{name}:{token}" for name, token in self.tokens.items())
        # The empty value undoes the harness's own rate limit.
        self.env = {"A2A_PEER_TOKENS": peers, "A2A_RATE_LIMIT": ""}
        self.settings = f'agent.token = "{framework.token}"' if framework.token else ""
        self.guard = start_guard(framework.url, env=self.env, toml=self.settings or None)
        self.alice = Caller(framework, self.guard.url, self.tokens["alice"])
        self.bob = Caller(framework, self.guard.url, self.tokens["bob"])
        self.direct = Caller(framework, framework.url, framework.token)

    def restart(self, **options):
        """Starts a new guard on the same state."""
        self.guard.stop()
        directory = self.guard.directory
        self.guard = self.start_guard(self.framework.url, directory, env=self.env, **options)
        self.alice.url = self.bob.url = self.guard.url


@pytest.fixture(scope="session")
def framework_network():
    """Has only loopback, so nothing that a framework sends leaves the machine."""
    with Namespace() as namespace:
        yield namespace


@pytest.fixture(scope="session")
def start_framework(tmp_path_factory, framework_network):
    with ExitStack() as running:
        with framework_network.entered():
            model = running.enter_context(Model())

        @cache
        def start(name):
            directory = tmp_path_factory.mktemp(name)
            return running.enter_context(Framework(directory, name, framework_network, model))

        yield start


@pytest.fixture
def framework(server, start_framework, framework_network):
    """The server that the test's parameter `server` names. The test runs in its namespace."""
    framework = start_framework(server)
    with framework_network.entered():
        yield framework
    framework.model.go_on()


@pytest.fixture
def front(framework, start_guard):
    yield Front(framework, start_guard)
    # A guard that stops waits for the calls that are still open.
    framework.model.go_on()
