"""Several guards on one real Redis server."""

import json
import os
import re
import signal
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from urllib.parse import quote

import pytest

from harness.agent import CARD_PATH, JSONRPC_PATH
from harness.client import SdkError, message, state
from harness.guard import guard_binary, http, new_token
from harness.pki import Authority
from harness.process import SUITE, Process, free_port, wait_for
from harness.redis import Redis

ALICE, BOB = new_token(), new_token()
SERVED = (200, None)
UNAVAILABLE = (503, "store_unavailable")
LIMITED = (429, "rate_limited")
NOT_FOUND = (200, "task_not_found")
DOCS = SUITE.parents[1] / "docs/deploy.md"


@pytest.fixture
def start_redis(tmp_path_factory):
    with ExitStack() as running:
        yield lambda *options, **named: running.enter_context(
            Redis(tmp_path_factory.mktemp("redis"), *options, **named)
        )


@pytest.fixture
def redis(start_redis):
    return start_redis()


@pytest.fixture
def agent(sdk_agent):
    return sdk_agent("js")


@pytest.fixture
def join(agent, start_guard):
    """Starts a guard on the store at `url`. The long deadline is for a busy machine."""

    def start(url, settings="", deadline=15_000, **env):
        toml = f"[store]\ndeadline_milliseconds = {deadline}\n{settings}"
        env = {"A2A_PEER_TOKENS": f"alice:{ALICE},bob:{BOB}"} | env
        return start_guard(agent.url, toml=toml, env=env, args=["--store", url])

    return start


def rpc(guard, token, method, **params):
    headers = {"Authorization": f"Bearer {token}", "A2A-Version": "1.0"}
    call = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return http.post(guard.url + JSONRPC_PATH, json=call, headers=headers)


def verdict(response):
    return response.status_code, response.headers.get("A2A-Guard-Refusal")


def say(guard, token=ALICE, **fields):
    return verdict(rpc(guard, token, "SendMessage", message=message("hello", **fields)))


def new_task(guard):
    return rpc(guard, ALICE, "SendMessage", message=message("hello")).json()["result"]["task"]


def get(guard, token, task):
    return verdict(rpc(guard, token, "GetTask", id=task["id"]))


def is_ready(guard):
    return http.get(f"{guard.metrics_url}/readyz").status_code == 200


def wait_until_ready(*guards):
    wait_for(lambda: all(map(is_ready, guards)), "the guards to be ready")


def all_at_once(call, guards, times):
    with ThreadPoolExecutor(24) as pool:
        return Counter(pool.map(call, guards * times))


def test_the_stores_own_suite_passes_on_the_server(redis):
    # With no target named, cargo reuses what a plain `cargo test` has built.
    command = ["cargo", "test", "--locked", "store::", "--", "--ignored"]
    env = os.environ | {"A2A_TEST_STORE": redis.url}

    result = subprocess.run(command, cwd=SUITE, env=env, capture_output=True, text=True)

    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"ok\. [1-9]\d+ passed; 0 failed; 0 ignored", result.stdout), result.stdout


def test_three_guards_admit_one_allowance(redis, agent, join):
    guards = [join(redis.url, A2A_RATE_LIMIT="50") for _ in range(3)]
    seen = agent.watch()

    assert all_at_once(say, guards, 60) == {SERVED: 50, LIMITED: 130}

    assert len(seen()) == 50
    assert 1 <= int(rpc(guards[0], ALICE, "ListTasks").headers["Retry-After"]) <= 60
    assert [say(guard, BOB) for guard in guards] == [SERVED] * 3


def test_three_guards_count_wrong_tokens_together(redis, join):
    guards = [join(redis.url) for _ in range(3)]

    verdicts = all_at_once(lambda guard: say(guard, new_token()), guards, 15)

    assert verdicts == {(401, "token_invalid"): 10, (429, "auth_throttled"): 35}
    assert say(guards[0]) == SERVED


