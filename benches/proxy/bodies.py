"""What the loads send, and what the agents answer."""

import base64
import json
import random
from collections.abc import Callable

PROSE = "Please summarise the quarterly report, list the open questions, and say which team owns each of them. "


def sized(document: Callable[[str], object], size: int) -> str:
    """The document as JSON, with as much prose in it as makes `size` bytes."""
    room = size - len(json.dumps(document(""), separators=(",", ":")))
    return json.dumps(document((PROSE * (room // len(PROSE) + 1))[:room]), separators=(",", ":"))


def message(role: str, text: str) -> dict[str, object]:
    return {"messageId": "8f14e45f-ceea-467f-a0e6-1c3b9d2a7c55", "role": role, "parts": [{"text": text}]}


def call(size: int = 350, method: str = "SendMessage") -> str:
    return sized(
        lambda text: {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"message": message("ROLE_USER", text)}},
        size,
    )


def message_reply(size: int = 350) -> str:
    return sized(lambda text: {"jsonrpc": "2.0", "id": 1, "result": {"message": message("ROLE_AGENT", text)}}, size)


def task_reply() -> str:
    """nginx puts 32 new hex digits in the place of each $request_id."""
    placeholder = "#" * 32

    def task(text: str) -> dict[str, object]:
        return {
            "id": f"t{placeholder}",
            "contextId": f"c{placeholder}",
            "status": {"state": "TASK_STATE_COMPLETED"},
            "artifacts": [{"artifactId": "a1", "parts": [{"text": text}]}],
        }

    reply = sized(lambda text: {"jsonrpc": "2.0", "id": 1, "result": {"task": task(text)}}, 350)
    return reply.replace(placeholder, "$request_id")


def photo_message() -> dict[str, object]:
    """A question about 1 MB of bytes that compress no further, as a photo's do not."""
    photo = base64.b64encode(b"\xff\xd8\xff\xe0" + random.Random(1).randbytes(1_000_000)).decode()
    parts = [{"text": "What does this show?"}, {"raw": photo, "mediaType": "image/jpeg", "filename": "photo.jpg"}]
    return message("ROLE_USER", "") | {"parts": parts}


def photo_call() -> str:
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": photo_message()}})


def photo_reply() -> str:
    reply = json.loads(task_reply())
    reply["result"]["task"]["history"] = [photo_message()]
    return json.dumps(reply)


def field(number: int, payload: bytes) -> bytes:
    """A protobuf field of up to 16 KiB."""
    size = len(payload)
    return bytes([number << 3 | 2, *([size] if size < 128 else [size & 127 | 128, size >> 7])]) + payload


def grpc_frame(message: bytes) -> bytes:
    return b"\0" + len(message).to_bytes(4) + message


def grpc_message(role: int) -> bytes:
    """A SendMessageRequest or a SendMessageResponse, with the text of a 350-byte call."""
    text = json.loads(call())["params"]["message"]["parts"][0]["text"]
    fields = (
        field(1, b"8f14e45f-ceea-467f-a0e6-1c3b9d2a7c55") + bytes([4 << 3, role]) + field(5, field(1, text.encode()))
    )
    return grpc_frame(field(2, fields))
