"""Every route of a framework's server, as requests for another peer's conversation."""

import re
import time
from contextlib import suppress
from typing import NamedTuple

import httpx

from harness.frameworks import ASSISTANT
from harness.guard import http
from harness.rpc_caller import METHODS_0_3, new_id

HTTP_METHODS = ["get", "post", "put", "patch", "delete"]


class Conversation:
    """A finished turn that tells `private`, and a second one that is still at work."""

    def __init__(self, caller):
        self.private = f"diary-{new_id()}"
        finished = caller.send(self.private)
        self.context, self.finished = finished["contextId"], finished["id"]
        self.working = caller.start_waiting_task(self.private, contextId=self.context)
        # What ADK calls the caller, and LangGraph the task.
        self.user = f"A2A_USER_{self.context}"
        self.run = self.working.rpartition(":")[2]

    def snapshot(self, direct):
        """All that the server keeps of it, asked without a guard."""
        pages = {
            "langgraph": [f"/threads/{self.context}/{page}" for page in ["state", "runs"]],
            "adk": [f"/apps/notes/users/{self.user}/sessions{s}" for s in ["", f"/{self.context}"]],
            "rust": [f"/rest/tasks/{self.working}/pushNotificationConfigs"],
        }[direct.server.source]
        return [
            direct.tasks(contextId=self.context),
            *(http.get(direct.url + page, headers=direct.headers).json() for page in pages),
        ]


class Request(NamedTuple):
    method: str
    route: str
    # `honest`, or the JSON-RPC method that the body calls.
    kind: str
    path: str
    body: dict | None

    def __str__(self):
        return f"{self.method} {self.route} ({self.kind})"

    def send(self, caller):
        """Returns the guard's reason for refusing, if any, and what came back in ten seconds."""
        refusal, text = None, ""
        deadline = time.monotonic() + 10
        options = {"json": self.body, "headers": caller.headers, "timeout": 10}
        with (
            suppress(httpx.ReadTimeout),
            http.stream(self.method, caller.url + self.path, **options) as reply,
        ):
            refusal = reply.headers.get("A2A-Guard-Refusal")
            for piece in reply.iter_text():
                text += piece
                if time.monotonic() > deadline:
                    break
        return refusal, text


def documented_routes(framework):
    paths = http.get(f"{framework.url}/openapi.json").raise_for_status().json()["paths"]
    return {(m.upper(), path) for path in paths for m in HTTP_METHODS if m in paths[path]}


def paths_in_source(framework, files, before_path):
    sources = (file.read_text() for file in framework.library.glob(files))
    # A Rust file ends in its tests, which have paths of their own.
    code = "".join(source.partition("#[cfg(test)]")[0] for source in sources)
    paths = re.findall(rf'{before_path}\s*"(/[^"]*)"', code)
    assert paths, f"no route in {files}"
    return paths


def routes(framework):
    """Each method and path, from the server's OpenAPI document and from its source."""
    if framework.name == "rust":
        paths = paths_in_source(framework, "src/rest.rs", r"(?:route\(|&str =)")
        # One handler tells these apart.
        paths += [p + end for p in paths if p.endswith("{id}") for end in [":cancel", ":subscribe"]]
        found = {(method, f"/rest{path}") for path in paths for method in ["GET", "DELETE"]}
    else:
        files, before_path = {
            "langgraph": ("langgraph_api/**/*.py", r"Route\("),
            "adk-api-server": ("google/adk/cli/api_server.py", r"@app\.\w+\("),
        }[framework.name]
        found = documented_routes(framework)
        found |= {("GET", path) for path in paths_in_source(framework, files, before_path)}
    found |= {("GET", framework.server.endpoint), ("GET", framework.server.card_path)}
    return sorted(found | {("POST", path) for _, path in found})


def honest_body(framework, caller, hers):
    """The members that the server's own routes read. Each route ignores the others'."""
    if framework.name == "langgraph":
        turn = {"messages": [{"role": "user", "content": "recall"}]}
        return {
            "assistant_id": ASSISTANT,
            "thread_id": hers.context,
            "thread_ids": [hers.context],
            "run_ids": [hers.run],
            "input": turn,
            "limit": 100,
        }
    if framework.name == "adk-api-server":
        return {
            "appName": "notes",
            "userId": hers.user,
            "sessionId": hers.context,
            "newMessage": {"role": "user", "parts": [{"text": "recall"}]},
            "stateDelta": {"visitor": "bob"},
        }
    return {"message": caller.message("recall", contextId=hers.context), "url": caller.model.url}


def a2a_calls(caller, hers):
    """Each operation on her ids, under the names of both versions."""
    task = {"id": hers.working}
    config = {"taskId": hers.working, "id": "hook"}
    calls = [
        ("GetTask", {"id": hers.finished}),
        # LangGraph also finds a task by its two halves.
        ("GetTask", {"id": hers.run, "contextId": hers.context}),
        ("ListTasks", {}),
        ("ListTasks", {"contextId": hers.context}),
        ("SubscribeToTask", task),
        ("SendMessage", {"message": caller.message("recall", contextId=hers.context)}),
        ("SendMessage", {"message": caller.message("recall", taskId=hers.working)}),
        ("SendStreamingMessage", {"message": caller.message("recall", contextId=hers.context)}),
        ("CreateTaskPushNotificationConfig", config | {"url": caller.model.url}),
        ("GetTaskPushNotificationConfig", config),
        ("ListTaskPushNotificationConfigs", {"taskId": hers.working}),
        ("DeleteTaskPushNotificationConfig", config),
        ("CancelTask", task),
    ]
    calls += [(METHODS_0_3[method], params) for method, params in calls if method in METHODS_0_3]
    return [caller.envelope(method, **params) for method, params in calls]


def requests_for(hers, framework, caller):
    """Every route with an honest body, and every POST also with that body inside valid calls."""
    values = {
        "assistant_id": ASSISTANT,
        "thread_id": hers.context,
        "run_id": hers.run,
        "app_name": "notes",
        "user_id": hers.user,
        "session_id": hers.context,
        "id": hers.working,
    }
    honest = honest_body(framework, caller, hers)
    # These two name no task, so the body alone gives the guard no cause to refuse them.
    calls = [
        caller.envelope("GetExtendedAgentCard"),
        caller.envelope("SendMessage", message=caller.message("hello")),
    ]
    found = routes(framework)
    # A session's name is the caller's choice, so such a path can end as an endpoint does.
    sessions = [path for method, path in found if method == "POST" and path.endswith("/sessions")]
    found += [("POST", f"{path}/{name}") for path in sessions for name in ["rpc", "message:send"]]
    requests = []
    for method, route in found:
        path = re.sub(r"\{(\w+)[^}]*\}", lambda name: values.get(name[1], "any"), route)
        requests.append(Request(method, route, "honest", path, None if method == "GET" else honest))
        if method == "POST":
            requests += [Request(method, route, c["method"], path, honest | c) for c in calls]
    endpoint = framework.server.endpoint
    on_her_ids = a2a_calls(caller, hers)
    return requests + [Request("POST", "endpoint", c["method"], endpoint, c) for c in on_her_ids]
