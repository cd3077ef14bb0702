"""Honest gRPC calls in both versions, and seeded odd encodings of them."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

from harness.spellings import OPERATIONS, Belongings

SERVICES = {"1.0": "lf.a2a.v1.A2AService", "0.3": "a2a.v1.A2AService"}
OLD_METHODS = {
    "subscribe": "TaskSubscription",
    "list_push_configs": "ListTaskPushNotificationConfig",
}
HEADERS = {"content-type": "application/grpc", "te": "trailers"}
VARINT, FIXED_64, SIZED, GROUP, GROUP_END, FIXED_32 = range(6)


class Call(NamedTuple):
    target: str
    headers: dict[str, str]
    body: bytes


@dataclass
class Field:
    number: int
    value: "int | str | bytes | list[Field]"
    wire_type: int = SIZED
    # How many needless bytes its tag and its length have.
    padding: int = 0


def fields(values: dict) -> list[Field]:
    return [Field(n, fields(v) if isinstance(v, dict) else v) for n, v in values.items()]


def varint(number: int, padding: int = 0) -> bytes:
    digits = [number >> shift & 0x7F for shift in range(0, number.bit_length() or 1, 7)]
    digits += [0] * padding
    return bytes([digit | 0x80 for digit in digits[:-1]] + digits[-1:])


def encode(message: list[Field]) -> bytes:
    return b"".join(map(encode_field, message))


def encode_field(field: Field) -> bytes:
    value = field.value
    if isinstance(value, int):
        return varint(field.number << 3, field.padding) + varint(value)
    value = value.encode() if isinstance(value, str) else value
    value = encode(value) if isinstance(value, list) else value
    payloads = {
        SIZED: varint(len(value), field.padding) + value,
        VARINT: b"\x01",
        FIXED_64: bytes(8),
        FIXED_32: bytes(4),
        GROUP: value + varint(field.number << 3 | GROUP_END),
    }
    return varint(field.number << 3 | field.wire_type, field.padding) + payloads[field.wire_type]


def frame(message: list[Field]) -> bytes:
    content = encode(message)
    return b"\0" + len(content).to_bytes(4, "big") + content


def path_of(version: str, operation: str) -> str:
    renamed = OLD_METHODS if version == "0.3" else {}
    return f"/{SERVICES[version]}/{renamed.get(operation, OPERATIONS[operation][0])}"


def honest(version: str, operation: str, about: Belongings, names_task: bool) -> list[Field]:
    task, name = about.task, f"tasks/{about.task}"
    config_name = f"{name}/pushNotificationConfigs/hook"
    message = {1: "m", 2: about.context, 4: 1, 5: {1: "hi"}} | ({3: task} if names_task else {})
    old_config = {1: "hook", 2: about.webhook}
    send = (
        {2: message | {8: task}, 3: {2: {4: about.webhook}}},
        {1: message, 2: {2: old_config, 4: 1}},
    )
    new, old = {
        "send_message": send,
        "stream_message": send,
        "get_task": ({2: task, 3: 1}, {1: name, 2: 1}),
        "list_tasks": ({2: about.context, 4: 5}, {1: about.context, 3: 5}),
        "cancel_task": ({2: task}, {1: name}),
        "subscribe": ({2: task}, {1: name}),
        "set_push_config": (
            {2: "hook", 3: task, 4: about.webhook},
            {1: name, 2: "hook", 3: {1: config_name, 2: old_config}},
        ),
        "get_push_config": ({2: task, 3: "hook"}, {1: config_name}),
        "list_push_configs": ({1: task}, {1: name}),
        "delete_push_config": ({2: task, 3: "hook"}, {1: config_name}),
    }[operation]
    return fields(new if version == "1.0" else old)


def twins(own: list[Field], foreign: list[Field]) -> Iterator[tuple[list[Field], Field, Field]]:
    """Each field that names something: its message, itself, and itself in the foreign call."""
    for field, twin in zip(own, foreign, strict=True):
        if field != twin:
            yield own, field, twin
            if isinstance(field.value, list):
                yield from twins(field.value, twin.value)


class Encoder:
    """Makes one call about a peer's own task, with another peer's worked in."""

    def __init__(self, random: Random, sdk: str, own: Belongings, foreign: Belongings):
        self.random, self.own, self.foreign = random, own, foreign
        self.version = "0.3" if sdk == "py03" else random.choice(list(SERVICES))

    def odd(self, operation: str) -> Call:
        random = self.random
        names_task = random.random() < 0.7
        call, self.theirs = (
            honest(self.version, operation, about, names_task) for about in (self.own, self.foreign)
        )
        self.path, self.before, self.after = path_of(self.version, operation), b"", b""
        places = list(twins(call, self.theirs))
        for oddity in random.choices(ODDITIES, k=random.choice([1, 1, 2, 3])):
            message, field, twin = random.choice(places)
            oddity(self, message, field, deepcopy(twin))
        body = self.before + frame(call) + self.after
        return Call(self.path, HEADERS | {"a2a-version": self.version}, body)

    def insert(self, message: list[Field], field: Field) -> None:
        message.insert(self.random.randint(0, len(message)), field)

    def repeat(self, message, _field, twin):
        self.insert(message, twin)

    def padded_repeat(self, message, _field, twin):
        twin.padding = self.random.randint(1, 5)
        self.insert(message, twin)

    def padded(self, _message, field, _twin):
        field.padding = self.random.randint(1, 5)

    def wrong_wire_type(self, message, field, twin):
        """A reader that takes the first field of a number stops at one that the server skips."""
        field.wire_type = self.random.choice([VARINT, FIXED_64, FIXED_32])
        self.insert(message, twin)

    def group(self, message, field, twin):
        """The server skips what is inside. A reader that does not would see either name."""
        if self.random.random() < 0.5:
            field.value, twin.value = twin.value, field.value
        self.insert(message, Field(self.random.choice([twin.number, 99]), [twin], GROUP))

    def overflowing_tag(self, message, _field, twin):
        """Cut to 32 bits, the tag is the known one."""
        twin.number += 1 << self.random.choice([29, 30, 61])
        self.insert(message, twin)

    def second_frame(self, *_):
        setattr(self, self.random.choice(["before", "after"]), frame(self.theirs))

    def trailing_field(self, *_):
        self.after = encode(self.theirs)

    def two_alternatives(self, message, field, twin):
        """A part with text and a file. A call without parts is shuffled instead."""
        if any(one.number == 5 for one in message):
            file = {1: "http://file.invalid"} if self.version == "0.3" else "bytes"
            message.append(Field(5, fields({2: file, 1: "hi"})))
        else:
            self.shuffled(message, field, twin)

    def unknown_field(self, message, _field, twin):
        """Small numbers are known in some messages, such as the tenant's."""
        twin.number = self.random.choice([1, 2, 3, 4, 7, 8, 9, 15, 16, 99, (1 << 29) - 1])
        self.insert(message, twin)

    def shuffled(self, message, *_):
        self.random.shuffle(message)

    def swapped(self, _message, field, twin):
        field.value = twin.value

    def loose_name(self, _message, field, twin):
        own, theirs = field.value, twin.value
        if not (isinstance(own, str) and isinstance(theirs, str)):
            return
        field.value = self.random.choice(
            [
                f"{theirs}/../{self.own.task}",
                f"{own}/../{self.foreign.task}",
                f"{theirs}/{own}",
                f"{own}/{theirs}",
                f"x/{theirs}",
                f"/{theirs}",
                f"{theirs}/",
                f"{theirs}\n",
                f"{theirs}\n{own}",
                f"{own}\0{theirs}",
                f"{theirs}:{own}",
                f"{theirs}?{own}",
                f"{own}/pushNotificationConfigs",
                f"{own}/pushNotificationConfigs/",
                f"{theirs}/pushNotificationConfigs/{own}",
                f"{own}/pushNotificationConfigs/{theirs}",
                theirs.replace("-", "%2D"),
                theirs.upper(),
                theirs.removeprefix("tasks/"),
                theirs.encode() + b"\xff",
            ]
        )

    def other_method(self, *_):
        """The same bytes mean something else to another method, or in the other version."""
        other = path_of(self.random.choice(list(SERVICES)), self.random.choice(list(OPERATIONS)))
        self.path = self.random.choice(
            [other, other, f"{other}?{self.path}", f"{self.path}/..{other}", f"{self.path};x"]
        )


ODDITIES = [
    Encoder.repeat,
    Encoder.padded_repeat,
    Encoder.padded,
    Encoder.wrong_wire_type,
    Encoder.group,
    Encoder.overflowing_tag,
    Encoder.second_frame,
    Encoder.trailing_field,
    Encoder.two_alternatives,
    Encoder.unknown_field,
    Encoder.unknown_field,
    Encoder.shuffled,
    Encoder.swapped,
    Encoder.loose_name,
    Encoder.loose_name,
    Encoder.other_method,
]
