"""Prometheus's own checker accepts the metrics page."""

import subprocess

import pytest

from harness.agent import CARD_PATH
from harness.guard import http


def promtool_check(page):
    command = ["promtool", "check", "metrics"]
    return subprocess.run(command, input=page, capture_output=True, text=True, timeout=60)


def test_promtool_accepts_the_page_before_and_after_traffic(sdk_agent, sdk_client, start_guard):
    guard = start_guard(sdk_agent("py1").url)
    fresh = guard.metrics_page()
    client = sdk_client("py1", guard.url)
    client.send("hello")
    list(client.stream("hello"))
    http.get(guard.url + CARD_PATH, headers={"Host": "evil.example"})
    guard.assert_refused(host_not_allowed=1)
    assert guard.metric("a2a_guard_requests_total", peer="local") >= 2

    for page in (fresh, guard.metrics_page()):
        assert "a2a_guard_refusals_total" in page
        checked = promtool_check(page)
        assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")


def test_promtool_rejects_a_faulty_page():
    assert promtool_check("# TYPE calls counter\ncalls 1\n").returncode != 0


@pytest.mark.parametrize("path", ["/livez", "/readyz"])
def test_probe_answers(path, sdk_agent, start_guard):
    guard = start_guard(sdk_agent("py1").url)
    assert http.get(guard.metrics_url + path).status_code == 200