def test_three_guards_count_turns_together(redis, join):
    guards = [join(redis.url, A2A_MAX_PINGPONG_TURNS="5") for _ in range(3)]
    context = new_task(guards[0])["contextId"]

    verdicts = all_at_once(lambda guard: say(guard, contextId=context), guards, 8)

    assert verdicts == {SERVED: 4, (429, "turn_limit"): 20}


def test_a_guards_own_clock_plays_no_part(redis, join):
    [library] = Path("/usr/lib").glob("*/faketime/libfaketime.so.1")
    ahead = {"LD_PRELOAD": str(library), "FAKETIME": "+2h", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
    right, wrong = (join(redis.url, A2A_RATE_LIMIT="2", **env) for env in ({}, ahead))
    [started] = wrong.records("listening")
    assert datetime.fromisoformat(started["timestamp"]).timestamp() > time.time() + 3600

    assert [say(right), say(wrong), say(wrong), say(right)] == [SERVED, SERVED, LIMITED, LIMITED]


def test_an_allowance_takes_one_round_trip(redis, join):
    guard = join(redis.url, "[ownership]\nenabled = false")
    wait_until_ready(guard)
    start, before = time.monotonic(), redis.figure("total_reads_processed")

    assert {say(guard) for _ in range(100)} == {SERVED}

    reads = redis.figure("total_reads_processed") - before
    probes = 3 * (time.monotonic() - start) + 10
    assert 100 <= reads <= 100 + probes


def test_a_task_is_its_owners_through_every_guard(redis, agent, join, sdk_client):
    first, second = join(redis.url), join(redis.url)
    task = next(sdk_client("py1", first.url, token=ALICE).stream("ask"))["task"]
    alice, bob = (sdk_client("py1", second.url, token=token) for token in (ALICE, BOB))
    seen = agent.watch()

    for attempt in [
        lambda: bob.call("get_task", id=task["id"]),
        lambda: bob.call("cancel_task", id=task["id"]),
        lambda: bob.send("hello", contextId=task["contextId"]),
    ]:
        with pytest.raises(SdkError, match="TaskNotFoundError"):
            attempt()

    assert seen() == []
    assert bob.call("list_tasks").get("tasks", []) == []
    assert [listed["id"] for listed in alice.call("list_tasks")["tasks"]] == [task["id"]]
    wait_for(lambda: state(alice.call("get_task", id=task["id"])) == "input_required", "the task")
    assert state(alice.send("hello", taskId=task["id"], contextId=task["contextId"])) == "completed"


def test_keys_have_the_prefix_and_a_version_and_expire(redis, join):
    settings = 'prefix = "blue"\n[ownership]\nexpire_seconds = 5000'
    blue = join(f"{redis.url}/3", settings, A2A_MAX_PINGPONG_TURNS="9")
    task = new_task(blue)
    say(blue, "wrong")
    http.get(blue.url + CARD_PATH)

    lives = {
        key: int(*redis.ask("-n", "3", "TTL", key)) for key in redis.ask("-n", "3", "KEYS", "*")
    }

    kinds = Counter(
        re.fullmatch(r"blue:v1:([a-z-]+):([0-9a-f]{32}|index)", key)[1] for key in lives
    )
    assert kinds == {"record": 4, "calls": 2, "public-calls": 2, "wrong-tokens": 2, "probe": 2}
    for key, seconds in lives.items():
        assert seconds in (range(4900, 5001) if ":record:" in key else range(62)), key
    assert redis.ask("KEYS", "*") == []
    assert get(join(f"{redis.url}/3", 'prefix = "green"'), ALICE, task) == NOT_FOUND


def test_using_a_task_renews_it_for_its_owner_only(redis, join):
    guard = join(redis.url)
    task = new_task(guard)
    keys = redis.ask("KEYS", "*:record:*")
    for key in keys:
        redis.ask("EXPIRE", key, "1000")

    def renewed():
        return [int(*redis.ask("TTL", key)) > 1000 for key in keys]

    assert (get(guard, BOB, task), renewed()) == (NOT_FOUND, [False, False])
    assert (get(guard, ALICE, task), renewed()) == (SERVED, [True, True])


def test_a_server_that_forgets_its_scripts_refuses_no_call(redis, join):
    guard = join(redis.url, A2A_RATE_LIMIT="30", A2A_MAX_PINGPONG_TURNS="9")
    flush = ["redis-cli", "-p", str(redis.port), "-r", "1000000", "SCRIPT", "FLUSH"]

    with Process(flush, redis.directory / "flush.log"):
        wait_for(lambda: redis.figure("total_commands_processed") > 1000, "the flushing")
        verdicts = [say(guard) for _ in range(31)]

    assert verdicts == [SERVED] * 30 + [LIMITED]


OUTAGES = {
    "killed": (Redis.kill, Redis.start),
    "paused": (Redis.pause, Redis.resume),
    "full": (
        lambda redis: redis.ask("CONFIG", "SET", "maxmemory", "1"),
        lambda redis: redis.ask("CONFIG", "SET", "maxmemory", "0"),
    ),
    "demoted": (
        # Of itself, so that it never finds a primary.
        lambda redis: redis.ask("REPLICAOF", "127.0.0.1", str(redis.port)),
        lambda redis: redis.ask("REPLICAOF", "NO", "ONE"),
    ),
}


@pytest.mark.parametrize("outage", OUTAGES)
def test_an_outage_refuses_calls_and_loses_nothing(outage, redis, agent, join):
    begin, end = OUTAGES[outage]
    guards = [join(redis.url, deadline=3000, A2A_RATE_LIMIT="20") for _ in range(2)]
    task = new_task(guards[0])
    assert Counter(say(guards[1], BOB) for _ in range(21)) == {SERVED: 20, LIMITED: 1}
    seen = agent.watch()

    begin(redis)

    assert all_at_once(say, guards, 3) == {UNAVAILABLE: 6}
    assert get(guards[0], ALICE, task) == UNAVAILABLE
    assert seen() == []
    assert not any(map(is_ready, guards))
    assert http.get(f"{guards[0].metrics_url}/livez").status_code == 200
    wait_for(lambda: guards[0].records("the store does not answer"), "the outage in the log")
    assert guards[0].metric("a2a_guard_store_up") == 0

    end(redis)

    wait_until_ready(*guards)
    wait_for(lambda: guards[0].metric("a2a_guard_store_up") == 1, "the gauge to rise")
    for guard in guards:
        assert get(guard, ALICE, task) == SERVED
        assert say(guard, BOB) == LIMITED


@pytest.mark.parametrize("settings", ["", "local_fallback = true"])
@pytest.mark.parametrize("outage", ["full", "demoted"])
def test_a_peers_first_call_finds_out_that_writes_fail(outage, settings, redis, agent, join):
    guard = join(redis.url, settings)
    wait_until_ready(guard)
    seen = agent.watch()

    OUTAGES[outage][0](redis)

    assert (say(guard), seen()) == (UNAVAILABLE, [])
    redis.ask("CONFIG", "SET", "replica-read-only", "no")
    redis.ask("FLUSHALL")
    redis.ask("CONFIG", "SET", "replica-read-only", "yes")
    wait_for(lambda: not is_ready(guard), "a probe that finds no keys to fail too")


def test_a_call_under_way_is_recorded_on_a_server_that_has_just_filled_up(redis, agent, join):
    guard = join(redis.url)
    wait_until_ready(guard)
    claim = (SUITE.parents[1] / "src/store/shared/claim.lua").read_text()

    OUTAGES["full"][0](redis)

    assert redis.ask("EVAL", claim, "1", "task", "60", "alice") == redis.ask("GET", "task")
    assert redis.ask("GET", "task") == ["alice"]


def test_a_task_whose_owner_cannot_be_recorded_is_withheld(redis, agent, join):
    guard = join(redis.url)
    with ThreadPoolExecutor() as pool:
        agent.child.send_signal(signal.SIGSTOP)
        try:
            reply = pool.submit(rpc, guard, ALICE, "SendMessage", message=message("hello"))
            wait_for(lambda: redis.ask("KEYS", "*:calls:*"), "the call to be admitted")
            redis.kill()
        finally:
            agent.child.send_signal(signal.SIGCONT)

    assert verdict(reply.result()) == UNAVAILABLE
    assert "echo" not in reply.result().text


def test_a_guard_that_starts_before_its_store_waits_for_it(redis, join):
    redis.kill()
    guard = join(redis.url)
    assert (say(guard), is_ready(guard)) == (UNAVAILABLE, False)

    redis.start()

    wait_until_ready(guard)
    assert say(guard) == SERVED


def test_a_server_without_persistence_gives_tasks_to_nobody(start_redis, join):
    redis = start_redis("--appendonly", "no")
    guard = join(redis.url)
    task = new_task(guard)

    redis.kill()
    redis.start()

    wait_until_ready(guard)
    assert [get(guard, token, task) for token in (ALICE, BOB)] == [NOT_FOUND] * 2


def doctor_on_store(url):
    """With no guard running, the other checks fail or are skipped."""
    nowhere = f"127.0.0.1:{free_port()}"
    command = [guard_binary(), "doctor", "--json", "--store", url, "--listen", nowhere]
    command += ["--metrics-listen", f"127.0.0.1:{free_port()}", "--upstream", "unix:/nonexistent"]
    report = json.loads(subprocess.run(command, capture_output=True, env={}, timeout=60).stdout)
    return next(check for check in report["checks"] if check["name"] == "store")


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ([], "ok", ["append-only file"]),
        (["--appendonly", "no", "--save", "60 1"], "ok", ["only snapshots"]),
        (["--appendonly", "no"], "fail", ["does not persist"]),
        (["--maxmemory-policy", "volatile-lru"], "fail", ["may evict", "volatile-lru"]),
        (["--maxmemory-policy", "allkeys-lfu", "--appendonly", "no"], "fail", ["evict", "persist"]),
        (["--rename-command", "INFO", ""], "skip", ["does not say"]),
        (["--requirepass", "unknown"], "fail", ["refuses the login"]),
    ],
)
def test_doctor_says_whether_the_server_keeps_owners(options, status, words, start_redis):
    check = doctor_on_store(start_redis(*options).url)

    assert check["status"] == status, check
    assert all(word in check["detail"] for word in words), check


