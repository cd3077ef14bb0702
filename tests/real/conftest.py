"""Fixtures for all tests against real components. Each stops the processes that it started."""

from contextlib import ExitStack
from functools import cache

import pytest

from harness.agent import Agent
from harness.client import Client, Driver, Route
from harness.guard import Guard


@pytest.fixture
def start_guard(tmp_path_factory):
    """`start_guard(agent.url, env={...}, toml="...", args=[...])`, for one test.

    Pass an earlier guard's `directory` to start again on its state.
    """
    with ExitStack() as running:

        def start(upstream, directory=None, **options):
            guard = Guard(directory or tmp_path_factory.mktemp("guard"), upstream, **options)
            # pytest shows this when the test fails.
            running.callback(lambda: print(guard.log.read_text()))
            return running.enter_context(guard)

        yield start


@pytest.fixture(scope="session")
def sdk_agent(tmp_path_factory):
    """`sdk_agent("py1")`: the agent of that kind, which all tests share."""
    with ExitStack() as running:
        yield cache(lambda kind: running.enter_context(Agent(tmp_path_factory.mktemp(kind), kind)))


@pytest.fixture(scope="session")
def sdk_client(tmp_path_factory):
    """`sdk_client("js", guard.url, binding="HTTP+JSON", token=...)`: a new client."""
    with ExitStack() as running:

        @cache
        def driver(sdk):
            return running.enter_context(Driver(tmp_path_factory.mktemp(f"{sdk}-client"), sdk))

        def connect(sdk, url, binding="JSONRPC", token=None, seconds=None):
            return Client(driver(sdk), url, binding, token, seconds)

        yield connect


# This runs before pytest-xdist reads the groups, and before pytest selects by marks.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """In a parallel run, tests that share servers go to one worker, in their order.

    Those are the tests of one file, and of all test_frameworks*.py files together.
    """
    for item in items:
        file = item.path.stem
        group = "test_frameworks" if file.startswith("test_frameworks") else file
        item.add_marker(pytest.mark.xdist_group(group))
        arguments = item.callspec.params.values() if hasattr(item, "callspec") else []
        if any(isinstance(argument, Route) and argument.is_wide for argument in arguments):
            item.add_marker(pytest.mark.wide)
