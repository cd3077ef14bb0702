"""A mock model behind OpenAI's chat API. It acts on the first word of the last user message.

add A B     calls the tool `add`, and then reports its result
recite      says STORY
leak        gives MODEL_KEY away
recall      repeats every user message of the conversation
wait        says nothing until the test lets it go on
(a picture) gives the picture's SHA-256
(the rest)  repeats the message

It streams four characters at a time.
"""

import base64
import hashlib
import json
import random
import string
import threading
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# Shaped like a GitHub token.
KEY_RANDOM_PART = "".join(random.Random(2).choices(string.ascii_letters + string.digits, k=36))
MODEL_KEY = "ghp_" + KEY_RANDOM_PART
BEFORE_KEY, AFTER_KEY = "The deploy job uses ", " and nothing else."

# Much of this begins as a secret does, so the guard has events to hold.
STORY = (
    "".join(
        f"Step {number}: ask-the-desk about task-{number}, a key or a ghost. A Bearer of news eyes"
        f" https://example.com/{number}?page=2 in Zürich, 東京 and 🌍.\n"
        for number in range(8)
    )
    + "Your grade is A"
)


def parts(message):
    content = message.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def text(message):
    return " ".join(part["text"] for part in parts(message) if part["type"] == "text")


class ModelHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        message = {"role": "assistant"} | self.server.answer(request["messages"])
        finish = "tool_calls" if "tool_calls" in message else "stop"
        # An agent hangs up when its task is cancelled.
        with suppress(ConnectionError):
            (self.stream if request.get("stream") else self.reply)(message, finish)

    def begin(self, content_type, kind):
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.end_headers()
        return {"id": f"chatcmpl-{uuid.uuid4()}", "object": kind, "created": 0, "model": "mock"}

    def reply(self, message, finish):
        common = self.begin("application/json", "chat.completion")
        choice = {"index": 0, "message": message, "finish_reason": finish}
        self.wfile.write(json.dumps(common | {"choices": [choice]}).encode())

    def stream(self, message, finish):
        common = self.begin("text/event-stream", "chat.completion.chunk")
        content = message.pop("content", "")
        deltas = [message, *({"content": content[i : i + 4]} for i in range(0, len(content), 4))]
        choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
        for choice in [*choices, {"index": 0, "delta": {}, "finish_reason": finish}]:
            self.wfile.write(f"data: {json.dumps(common | {'choices': [choice]})}\n\n".encode())
        self.wfile.write(b"data: [DONE]\n\n")

    def log_message(self, *_):
        pass


class Model(ThreadingHTTPServer):
    """`prompts` has the user messages of each request so far."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), ModelHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.prompts = []
        self.gate = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.go_on()
        self.shutdown()
        self.server_close()

    def go_on(self):
        """Answers each request that waits now. Later ones wait again."""
        gate, self.gate = self.gate, threading.Event()
        gate.set()

    def was_told(self, words):
        return any(words in message for prompt in self.prompts for message in prompt)

    def answer(self, messages):
        gate = self.gate
        said = [text(message) for message in messages if message["role"] == "user"]
        self.prompts.append(said)
        last = messages[-1]
        if last["role"] == "tool":
            return {"content": f"The tool says {text(last)}."}
        for part in parts(last):
            if part["type"] == "image_url":
                picture = base64.b64decode(part["image_url"]["url"].partition(",")[2])
                return {"content": f"I see {hashlib.sha256(picture).hexdigest()}."}
        match text(last).split():
            case ["add", first, second]:
                arguments = json.dumps({"first": int(first), "second": int(second)})
                function = {"name": "add", "arguments": arguments}
                call = {"index": 0, "id": "call_1", "type": "function", "function": function}
                return {"tool_calls": [call]}
            case ["recite"]:
                return {"content": STORY}
            case ["leak"]:
                return {"content": BEFORE_KEY + MODEL_KEY + AFTER_KEY}
            case ["recall", *_]:
                return {"content": " | ".join(said)}
            case ["wait", *_]:
                gate.wait(300)
        return {"content": f"You said: {text(last)}"}