def test_the_log_warns_once_of_a_server_that_may_evict(start_redis, join):
    warning = "the store's server may evict keys, and tasks then lose their owners"
    sound, evicting = start_redis(), start_redis("--maxmemory-policy", "allkeys-lru")
    silent = start_redis("--user", "default", "on", "nopass", "~*", "+@all", "-info")
    warned, unsure, later = (join(redis.url) for redis in (evicting, silent, sound))
    wait_for(lambda: warned.records(warning), "the warning at the start")
    wait_for(lambda: "the command INFO" in unsure.log.read_text(), "the doubt")
    assert (say(unsure), later.records(warning)) == (SERVED, [])

    sound.ask("CONFIG", "SET", "maxmemory-policy", "volatile-ttl")

    assert wait_for(lambda: later.records(warning), "the warning")[0]["policy"] == "volatile-ttl"
    assert [line["policy"] for line in warned.records(warning)] == ["allkeys-lru"]


def test_local_counting_goes_on_from_what_the_guard_has_admitted(redis, join):
    settings = "local_fallback = true\n[ownership]\nenabled = false"
    busy, idle = (join(redis.url, settings, A2A_RATE_LIMIT="3") for _ in range(2))
    assert [say(busy), say(busy)] == [SERVED] * 2

    redis.kill()

    assert [say(busy), say(busy)] == [SERVED, LIMITED]
    assert [say(idle) for _ in range(4)] == [SERVED] * 3 + [LIMITED]
    assert not is_ready(busy)

    redis.start()

    wait_until_ready(idle)
    assert [say(idle), say(idle)] == [SERVED, LIMITED], "the server's count holds again"


