"""A caller that speaks JSON-RPC itself, for tests that look at what goes over the wire."""

import base64
import json
import uuid
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

from harness.client import state
from harness.guard import http
from harness.process import wait_for

METHODS_0_3 = {
    "SendMessage": "message/send",
    "SendStreamingMessage": "message/stream",
    "GetTask": "tasks/get",
    "CancelTask": "tasks/cancel",
    "ListTasks": "tasks/list",
    "SubscribeToTask": "tasks/resubscribe",
}


class RpcError(Exception):
    """Its text begins with the guard's reason, or with `agent` for an error of the agent's."""

    def __init__(self, reply):
        source = reply.headers.get("A2A-Guard-Refusal", "agent")
        super().__init__(f"{source}: HTTP {reply.status_code} {reply.text}")


class Caller:
    """Calls `framework` at `url`, which is its own or a guard's, in its version of A2A."""

    def __init__(self, framework, url, token=None):
        self.server, self.model, self.url = framework.server, framework.model, url
        self.headers = {"Accept": "application/json", "A2A-Version": self.server.version}
        if token:
            self.headers["Authorization"] = f"Bearer {token}"

    @property
    def endpoint(self):
        return self.url + self.server.endpoint

    def envelope(self, method, **params):
        method = METHODS_0_3[method] if self.server.version == "0.3" else method
        # An id that is text is also valid in the Rust SDK's REST bodies.
        return {"jsonrpc": "2.0", "id": "1", "method": method, "params": params}

    def message(self, text, picture=None, **fields):
        old = self.server.version == "0.3"
        parts = [{"kind": "text", "text": text} if old else {"text": text}]
        if picture:
            encoded = base64.b64encode(picture).decode()
            old_part = {"kind": "file", "file": {"bytes": encoded, "mimeType": "image/jpeg"}}
            new_part = {"raw": encoded, "mediaType": "image/jpeg"}
            parts.append(old_part if self.server.old_files else new_part)
        role = {"kind": "message", "role": "user"} if old else {"role": "ROLE_USER"}
        return {"messageId": new_id(), "parts": parts} | role | fields

    def call(self, method, **params):
        body = self.envelope(method, **params)
        reply = http.post(self.endpoint, json=body, headers=self.headers, timeout=60)
        if reply.status_code != 200 or "error" in reply.json():
            raise RpcError(reply)
        return reply.json()["result"]

    def send(self, text, **fields):
        """Blocks until the task ends, and returns it."""
        answer = self.call("SendMessage", message=self.message(text, **fields))
        return answer.get("task", answer)

    def stream(self, text, **fields):
        """Yields each event's data as it arrives, unparsed."""
        body = self.envelope("SendStreamingMessage", message=self.message(text, **fields))
        headers = self.headers | {"Accept": "text/event-stream"}
        with http.stream("POST", self.endpoint, json=body, headers=headers, timeout=60) as reply:
            assert "text/event-stream" in reply.headers["Content-Type"], reply.read()
            for line in reply.iter_lines():
                if line.startswith("data:"):
                    yield line.removeprefix("data:").removeprefix(" ")

    def start_waiting_task(self, text="", **fields):
        """Returns the id of a task that works until the model goes on."""
        words = f"wait {new_id()} {text}".strip()
        with closing(self.stream(words, **fields)) as events:
            task = task_id(next(events))
            wait_for(lambda: self.model.was_told(words), "the model to be asked")
        return task

    def send_and_give_up(self, **fields):
        """Hangs up on a blocking send once the agent is at work. Returns the message's text."""
        words = f"wait {new_id()}"
        body = json.dumps(self.envelope("SendMessage", message=self.message(words, **fields)))
        headers = self.headers | {"Content-Type": "application/json"}
        with closing(HTTPConnection(urlsplit(self.url).netloc)) as connection:
            connection.request("POST", self.server.endpoint, body, headers)
            wait_for(lambda: self.model.was_told(words), "the model to be asked")
        return words

    def state_of(self, task):
        return state(self.call("GetTask", id=task))

    def tasks(self, **params):
        return self.call("ListTasks", **params).get("tasks", [])


def new_id():
    return str(uuid.uuid4())


def task_id(event):
    """The task that an event's data is about."""
    result = json.loads(event)["result"]
    item = result.get("task") or result.get("statusUpdate") or result
    return item.get("id") or item["taskId"]


def texts(value):
    """The text of every part in a JSON value, in order."""
    if isinstance(value, list):
        return [text for item in value for text in texts(item)]
    if not isinstance(value, dict):
        return []
    return [value["text"]] if "text" in value else texts(list(value.values()))
