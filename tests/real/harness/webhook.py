"""A webhook on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Post(NamedTuple):
    status: int
    headers: dict
    body: dict


class Webhook(ThreadingHTTPServer):
    """Answers 503 to its first `failures` requests, and notes all in `posts`."""

    def __init__(self, failures=0):
        posts = self.posts = []

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                status = 503 if len(posts) < failures else 200
                headers = {name.lower(): value for name, value in self.headers.items()}
                posts.append(Post(status, headers, body))
                self.send_response(status)
                self.end_headers()

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *details):
        self.shutdown()
        super().__exit__(*details)

    def accepted(self):
        return [post.body for post in self.posts if post.status == 200]
