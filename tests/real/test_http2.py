"""JSON-RPC, REST and streams over HTTP/2, from curl."""

import json
import subprocess
from functools import partial

import pytest

from harness.agent import AGENT_KEY, CARD_PATH, JSONRPC_PATH, REST_PATH
from harness.client import artifact_text, chunks, message, state
from harness.guard import new_token
from harness.pki import Authority
from harness.process import clean_environment

ALICE, BOB = new_token(), new_token()


class Curl:
    def __init__(self, url, *options):
        self.url, self.options = url, options

    def start(self, path, token, *options):
        command = ["curl", "-qsSN", "-m", "20", "-w", r"\n%{http_version} %{http_code}"]
        command += ["--oauth2-bearer", token, "-H", "A2A-Version: 1.0", *self.options, *options]
        command.append(self.url + path)
        return subprocess.Popen(command, env=clean_environment(), stdout=subprocess.PIPE, text=True)

    def ask(self, path, token, *options):
        """The status and the body, which must have come over HTTP/2."""
        body, _, last = self.start(path, token, *options).communicate()[0].rpartition("\n")
        version, status = last.split()
        assert version == "2"
        return int(status), body


def rpc(method, **params):
    return "--json", json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})


def results(lines):
    return (json.loads(line[5:])["result"] for line in lines if line.startswith("data:"))


@pytest.fixture(params=["preface", "alpn"])
def curl(request, sdk_agent, start_guard, tmp_path):
    env = {"A2A_PEER_TOKENS": f"alice:{ALICE},bob:{BOB}"}
    start = partial(start_guard, sdk_agent("py1").url, env=env)
    if request.param == "preface":
        return Curl(start().url, "--http2-prior-knowledge")
    authority = Authority(tmp_path)
    guard = start(toml=authority.server("guard", "127.0.0.1").as_settings())
    return Curl(f"https://{guard.address}", "--cacert", authority.certificate)


def test_calls_get_the_same_checks(curl):
    assert curl.url + JSONRPC_PATH in curl.ask(CARD_PATH, ALICE)[1]
    _, sent = curl.ask(JSONRPC_PATH, ALICE, *rpc("SendMessage", message=message("hi")))
    task = json.loads(sent)["result"]["task"]
    assert artifact_text(task["artifacts"]) == "echo: hi"

    get = partial(curl.ask, f"{REST_PATH}/tasks/{task['id']}")
    assert [get(token)[0] for token in (ALICE, BOB, new_token())] == [200, 404, 401]

    leak = rpc("SendStreamingMessage", message=message("leak slowly"))
    text = artifact_text(chunks(results(curl.ask(JSONRPC_PATH, ALICE, *leak)[1].splitlines())))
    assert text.endswith(" so keep it safe.")
    assert AGENT_KEY[4:10] not in text


def test_stream_is_not_buffered(curl):
    """The task runs until it is canceled, and only its first event tells its id."""
    wait = rpc("SendStreamingMessage", message=message("wait"))
    with curl.start(JSONRPC_PATH, ALICE, *wait) as stream:
        first = next(results(stream.stdout))
        curl.ask(JSONRPC_PATH, ALICE, *rpc("CancelTask", id=first["task"]["id"]))
        *rest, last = stream.stdout

    assert state(list(results(rest))[-1]) == "canceled"
    assert (last, stream.returncode) == ("2 200", 0)