@pytest.mark.parametrize("outage", ["killed", "paused"])
def test_ownership_never_falls_back(outage, redis, agent, join):
    guard = join(redis.url, "local_fallback = true", deadline=3000)
    task = new_task(guard)
    seen = agent.watch()

    OUTAGES[outage][0](redis)

    # First, so that this very call is how the guard learns of the outage.
    assert say(guard) == UNAVAILABLE
    assert [get(guard, token, task) for token in (ALICE, BOB)] == [UNAVAILABLE] * 2
    assert say(guard, contextId="a-new-one") == UNAVAILABLE
    assert seen() == []
    assert verdict(http.get(guard.url + CARD_PATH)) == SERVED


def cause_of_refusal(guard):
    assert (say(guard), is_ready(guard)) == (UNAVAILABLE, False)
    return wait_for(lambda: guard.records("refused"), "the refusal in the log")[0]["subject"]


def test_password(start_redis, join, tmp_path):
    secret = new_token()
    password = f"#{secret} @/:%ü"
    redis = start_redis(password=password)
    (tmp_path / "password").write_text(f"\ufeff{password}\r\n\r\n")

    in_url = join(f"redis://:{quote(password, safe='')}@{redis.address}")
    in_file = join(redis.url, f'password_file = "{tmp_path}/password"')
    wrong, missing = join(f"redis://:{secret}@{redis.address}"), join(redis.url)

    assert get(in_file, ALICE, new_task(in_url)) == SERVED
    assert "refuses the login" in cause_of_refusal(wrong)
    assert "refuses the login" in cause_of_refusal(missing)
    for guard in (in_url, in_file, wrong):
        assert secret not in guard.log.read_text()


