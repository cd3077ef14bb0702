"""Agents on the official SDKs push their notifications through the relay."""

from contextlib import ExitStack
from functools import cache

import pytest

from harness.agent import AGENT_KEY, Agent
from harness.client import BINDINGS, Route, artifact_text, chunks, state
from harness.guard import http, new_token
from harness.process import wait_for
from harness.redis import Redis
from harness.webhook import Webhook

ALICE, TOKEN, LOGIN = new_token(), new_token(), new_token()
PEERS = {"A2A_PEER_TOKENS": f"alice:{ALICE}"}
ROUTES = [Route(sdk, sdk, binding) for sdk in ["py1", "py03", "js"] for binding in BINDINGS]
LEAK = f"The key is {AGENT_KEY} so keep it safe."


@pytest.fixture(scope="module")
def pushing_agent(tmp_path_factory):
    with ExitStack() as running:
        yield cache(
            lambda kind: running.enter_context(
                Agent(tmp_path_factory.mktemp(kind), kind, env={"AGENT_PUSHES": "yes"})
            )
        )


def relaying_to(webhook):
    return f"[webhooks]\nrelay = true\norigins = ['{webhook.url}']\n"


def config_for(webhook, sdk="py1"):
    scheme = {"schemes": ["Bearer"]} if sdk == "py03" else {"scheme": "Bearer"}
    authentication = scheme | {"credentials": LOGIN}
    return {"url": f"{webhook.url}/hook", "token": TOKEN, "authentication": authentication}


def until_completed(webhook):
    wait_for(lambda: "completed" in map(state, webhook.accepted()), "the last notification")
    return webhook.accepted()


def texts(notifications):
    """The reply so far, after each notification. 0.3 sends the whole task each time."""
    if "kind" in notifications[-1]:
        return [artifact_text(task.get("artifacts", [])) for task in notifications]
    pieces = chunks(notifications)
    return [artifact_text(pieces[:end]) for end in range(len(pieces) + 1)]


@pytest.mark.parametrize("route", ROUTES, ids=str)
def test_a_key_in_pieces_arrives_masked_and_in_order(route, pushing_agent, sdk_client, start_guard):
    agent = pushing_agent(route.agent)
    with Webhook() as direct, Webhook(failures=2) as relayed:
        guard = start_guard(agent.url, env=PEERS, toml=agent.grpc_setting + relaying_to(relayed))
        for url, webhook in [(agent.url, direct), (guard.url, relayed)]:
            client = sdk_client(route.client, url, route.binding, ALICE)
            config = config_for(webhook, route.client)
            task = client.send("leak slowly", {"taskPushNotificationConfig": config})
        sent, got = until_completed(direct), until_completed(relayed)

    assert texts(sent)[-1] == LEAK
    assert list(map(state, got)) == list(map(state, sent))
    assert texts(got)[-1] == artifact_text(task["artifacts"]) != LEAK
    for start in range(4, len(AGENT_KEY) - 4):
        assert not any(AGENT_KEY[start : start + 5] in text for text in texts(got))
    assert [post.body for post in relayed.posts[:3]] == [got[0]] * 3
    for post in relayed.posts:
        assert post.headers["x-a2a-notification-token"] == TOKEN
        assert post.headers["authorization"] == f"Bearer {LOGIN}"


@pytest.mark.parametrize("route", ROUTES, ids=str)
def test_a_client_reads_back_its_own_webhook(route, pushing_agent, sdk_client, start_guard):
    agent = pushing_agent(route.agent)
    with Webhook() as webhook:
        guard = start_guard(agent.url, env=PEERS, toml=agent.grpc_setting + relaying_to(webhook))
        client = sdk_client(route.client, guard.url, route.binding, ALICE)
        ids = {"taskId": client.send("ask")["id"], "id": "first"}
        config = config_for(webhook, route.client)
        for shown in [client.call("set_push", **ids, **config), client.call("get_push", **ids)]:
            assert {name: shown[name] for name in config} == config
        kept = sdk_client(route.client, agent.url, route.binding).call("get_push", **ids)
        assert kept["url"].startswith(guard.url)
        assert not any(secret in str(kept) for secret in [TOKEN, LOGIN])
        # The 0.3 client has neither list nor delete.
        if route.version == "1.0":
            [listed] = client.call("list_push", taskId=ids["taskId"])["configs"]
            assert listed["url"] == config["url"]
            client.call("delete_push", **ids)
            assert http.post(kept["url"], json={}).status_code == 404


def test_one_guard_of_a_fleet_delivers_for_another(
    pushing_agent, sdk_client, start_guard, tmp_path
):
    agent = pushing_agent("py1")
    with Redis(tmp_path) as redis, Webhook() as webhook:
        toml = (
            f"[store]\nurl = '{redis.url}'\ndeadline_milliseconds = 10000\n{relaying_to(webhook)}"
        )
        receiving = start_guard(agent.url, env=PEERS, toml=toml)
        setting = start_guard(agent.url, env=PEERS, toml=f"{toml}relay_url = '{receiving.url}'")
        client = sdk_client("py1", setting.url, token=ALICE)
        task = client.send("ask")["id"]
        client.call("set_push", taskId=task, id="first", **config_for(webhook))
        client.send("leak", taskId=task)
        assert AGENT_KEY not in str(until_completed(webhook))
        assert setting.metric("a2a_guard_notifications_total") == 0

        url = sdk_client("py1", agent.url).call("get_push", taskId=task, id="first")["url"]
        stored = str(redis.ask("MGET", *redis.ask("KEYS", "*:record:*")))
        assert not any(text in stored for text in [TOKEN, LOGIN, webhook.url, url[-64:]])
        client.call("delete_push", taskId=task, id="first")
        assert http.post(url, json={}).status_code == 404
