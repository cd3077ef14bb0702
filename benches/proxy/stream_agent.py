"""An agent that streams, and that reads a large call to its end before it answers.

POST /EVENTS/MILLISECONDS gives that many events, that far apart, each with one word. With /hold before it, the stream
then stays open. With /timed, the words are README.md's, in pieces of four characters, and each event holds the time
at which it was sent. POST /plain gives one new task, and POST /photo one whose history holds a photo.
"""

import asyncio
import itertools
import json
import re
import sys
import time
import uuid
from pathlib import Path

from bodies import PROSE, photo_reply, task_reply

HEAD = (
    b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\nX-Accel-Buffering: no\r\n\r\n"
)
WORDS = [f" {word}" for word in PROSE.split()]
TOKENS = re.findall(r".{4}", (Path(__file__).parent / "../../README.md").read_text(), re.S)


def whole(body: str) -> bytes:
    return f"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


PHOTO = whole(photo_reply())


def event(task: str, text: str, is_timed: bool) -> bytes:
    artifact = {"artifactId": "a1", "parts": [{"text": text}]}
    update = {"taskId": task, "contextId": task, "artifact": artifact, "append": True}
    reply = {"jsonrpc": "2.0", "id": time.monotonic_ns() if is_timed else 1, "result": {"artifactUpdate": update}}
    data = f"data: {json.dumps(reply)}\n\n"
    return f"{len(data):x}\r\n{data}\r\n".encode()


async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while True:
            head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
            await reader.readexactly(sum(map(int, re.findall(r"content-length: (\d+)", head))))
            if head.startswith("post /photo"):
                writer.write(PHOTO)
            elif found := re.match(r"post (/hold|/timed)?/(\d+)/(\d+)", head):
                kind, events, pause = found.groups()
                task, is_timed = str(uuid.uuid4()), kind == "/timed"
                writer.write(HEAD)
                for text in itertools.islice(itertools.cycle(TOKENS if is_timed else WORDS), int(events)):
                    await asyncio.sleep(int(pause) / 1000)
                    writer.write(event(task, text, is_timed))
                    await writer.drain()
                if kind == "/hold":
                    await reader.read()
                    return
                writer.write(b"0\r\n\r\n")
            else:
                writer.write(whole(task_reply().replace("$request_id", uuid.uuid4().hex)))
    except (asyncio.IncompleteReadError, ConnectionError):
        pass
    finally:
        writer.close()


async def serve(port: int) -> None:
    await (await asyncio.start_server(converse, "127.0.0.1", port, backlog=4096, limit=2 << 20)).serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1])))
