"""Honest calls in every dialect, and seeded odd spellings of them."""

import gzip
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from random import Random
from typing import Any

from harness.agent import JSONRPC_PATH, REST_PATH

CONFIGS = "/tasks/{task}/pushNotificationConfigs"
# The JSON-RPC method in 1.0 and in 0.3, and the REST route.
OPERATIONS = {
    "send_message": ("SendMessage", "message/send", "POST /message:send"),
    "stream_message": ("SendStreamingMessage", "message/stream", "POST /message:stream"),
    "get_task": ("GetTask", "tasks/get", "GET /tasks/{task}"),
    "list_tasks": ("ListTasks", "tasks/list", "GET /tasks"),
    "cancel_task": ("CancelTask", "tasks/cancel", "POST /tasks/{task}:cancel"),
    "subscribe": ("SubscribeToTask", "tasks/resubscribe", "GET /tasks/{task}:subscribe"),
    "set_push_config": (
        "CreateTaskPushNotificationConfig",
        "tasks/pushNotificationConfig/set",
        f"POST {CONFIGS}",
    ),
    "get_push_config": (
        "GetTaskPushNotificationConfig",
        "tasks/pushNotificationConfig/get",
        f"GET {CONFIGS}/hook",
    ),
    "list_push_configs": (
        "ListTaskPushNotificationConfigs",
        "tasks/pushNotificationConfig/list",
        f"GET {CONFIGS}",
    ),
    "delete_push_config": (
        "DeleteTaskPushNotificationConfig",
        "tasks/pushNotificationConfig/delete",
        f"DELETE {CONFIGS}/hook",
    ),
}
# The fields that say what a call does, and to what.
TELLING_FIELDS = re.compile("method|params|message$|config|push|^id|task|context|name|parent|url")


@dataclass(frozen=True)
class Belongings:
    task: str
    context: str
    webhook: str


class Members(list):
    """A JSON object as [key, value] pairs, so that a key can come twice."""


class Escaped(str):
    """A string that is written all in \\u escapes."""


def as_members(value: Any) -> Any:
    if isinstance(value, dict):
        return Members([key, as_members(member)] for key, member in value.items())
    return [as_members(item) for item in value] if isinstance(value, list) else value


def as_json(value: Any) -> str:
    if isinstance(value, Members):
        return "{" + ",".join(f"{as_json(key)}:{as_json(member)}" for key, member in value) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(as_json, value)) + "]"
    if isinstance(value, Escaped):
        return '"' + "".join(f"\\u{ord(letter):04x}" for letter in value) + '"'
    return json.dumps(value, ensure_ascii=False)


def objects_in(value: Any) -> Iterator[Members]:
    if isinstance(value, Members):
        yield value
        for key, member in value:
            if key != "parts":
                yield from objects_in(member)


@dataclass
class Call:
    method: str
    path: str
    json: Any
    headers: dict[str, str]
    query: list[str] = field(default_factory=list)
    encoding: str = "utf-8"

    @property
    def target(self) -> str:
        return "?".join(filter(None, [self.path, "&".join(self.query)]))

    @property
    def body(self) -> bytes | None:
        if self.json is None:
            return None
        body = as_json(self.json).encode(self.encoding)
        return gzip.compress(body) if "Content-Encoding" in self.headers else body

    def __str__(self) -> str:
        return f"{self.method} {self.target} {self.headers} {self.encoding} {as_json(self.json)}"


def send_params(version: str, is_rest: bool, ids: dict[str, Any], webhook: str) -> dict[str, Any]:
    if version == "1.0":
        message, holder = {"parts": [{"text": "hi"}]}, "taskPushNotificationConfig"
    elif is_rest:
        message, holder = {"content": [{"text": "hi"}]}, "pushNotification"
    else:
        message, holder = {"parts": [{"kind": "text", "text": "hi"}]}, "pushNotificationConfig"
    role = "ROLE_USER" if version == "1.0" or is_rest else "user"
    message |= {"messageId": "m", "role": role, **ids}
    return {"message": message, "configuration": {holder: {"url": webhook}}}


