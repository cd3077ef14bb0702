"""An agent that streams, and that reads a large call to its end before it answers.

POST /EVENTS/MILLISECONDS gives that many events, that far apart, each with one word. With /hold before it, the stream
then stays open. With /timed, the words are README.md's, in pieces of four characters, and each event holds the time
at which it was sent. POST /plain gives one new task, and POST /photo one whose history holds a photo.
POST /push gives a new task once its notifications are posted to the call's webhook.
"""

import asyncio
import itertools
import json
import re
import sys
import time
import urllib.parse
import uuid
from pathlib import Path

from bodies import PROSE, photo_reply, task_reply

HEAD = (
    b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\nX-Accel-Buffering: no\r\n\r\n"
)
NOTIFICATIONS = 3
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


async def push(call: bytes, task: str) -> None:
    url = urllib.parse.urlsplit(json.loads(call)["params"]["configuration"]["taskPushNotificationConfig"]["url"])
    for state in ["WORKING"] * (NOTIFICATIONS - 1) + ["COMPLETED"]:
        update = {"taskId": f"t{task}", "contextId": f"c{task}", "status": {"state": f"TASK_STATE_{state}"}}
        body = json.dumps({"statusUpdate": update})
        head = f"POST {url.path} HTTP/1.1\r\nHost: {url.netloc}\r\nContent-Type: application/json\r\n"
        reader, writer = await asyncio.open_connection(url.hostname, url.port)
        writer.write(f"{head}Connection: close\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        await reader.read()
        writer.close()


async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while True:
            head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
            body = await reader.readexactly(sum(map(int, re.findall(r"content-length: (\d+)", head))))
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
                task = uuid.uuid4().hex
                if head.startswith("post /push"):
                    await push(body, task)
                writer.write(whole(task_reply().replace("$request_id", task)))
    except (asyncio.IncompleteReadError, ConnectionError):
        pass
    finally:
        writer.close()


async def serve(port: int) -> None:
    await (await asyncio.start_server(converse, "127.0.0.1", port, backlog=4096, limit=2 << 20)).serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1])))
