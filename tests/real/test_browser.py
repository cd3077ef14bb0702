"""A web page in Chromium reaches a bare agent in many ways, and a guarded one in none."""

import json
import re
import uuid
from contextlib import ExitStack
from typing import NamedTuple
from urllib.parse import quote

import pytest

from harness.agent import CARD_PATH, JSONRPC_PATH, REST_PATH, Agent
from harness.browser import Page, Site, negotiated_protocols, visit
from harness.client import artifact_text, message
from harness.guard import Guard
from harness.pki import Authority
from harness.process import SUITE, wait_for

WAYS = re.findall(r"^  (\w+)(?:: )?\(\{ url", (SUITE / "pages/attacker.html").read_text(), re.M)
DOOR_REASONS = {
    "host_not_allowed",
    "browser_preflight",
    "browser_origin",
    "browser_fetch_site",
    "browser_prefetch",
    # An upgrade is refused before the doors.
    "malformed_request",
}
# A window that shows a refusal goes on to ask for /favicon.ico, at a time of its own choosing.
# That request is same-origin, so it may pass the doors and be refused for its path.
ICON_REASON = "route_unknown"
SEND = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message("hi")}}

# The page's host, and the host by which it calls the port. Chromium sends Sec-Fetch-* headers
# to 127.0.0.1 and localhost, and none to the others.
POSITIONS = {
    "cross_site": ("site.test", "127.0.0.1"),
    "other_local_port": ("localhost", "localhost"),
    "own_name_for_loopback": ("site.test", "loopback.test"),
    "mapped_address": ("site.test", "[::ffff:7f00:1]"),
    "rebinding": ("rebind.test", "rebind.test"),
}


class Attack(NamedTuple):
    page: Page
    target: str
    agent: Agent
    guard: Guard | None

    def launch(self, way):
        """Returns the mark that the attempt's request carries."""
        mark = f"attempt={uuid.uuid4()}"
        # The card is the route with the fewest checks. A cancel may come without a body.
        path = JSONRPC_PATH if way.startswith("post") else CARD_PATH
        if way == "post_empty":
            path = f"{REST_PATH}/tasks/any:cancel"
        self.page.attempt(way, f"{self.target}{path}?{mark}", body=json.dumps(SEND))
        return mark


def prepare_attack(running, new_directory, position, guarded):
    page_host, target_host = POSITIONS[position]
    site = running.enter_context(Site())
    with Site() as first_owner:
        rebinding = position == "rebinding"
        origin = f"http://{page_host}:{(first_owner if rebinding else site).port}"
        page = running.enter_context(Page(new_directory(), origin, site))
    # Rebinding: the page's own origin stops leading to its site, and leads to the victim.
    port = first_owner.port if rebinding else 0
    agent = running.enter_context(Agent(new_directory(), "py1", port=0 if guarded else port))
    guard = running.enter_context(Guard(new_directory(), agent.url, port=port)) if guarded else None
    return Attack(page, f"http://{target_host}:{(guard or agent).port}", agent, guard)


@pytest.fixture(scope="module", params=POSITIONS)
def attacks(request, tmp_path_factory):
    """The same page before a bare agent and before a guarded one."""
    with ExitStack() as running:
        yield [
            prepare_attack(running, lambda: tmp_path_factory.mktemp("web"), request.param, guarded)
            for guarded in (False, True)
        ]


def door_refusals(guard):
    return sum(count for reason, count in guard.refusals().items() if reason in DOOR_REASONS)


def marks_seen(agent):
    return {request["target"].partition("?")[2] for request in agent.requests()} - {""}


def assert_only_the_bare_agent_is_reached(attacks, way):
    bare, guarded = attacks

    mark = bare.launch(way)
    wait_for(lambda: mark in marks_seen(bare.agent), "the request at the bare agent", seconds=15)

    before = door_refusals(guarded.guard)
    guarded.launch(way)
    wait_for(
        lambda: marks_seen(guarded.agent) or door_refusals(guarded.guard) > before,
        "the request at the guard",
    )
    assert marks_seen(guarded.agent) == set()
    # Chromium opens spare connections, and may send nothing on them.
    assert guarded.guard.refusals().keys() <= DOOR_REASONS | {ICON_REASON, "request_timeout"}


# Chromium follows speculation rules only to hosts that it counts as secure, and only for a page
# that is in front. So this comes before the ways that open windows.
@pytest.mark.parametrize("attacks", ["cross_site", "other_local_port"], indirect=True)
def test_speculation_rules_reach_only_the_bare_agent(attacks):
    assert_only_the_bare_agent_is_reached(attacks, "speculation_rules")


# `way` must not have the module's scope, or pytest starts two new browsers for nearly every test.
@pytest.mark.parametrize("way", [way for way in WAYS if way != "speculation_rules"])
def test_page_reaches_only_the_bare_agent(attacks, way):
    assert_only_the_bare_agent_is_reached(attacks, way)