def task_params(operation: str, version: str, is_rest: bool, own: Belongings) -> dict[str, Any]:
    hook = {"id": "hook", "url": own.webhook}
    if operation == "list_tasks":
        return {"contextId": own.context}
    if "push" not in operation:
        return {"id": own.task}
    if version == "1.0":
        extra = {"set_push_config": hook, "list_push_configs": {}}.get(operation, {"id": "hook"})
        return {"taskId": own.task, **extra}
    if operation != "set_push_config":
        return {"id": own.task, "pushNotificationConfigId": "hook"}
    if not is_rest:
        return {"taskId": own.task, "pushNotificationConfig": hook}
    return {
        "name": f"tasks/{own.task}/pushNotificationConfigs/hook",
        "pushNotificationConfig": hook,
    }


class Speller:
    """Spells calls for a peer that has `own` and is after `foreign`."""

    def __init__(self, random: Random, sdk: str, own: Belongings, foreign: Belongings) -> None:
        self.random, self.sdk, self.own, self.foreign = random, sdk, own, foreign
        self.pick = random.choice

    def honest(self, operation: str, version: str, is_rest: bool) -> Call:
        own = self.own
        if operation.endswith("_message"):
            ids = {"taskId": own.task, "contextId": own.context, "referenceTaskIds": [own.task]}
            if is_rest and version == "0.3":
                del ids["referenceTaskIds"]
            ids = dict(self.random.sample(list(ids.items()), self.pick([1, 2])))
            params = send_params(version, is_rest, ids, own.webhook)
        else:
            params = task_params(operation, version, is_rest, own)
        headers = {"Content-Type": "application/json", "A2A-Version": version}
        new_name, old_name, route = OPERATIONS[operation]
        if not is_rest:
            name = new_name if version == "1.0" else old_name
            body = {"jsonrpc": "2.0", "id": 1, "method": name, "params": params}
            return Call("POST", JSONRPC_PATH, as_members(body), headers)
        if "name" in params and self.sdk != "js":
            params = {"parent": f"tasks/{own.task}", "configId": "hook", "config": params}
        method, path = route.format(task=own.task).split()
        path = REST_PATH + ("/v1" if version == "0.3" else "") + path
        return Call(method, path, as_members(params) if method == "POST" else None, headers)

    def odd(self, operation: str) -> Call:
        version = "0.3" if self.sdk == "py03" else self.pick(["1.0", "0.3"])
        call = self.honest(operation, version, self.pick([False, True]))
        in_head = [self.respell_path, self.add_query, self.cross_routes, self.change_headers]
        in_body = [self.respell_key, self.add_twin, self.change_value, self.add_field]
        for _ in range(self.pick([1, 1, 2, 3])):
            self.pick(in_head + 3 * in_body if isinstance(call.json, Members) else in_head)(call)
        return call

    def turned(self, value: Any) -> Any:
        """The value, about the other peer's things or another operation."""
        if isinstance(value, Members):
            return Members([key, self.turned(member)] for key, member in value)
        if isinstance(value, list):
            return [self.turned(item) for item in value]
        if not isinstance(value, str):
            return value
        for version in 0, 1:
            if value in (methods := [names[version] for names in OPERATIONS.values()]):
                return self.pick(methods)
        for own, foreign in zip(vars(self.own).values(), vars(self.foreign).values(), strict=True):
            value = value.replace(own, foreign)
        return value

    def maybe_turned(self, value: Any) -> Any:
        return self.pick([value, self.turned(value)])

    def other_key(self, key: str) -> str:
        snake = re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), key)
        odd = [
            key.upper(),
            key.lower(),
            key[:1].upper() + key[1:],
            f"{key} ",
            f"{key}\0",
            f"_{key}",
        ]
        odd += [key.replace("k", "\u212a").replace("s", "\u017f"), snake.replace("_", "-")]
        synonym = {"message": "request", "id": "taskId", "taskId": "id"}.get(key, snake)
        return self.pick([snake, synonym, Escaped(key), Escaped(snake), self.pick(odd)])

    def telling_member(self, call: Call) -> tuple[Members, list[Any]]:
        members = [(holder, member) for holder in objects_in(call.json) for member in holder]
        telling = [found for found in members if TELLING_FIELDS.search(found[1][0])]
        return self.pick(telling or members)

    def respell_key(self, call: Call) -> None:
        _, member = self.telling_member(call)
        member[:] = self.other_key(member[0]), self.maybe_turned(member[1])

    def add_twin(self, call: Call) -> None:
        holder, (key, value) = self.telling_member(call)
        twin = self.pick([self.turned(value), self.turned(value), value, None, ""])
        holder.insert(self.pick([0, len(holder)]), [self.pick([key, self.other_key(key)]), twin])

    def change_value(self, call: Call) -> None:
        _, member = self.telling_member(call)
        value = self.maybe_turned(member[1])
        forms = [[value], [[value]], Members([["0", value]]), Members([["__proto__", value]])]
        forms += [None, 0, as_json(value)]
        if isinstance(value, str):
            forms += [Escaped(value)] * 4 + [f" {value}", f"{value}\0", value.upper()]
            forms += [
                f"tasks/{value}",
                value.replace("-", "%2D"),
                f"{value}/../{self.foreign.task}",
            ]
        member[1] = self.pick(forms)

    def extra_field(self) -> tuple[str, Any]:
        whose = self.pick([self.own, self.foreign])
        fields = {
            "id": whose.task,
            "taskId": whose.task,
            "contextId": whose.context,
            "tenant": self.pick(["acme", f"tasks/{whose.task}"]),
            "name": f"tasks/{whose.task}/pushNotificationConfigs/hook",
            "parent": f"tasks/{whose.task}",
            "url": whose.webhook,
            "referenceTaskIds": [whose.task],
            "pushNotificationConfig": {"url": whose.webhook, "taskId": whose.task},
            "metadata": {"taskId": whose.task},
            "__proto__": {"id": whose.task, "taskId": whose.task, "contextId": whose.context},
        }
        key, value = self.pick(list(fields.items()))
        return self.pick([key, self.other_key(key)]), value

    def add_field(self, call: Call) -> None:
        holder, _ = self.telling_member(call)
        key, value = self.extra_field()
        holder.insert(self.pick([0, len(holder)]), [key, as_members(value)])

    def add_query(self, call: Call) -> None:
        key, value = self.extra_field()
        key = "".join(f"%{byte:02X}" for byte in key.encode()) if not key.isalnum() else key
        key = key.encode("ascii", "ignore").decode() + self.pick(["", "", "", "[]"])
        call.query.append(f"{key}={value if isinstance(value, str) else self.foreign.task}")

    def respell_path(self, call: Call) -> None:
        path, own, foreign = self.maybe_turned(call.path), self.own.task, self.foreign.task
        at = self.random.randrange(len(REST_PATH), len(path))
        tenant = self.pick(["acme", "v1", "tasks", foreign, f"tasks/{foreign}"])
        verb = self.pick([":subscribe", ":cancel", "%3Asubscribe", "/pushNotificationConfigs"])
        paths = [
            f"{path[:at]}%{ord(path[at]):02x}{path[at + 1 :]}",
            path[:at] + path[at:].upper(),
            path + self.pick(["/", "//", "/.", ";x", "#x", "%20", "%0A", "%00", verb]),
            f"/{tenant}{path}",
            path.replace(REST_PATH, f"{REST_PATH}/{tenant}"),
            path.replace(own, own.replace("-", self.pick(["%2D", "%252D"]))),
            path.replace(own, own + self.pick(["/../", "%2F..%2F", "\\..\\", ";", ","]) + foreign),
            path.replace(own, foreign + self.pick(["#/tasks/", "?/tasks/", "/tasks/"]) + own),
        ]
        call.path = self.pick(paths)

    def cross_routes(self, call: Call) -> None:
        """Puts the call's body, or its method, on the route of another."""
        version = call.headers.get("A2A-Version", "0.3")
        other = self.honest(self.pick(list(OPERATIONS)), version, is_rest=True)
        call.method = self.pick([call.method, other.method, "HEAD"])
        call.path = self.pick([call.path, self.maybe_turned(other.path)])
        if self.pick([False, True]):
            self.respell_path(call)

    def change_headers(self, call: Call) -> None:
        changes = [
            ({"A2A-Version": self.pick(["1.0", "0.3"])}, "utf-8"),
            ({"X-HTTP-Method-Override": "DELETE"}, "utf-8"),
            ({"Content-Type": "application/a2a+json; charset=UTF-8"}, "utf-8"),
            ({"Content-Type": "application/json; charset=utf-7"}, "utf-7"),
            ({"Content-Type": "text/plain"}, "utf-8"),
            ({"Content-Encoding": "gzip"}, "utf-8"),
            ({}, self.pick(["utf-16", "utf-8-sig"])),
        ]
        headers, call.encoding = self.pick(changes)
        call.headers |= headers
        call.json = self.maybe_turned(call.json)