def test_a_server_that_quotes_the_password_does_not_get_it_logged(start_redis, join):
    redis, password = start_redis("--rename-command", "AUTH", ""), new_token()
    guard = join(f"redis://:{password}@{redis.address}")

    assert "refuses the login" in cause_of_refusal(guard)
    assert password not in guard.log.read_text()


def test_the_documented_rights_are_enough(redis, join):
    password = new_token()
    [rule] = re.findall(r"^user (a2a-guard .*)$", DOCS.read_text(), re.MULTILINE)
    redis.ask("ACL", "SETUSER", *rule.replace("PASSWORD", password).split())
    guard = join(f"redis://a2a-guard:{password}@{redis.address}/1", A2A_MAX_PINGPONG_TURNS="9")

    task = new_task(guard)

    assert {get(guard, ALICE, task) for _ in range(20)} == {SERVED}
    assert redis.ask("ACL", "LOG") == []


def test_tls(start_redis, join, tmp_path):
    authority, other = Authority(tmp_path), Authority(tmp_path, "other")
    server, client = authority.server("store", "127.0.0.1"), authority.client("guard", "urn:guard")
    password = new_token()
    # The server asks for a client certificate unless it is told not to.
    redis = start_redis("--tls-ca-cert-file", authority.certificate, tls=server, password=password)
    url = f"rediss://:{password}@{redis.address}"
    trust = f'ca_file = "{authority.certificate}"\n'
    proof = f'certificate = "{client.certificate}"\nkey = "{client.key}"\n'

    task = new_task(join(url, trust + proof))

    assert get(join(url, proof, SSL_CERT_FILE=str(authority.certificate)), ALICE, task) == SERVED
    assert "UnknownIssuer" in cause_of_refusal(join(url, proof))
    assert "UnknownIssuer" in cause_of_refusal(join(url, f'{proof}ca_file = "{other.certificate}"'))
    by_another_name = join(url.replace("127.0.0.1", "localhost"), trust + proof)
    assert "not valid for name" in cause_of_refusal(by_another_name)
    without_proof = join(url, trust)
    assert say(without_proof) == UNAVAILABLE
    redis.ask("CONFIG", "SET", "tls-auth-clients", "no")
    wait_until_ready(without_proof)
    assert get(without_proof, ALICE, task) == SERVED