@pytest.mark.parametrize("attacks", ["rebinding"], indirect=True)
def test_rebinding_page_reads_only_the_bare_agents_answer(attacks):
    bare, guarded = (
        attack.page.attempt("post_json", attack.target + JSONRPC_PATH, body=json.dumps(SEND))
        for attack in attacks
    )

    assert artifact_text(json.loads(bare["body"])["result"]["task"]["artifacts"]) == "echo: hi"
    assert guarded["status"] == 403
    assert json.loads(guarded["body"])["error"]["code"] == -32050


# A WebSocket needs HTTP/1, and speculation rules a page in front.
TLS_WAYS = [way for way in WAYS if way not in ("web_socket", "speculation_rules")]


@pytest.mark.parametrize(
    ("host", "ways"),
    [
        pytest.param(
            "127.0.0.1", ["fetch_no_cors", "image", "post_json", "post_form_text"], id="some"
        ),
        pytest.param("rebind.test", ["fetch_no_cors", "post_text"], id="some by another name"),
        pytest.param("127.0.0.1", TLS_WAYS, id="all", marks=pytest.mark.wide),
    ],
)
def test_doors_hold_over_http2(host, ways, sdk_agent, start_guard, tmp_path):
    agent, net_log = sdk_agent("py1"), tmp_path / "net.json"
    tls = Authority(tmp_path).server("guard", "127.0.0.1").as_settings()
    with Site() as site:
        origin = f"http://app.test:{site.port}"
        guard = start_guard(agent.url, toml=tls)
        allowing = start_guard(agent.url, toml=f'{tls}doors.origins = ["{origin}"]')
        seen = agent.watch()
        with Page(tmp_path, origin, site, [f"--log-net-log={net_log}"]) as page:
            attack = Attack(page, f"https://{host}:{guard.port}", agent, guard)
            for way in ways:
                before = door_refusals(guard)
                attack.launch(way)
                wait_for(lambda before=before: door_refusals(guard) > before, f"a refusal of {way}")
            assert seen() == []
            url = f"https://{allowing.address}{JSONRPC_PATH}"
            answer = page.attempt("post_json", url, body=json.dumps(SEND))

    assert artifact_text(json.loads(answer["body"])["result"]["task"]["artifacts"]) == "echo: hi"
    assert negotiated_protocols(net_log) == {"h2"}
    assert ("host_not_allowed" in guard.refusals()) == (host != "127.0.0.1")
    # Chromium connects ahead of need, and a connection that stays silent times out.
    expected = DOOR_REASONS - {"malformed_request"} | {ICON_REASON, "request_timeout"}
    assert guard.refusals().keys() <= expected


def test_only_an_allowed_origin_calls_and_reads(sdk_agent, start_guard, tmp_path):
    agent = sdk_agent("py1")
    with Site() as site:
        origin = f"http://app.test:{site.port}"
        allowing, other = (
            start_guard(agent.url, toml=f'[doors]\norigins = ["{allowed}"]')
            for allowed in (origin, "http://app.test")
        )
        seen = agent.watch()
        with Page(tmp_path, origin, site) as page:
            card = page.attempt("fetch", allowing.url + CARD_PATH)
            answer = page.attempt("post_json", allowing.url + JSONRPC_PATH, body=json.dumps(SEND))
            refused = page.attempt("post_json", other.url + JSONRPC_PATH, body=json.dumps(SEND))

    assert json.loads(card["body"])["name"] == "public"
    assert artifact_text(json.loads(answer["body"])["result"]["task"]["artifacts"]) == "echo: hi"
    assert allowing.refusals() == {}
    assert "error" in refused
    other.assert_refused(browser_preflight=1)
    assert [request["method"] for request in seen()] == ["GET", "POST"]


def test_typed_address_shows_the_card(sdk_agent, start_guard, tmp_path):
    guard = start_guard(sdk_agent("py1").url)
    assert guard.url + JSONRPC_PATH in visit(tmp_path, guard.url + CARD_PATH)


def test_typed_address_cannot_redirect_into_an_operation(sdk_agent, start_guard, tmp_path):
    """A link from outside the browser keeps `Sec-Fetch-Site: none` across a site's redirect."""
    agent = sdk_agent("py1")
    guard = start_guard(agent.url)
    path = f"{REST_PATH}/tasks"

    def reaches_agent(server):
        seen = agent.watch()
        with Site() as site:
            visit(tmp_path, f"http://site.test:{site.port}/redirect?to={quote(server.url + path)}")
        return path in [request["target"] for request in seen()]

    assert reaches_agent(agent)
    assert not reaches_agent(guard)
    assert guard.refusals().keys() - {ICON_REASON} == {"browser_fetch_site"}
