"""An agent that streams. Each event holds the time at which it was sent.

POST /EVENTS/MILLISECONDS gives that many events, that far apart. With /hold before it, the stream then stays open.
POST /plain gives one new task.
"""

import asyncio
import json
import re
import sys
import time
import uuid

from servers import task_reply

HEAD = (
    b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\nX-Accel-Buffering: no\r\n\r\n"
)
PLAIN_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 350\r\n\r\n"


def event(task: str) -> bytes:
    artifact = {"artifactId": "a1", "parts": [{"text": f"Sent at {time.monotonic_ns()}, and more follows. "}]}
    update = {"taskId": task, "contextId": task, "artifact": artifact, "append": True}
    data = f"data: {json.dumps({'jsonrpc': '2.0', 'id': 1, 'result': {'artifactUpdate': update}})}\n\n"
    return f"{len(data):x}\r\n{data}\r\n".encode()


async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while True:
            head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
            await reader.readexactly(int(re.findall(r"content-length: (\d+)", head)[0]))
            if head.startswith("post /plain"):
                writer.write(PLAIN_HEAD + task_reply().replace("$request_id", uuid.uuid4().hex).encode())
                continue
            [(hold, events, pause)] = re.findall(r"^post (/hold)?/(\d+)/(\d+)", head)
            task = str(uuid.uuid4())
            writer.write(HEAD)
            for _ in range(int(events)):
                await asyncio.sleep(int(pause) / 1000)
                writer.write(event(task))
                await writer.drain()
            if hold:
                await reader.read()
                return
            writer.write(b"0\r\n\r\n")
    except (asyncio.IncompleteReadError, ConnectionError):
        pass
    finally:
        writer.close()


async def serve(port: int) -> None:
    await (await asyncio.start_server(converse, "127.0.0.1", port, backlog=4096)).serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1])))
