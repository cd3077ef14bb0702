"""Every official SDK client works with every SDK agent through the guard."""

import json

import pytest

from harness.agent import AGENTS, CARD_PATH, JSONRPC_PATH, REST_PATH
from harness.client import ROUTES, SdkError, artifact_text, chunks, state
from harness.guard import http, new_token
from harness.process import wait_for

every_route = pytest.mark.parametrize("route", ROUTES, ids=str)
both_modes = pytest.mark.parametrize("with_token", [False, True], ids=["open", "token"])


def endpoints(card):
    """Each (binding, URL) of a card of either version."""
    new = {(one["protocolBinding"], one["url"]) for one in card.get("supportedInterfaces", [])}
    old = {(one["transport"], one["url"]) for one in card.get("additionalInterfaces", [])}
    if "url" in card:
        old.add((card.get("preferredTransport", "JSONRPC"), card["url"]))
    return new | old


def settings(route, agent):
    return agent.grpc_setting if route.binding == "GRPC" else None


def assert_points_at(guard, card, with_grpc):
    assert endpoints(card) == {
        ("JSONRPC", guard.url + JSONRPC_PATH),
        ("HTTP+JSON", guard.url + REST_PATH),
        *([("GRPC", guard.address)] if with_grpc else []),
    }
    assert card["documentationUrl"] == f"{guard.url}/docs"


@both_modes
@every_route
def test_client_works_through_the_guard(route, with_token, sdk_agent, sdk_client, start_guard):
    agent = sdk_agent(route.agent)
    token = new_token() if with_token else None
    env = {"A2A_PEER_TOKENS": f"alice:{token}"} if token else {}
    guard = start_guard(agent.url, env=env, toml=settings(route, agent))
    client = sdk_client(route.client, guard.url, route.binding, token)
    assert_points_at(guard, client.card, route.binding == "GRPC")
    seen = agent.watch()

    sent = client.send("grüße, 世界")
    assert (state(sent), artifact_text(sent["artifacts"])) == ("completed", "echo: grüße, 世界")

    streamed = list(client.stream("one by one"))
    assert artifact_text(chunks(streamed)) == "echo: one by one"
    assert state(streamed[-1]) == "completed"

    fetched = client.call("get_task", id=sent["id"])
    assert (fetched["id"], fetched["artifacts"]) == (sent["id"], sent["artifacts"])

    # The task runs until it is canceled, so an event before that shows that nothing is buffered.
    running = client.send("wait", {"returnImmediately": True})
    subscription = client.events("subscribe", id=running["id"])
    assert state(next(subscription)) in ("submitted", "working")
    assert state(client.call("cancel_task", id=running["id"])) == "canceled"
    assert state(list(subscription)[-1]) == "canceled"

    extended = client.call("extended_card")
    assert extended["name"] == "extended"
    assert_points_at(guard, extended, route.binding == "GRPC")

    peer = "alice" if token else "local"
    headers = [request["headers"] for request in seen()]
    # One client subscribes a second time, with GET, when its POST is not served.
    assert [one.get("a2a-guard-peer") for one in headers] in ([peer] * 7, [peer] * 8)
    assert not any("authorization" in one for one in headers)
    assert guard.refusals() == {}
    wait_for(
        lambda: guard.metric("a2a_guard_requests_total", operation="get_task", peer=peer) == 1,
        "the get to be counted",
    )


@every_route
def test_client_needs_the_right_token(route, sdk_agent, sdk_client, start_guard):
    agent = sdk_agent(route.agent)
    guard = start_guard(
        agent.url, env={"A2A_BEARER_TOKEN": new_token()}, toml=settings(route, agent)
    )
    clients = [sdk_client(route.client, guard.url, route.binding, t) for t in (None, new_token())]
    seen = agent.watch()

    for client in clients:
        with pytest.raises(SdkError):
            client.send("hello")

    guard.assert_refused(token_missing=1, token_invalid=1)
    assert seen() == []


@pytest.mark.parametrize("route", [route for route in ROUTES if route.agent == "py03"], ids=str)
def test_client_sends_no_token_unless_the_card_asks(route, sdk_agent, sdk_client):
    """The control for the token runs above: it is the guard's card that makes a client send one."""
    agent = sdk_agent(route.agent)
    client = sdk_client(route.client, agent.url, route.binding, new_token())
    seen = agent.watch()

    client.send("hello")

    [request] = seen()
    assert "authorization" not in request["headers"]


CARD_REQUESTS = [
    *((kind, CARD_PATH, "1.0") for kind in AGENTS),
    ("js-compat", CARD_PATH, "0.3"),
    ("py03", "/.well-known/agent.json", "0.3"),
    ("py03", REST_PATH + CARD_PATH, "0.3"),
]


@both_modes
@pytest.mark.parametrize(("kind", "path", "version"), CARD_REQUESTS)
def test_card_shows_no_way_around(kind, path, version, with_token, sdk_agent, start_guard):
    agent = sdk_agent(kind)
    guard = start_guard(agent.url, env={"A2A_BEARER_TOKEN": new_token()} if with_token else {})

    original, rewritten = (
        http.get(server.url + path, headers={"A2A-Version": version}).raise_for_status().json()
        for server in (agent, guard)
    )

    assert "GRPC" in dict(endpoints(original))
    assert_points_at(guard, rewritten, with_grpc=False)
    assert agent.address not in json.dumps(rewritten)
    assert agent.grpc_address not in json.dumps(rewritten)
    assert rewritten["skills"] == original["skills"]
    assert bool(rewritten.get("securitySchemes")) == with_token
