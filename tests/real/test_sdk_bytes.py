"""What the Go, Java and .NET clients send and expect. The SDKs themselves do not run here.

The requests and the expectations follow the sources of a2a-go 2.3.1, a2a-java 1.2 and
a2a-dotnet 1.0.0-preview3.
"""

import json
from contextlib import closing
from http.client import HTTPConnection
from typing import NamedTuple

import pytest

from harness.agent import CARD_PATH, JSONRPC_PATH
from harness.client import artifact_text, chunks, state
from harness.guard import new_token
from harness.rpc_caller import new_id

pytestmark = pytest.mark.wide

HEADERS = {
    "go": {"User-Agent": "Go-http-client/1.1", "Accept-Encoding": "gzip"},
    # Without TLS, the JDK's client offers HTTP/2 on every request.
    "java": {
        "User-Agent": "Java-http-client/17.0.15",
        "Connection": "Upgrade, HTTP2-Settings",
        "Upgrade": "h2c",
        "HTTP2-Settings": "AAEAAEAAAAIAAAAB",
    },
    "dotnet": {},
}
TASK_NOT_FOUND = -32001
WEBHOOK = "https://hooks.example"

every_sdk = pytest.mark.parametrize("sdk", HEADERS)


class Reply(NamedTuple):
    status: int
    headers: dict
    text: str


class Imitation:
    def __init__(self, sdk, guard, token):
        self.sdk, self.guard, self.token = sdk, guard, token

    def request(self, method, path, headers, body=None):
        with closing(HTTPConnection(self.guard.address, timeout=20)) as connection:
            connection.request(method, path, body, HEADERS[self.sdk] | headers)
            reply = connection.getresponse()
            return Reply(reply.status, reply.headers, reply.read().decode())

    def card(self, headers=None):
        # Java names a media type on a GET too.
        own = {"Content-Type": "application/json"} if self.sdk == "java" else {}
        return self.request("GET", CARD_PATH, own | (headers or {}))

    def post(self, method, params, headers):
        body = json.dumps({"jsonrpc": "2.0", "id": new_id(), "method": method, "params": params})
        headers = headers | {"Content-Type": "application/json", "A2A-Version": "1.0"}
        headers["Authorization"] = f"Bearer {self.token}"
        # .NET does not count a body first, so it sends chunks.
        content = iter([body.encode()]) if self.sdk == "dotnet" else body.encode()
        return self.request("POST", JSONRPC_PATH, headers, content)

    def call(self, method, **params):
        reply = self.post(method, params, {})
        assert reply.status == 200, reply.text
        return json.loads(reply.text)

    def stream(self, method, **params):
        reply = self.post(method, params, {"Accept": "text/event-stream"})
        assert reply.status == 200, reply.text
        # Go and .NET read any body as events, and skip the lines that are none.
        if self.sdk == "java" and "text/event-stream" not in reply.headers["Content-Type"]:
            return [json.loads(reply.text)]
        lines = reply.text.splitlines()
        return [json.loads(line[5:]) for line in lines if line.startswith("data:")]

    def send(self, text):
        return self.call("SendMessage", message=message(text))["result"]["task"]


def message(text):
    return {"messageId": new_id(), "role": "ROLE_USER", "parts": [{"text": text}]}


@pytest.fixture
def peers(sdk, sdk_agent, start_guard):
    tokens = [new_token(), new_token()]
    env = {"A2A_PEER_TOKENS": "alice:{},bob:{}".format(*tokens)}
    guard = start_guard(sdk_agent("py1").url, env=env, toml=f'webhooks.origins = ["{WEBHOOK}"]')
    return [Imitation(sdk, guard, token) for token in tokens]


@every_sdk
def test_the_card_has_the_shape_that_the_client_parses(sdk, peers):
    alice, _ = peers
    public = alice.card()
    assert "User-Agent" in ", ".join(public.headers.get_all("Vary"))
    for card in [json.loads(public.text), alice.call("GetExtendedAgentCard")["result"]]:
        scopes = [] if sdk == "go" else {"list": []}
        assert card["securityRequirements"] == [{"schemes": {"bearerAuth": scopes}}]
        # Go wants exactly one kind in a scheme, and Java's REST client no key of 0.3.
        bearer = {"httpAuthSecurityScheme": {"scheme": "bearer"}}
        assert card["securitySchemes"] == {"bearerAuth": bearer}
        assert not {"security", "url"} & card.keys()


@every_sdk
def test_a_message_a_stream_and_a_get(peers):
    alice, _ = peers
    task = alice.send("hello")
    assert (
        artifact_text(alice.call("GetTask", id=task["id"])["result"]["artifacts"]) == "echo: hello"
    )

    events = [
        event["result"] for event in alice.stream("SendStreamingMessage", message=message("hi"))
    ]
    assert (artifact_text(chunks(events)), state(events[-1])) == ("echo: hi", "completed")
    alice.guard.assert_refused()


@every_sdk
def test_a_refused_stream_is_an_error_and_no_empty_success(peers):
    alice, bob = peers
    task = alice.send("ask")["id"]
    for method, params in [
        ("SubscribeToTask", {"id": task}),
        ("SendStreamingMessage", {"message": message("more") | {"taskId": task}}),
    ]:
        events = bob.stream(method, **params)
        assert [event["error"]["code"] for event in events] == [TASK_NOT_FOUND]


@every_sdk
def test_a_list_has_every_count_and_its_page_size_is_its_length(peers):
    alice, bob = peers
    for _ in range(3):
        alice.send("hello")
    first = alice.call("ListTasks", pageSize=2)["result"]
    last = alice.call("ListTasks", pageSize=2, pageToken=first["nextPageToken"])["result"]
    for page, length in [(first, 2), (last, 1), (bob.call("ListTasks")["result"], 0)]:
        # .NET requires all four members, and Java throws on another size.
        assert page.keys() == {"tasks", "nextPageToken", "pageSize", "totalSize"}
        assert (len(page["tasks"]), page["pageSize"]) == (length, length)


@pytest.mark.parametrize("sdk", ["go", "java"])
def test_a_push_configuration_with_its_own_id(peers):
    alice, _ = peers
    task = alice.send("ask")["id"]
    made = alice.call("CreateTaskPushNotificationConfig", taskId=task, id="mine", url=WEBHOOK)
    assert made["result"]["id"] == "mine"


@pytest.mark.parametrize("sdk", ["dotnet"])
def test_dotnets_push_calls_reach_the_agent_only_for_the_owner(peers, sdk_agent):
    """Only a .NET agent understands these, so the test goes no further than their arrival."""
    alice, bob = peers
    task = alice.send("ask")["id"]
    for method, params in [
        ("ListTaskPushNotificationConfig", {}),
        ("CreateTaskPushNotificationConfig", {"configId": "mine", "config": {"url": WEBHOOK}}),
    ]:
        seen = sdk_agent("py1").watch()
        assert bob.call(method, taskId=task, **params)["error"]["code"] == TASK_NOT_FOUND
        alice.call(method, taskId=task, **params)
        assert [request["headers"]["a2a-guard-peer"] for request in seen()] == ["alice"]

    elsewhere = {"taskId": task, "configId": "mine", "config": {"url": "https://other.example"}}
    refused = alice.post("CreateTaskPushNotificationConfig", elsewhere, {})
    assert refused.headers["A2A-Guard-Refusal"] == "webhook_not_allowed"


@pytest.mark.parametrize("sdk", ["java"])
def test_apache_httpclients_offer_of_tls_is_declined(peers):
    alice, _ = peers
    assert alice.card({"Connection": "Upgrade", "Upgrade": "TLS/1.2"}).status == 200
