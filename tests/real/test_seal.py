"""The seal, with real nftables, in network namespaces of the tests' own. Needs root."""

import json
import shutil
import socket
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness.agent import CARD_PATH, JSONRPC_PATH, Agent
from harness.browser import Page, Site
from harness.client import Client, Driver, artifact_text, message
from harness.encodings import HEADERS, fields, frame, path_of
from harness.guard import Guard, guard_binary, new_token
from harness.netns import Namespace, join
from harness.process import Process, wait_for

GUARD_USER = {"user": 64901, "group": 64901, "extra_groups": []}
OTHER_USER = {"user": 64902, "group": 64902, "extra_groups": []}
AGENT_URL = "http://127.0.0.1:9900"
GRPC_PORT = 50051
GRPC_URL = f"http://127.0.0.1:{GRPC_PORT}"
TABLE = "a2a_guard_9900_to_9902"
SEND = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message("hi")}}
FROM_A_PAGE = ["--header", "Origin: https://site.test"]
# curl's exit codes.
REFUSED, TIMED_OUT = 7, 28

# Answers every GET with a card, on every address of both IP versions.
WIDE_AGENT = """
import http.server, socket, sys
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"name": "wide", "defaultInputModes": ["text/plain"]}')
class Server(http.server.ThreadingHTTPServer):
    address_family = socket.AF_INET6
    def server_bind(self):
        self.socket.bind(self.server_address)
server = Server(("::", int(sys.argv[1])), Handler)
print('{"message": "listening"}', flush=True)
server.serve_forever()
"""


@pytest.fixture(scope="module")
def public_directory():
    """Holds a copy of the binary, since other users may not be able to see into the checkout."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        shutil.copy(guard_binary(), Path(name, "a2a-guard"))
        yield Path(name)


class UnprivilegedGuard(Guard):
    def __init__(self, machine, listener=None):
        command = [machine.binary, "run", "--config", machine.config]
        options = GUARD_USER
        if listener:
            # As systemd hands a socket over.
            handover = 'LISTEN_FDS=1 LISTEN_PID=$$ exec "$@" 3<&0 </dev/null'
            command, options = ["sh", "-c", handover, "sh", *command], options | {"stdin": listener}
        Process.__init__(self, command, machine.directory / "guard.log", machine.env, **options)
        self.metrics_url = f"http://{self.wait_until_listening()['metrics']}"

    def wait_for_bypass(self, is_open):
        gauge = "a2a_guard_bypass_open"
        wait_for(lambda: self.metric(gauge) == is_open, f"{gauge} to be {int(is_open)}")


class Machine:
    """A namespace with an agent on port 9900, and the settings of a guard on port 9902."""

    def __init__(self, running, public_directory):
        self.running = running
        self.binary = public_directory / "a2a-guard"
        self.directory = Path(tempfile.mkdtemp(dir=public_directory))
        shutil.chown(self.directory, GUARD_USER["user"])
        self.directory.chmod(0o755)
        self.config = self.directory / "guard.toml"
        self.env = {}
        self.configure()
        self.namespace = running.enter_context(Namespace())
        running.enter_context(self.namespace.entered())
        self.run = self.namespace.run

    def configure(self, listen=("127.0.0.1:9902",), upstream=AGENT_URL):
        self.config.write_text(
            f'listen = {json.dumps(listen)}\nupstream = "{upstream}"\nstate_dir = "state"\n'
            'bypass.check_seconds = 1\nlog.format = "json"\n'
        )
        self.config.chmod(0o644)

    def carry_grpc(self):
        self.config.write_text(f'{self.config.read_text()}agent.grpc_upstream = "{GRPC_URL}"\n')

    def start_agent(self, port=9900, grpc_port=GRPC_PORT):
        env = {"AGENT_GRPC_PORT": str(grpc_port)}
        return self.running.enter_context(Agent(self.directory, "py1", port=port, env=env))

    def start_wide_agent(self, port=9900):
        agent = Process([sys.executable, "-c", WIDE_AGENT, str(port)], self.directory / "agent.log")
        self.running.enter_context(agent).wait_until_listening()

    def start_guard(self, listener=None):
        return self.running.enter_context(UnprivilegedGuard(self, listener))

    def command(self, name, *arguments, **options):
        command = [self.binary, name, "--config", self.config, *arguments]
        return self.run(*command, env=self.env, **options)

    def seal(self, *arguments, **options):
        return self.command("seal", "--user", str(GUARD_USER["user"]), *arguments, **options)

    def failed_checks(self, **user):
        result = self.command("doctor", "--json", check=False, **user)
        checks = json.loads(result.stdout)["checks"]
        failed = {check["name"]: check for check in checks if check["status"] == "fail"}
        assert result.returncode == (1 if failed else 0)
        return failed

    def ruleset(self):
        return self.run("nft", "list", "ruleset").stdout


@pytest.fixture
def machine(public_directory):
    with ExitStack() as running:
        yield Machine(running, public_directory)


def answer(place, base, *arguments, user=OTHER_USER, seconds=20):
    """Who answers a request for the card: `agent`, `guard` with its status, or curl's exit code."""
    write_out = "%{http_code} %header{a2a-guard-request-id}"
    command = ["curl", "-qs", "-o", "/dev/null", "-m", str(seconds), "-w", write_out, *arguments]
    result = place.run(*command, base + CARD_PATH, check=False, **user)
    status, _, request_id = result.stdout.partition(" ")
    return result.returncode or (f"guard {status}" if request_id else "agent")


def test_other_users_and_chromium_meet_the_guard_and_a_client_is_served(machine, tmp_path):
    agent, guard = machine.start_agent(), machine.start_guard()
    with Site() as site, Page(tmp_path, f"http://site.test:{site.port}", site) as page:
        assert answer(machine, AGENT_URL, *FROM_A_PAGE) == "agent"
        seen = agent.watch()
        page.attempt("post_json", AGENT_URL + JSONRPC_PATH, body=json.dumps(SEND))
        wait_for(seen, "the page's request at the unsealed agent")

        machine.seal("--apply")
        seen = agent.watch()
        for user in (OTHER_USER, {}):
            assert answer(machine, AGENT_URL, *FROM_A_PAGE, user=user) == "guard 403"
        # By another name, so that the page does not try the connection that the seal has cut.
        page.attempt("post_json", f"http://localhost:9900{JSONRPC_PATH}", body=json.dumps(SEND))
        guard.assert_refused(browser_origin=2, browser_preflight=1)
        assert seen() == []

    with Driver(tmp_path, "py1") as driver:
        task = Client(driver, AGENT_URL, "JSONRPC", None).send("hi")
    assert artifact_text(task["artifacts"]) == "echo: hi"
    assert all("a2a-guard-request-id" in request["headers"] for request in seen())


def grpc_answer(place, base, user=OTHER_USER):
    """Who answers a gRPC call for an unknown task: `agent`, `guard`, or curl's exit code."""
    command = ["curl", "-qsi", "-m", "20", "--http2-prior-knowledge", "--data-binary", "@-"]
    command += [f"-H{name}: {value}" for name, value in HEADERS.items()]
    call = frame(fields({2: "unknown"})).decode()
    result = place.run(*command, base + path_of("1.0", "get_task"), input=call, check=False, **user)
    if "grpc-status: 5" not in result.stdout:
        return result.returncode or result.stdout
    return "guard" if "a2a-guard-request-id" in result.stdout else "agent"


def test_seal_the_gauge_and_doctor_cover_the_grpc_port(machine, tmp_path):
    # This seal has only the first port.
    machine.seal("--apply")
    machine.carry_grpc()
    agent, guard = machine.start_agent(), machine.start_guard()
    assert (answer(machine, AGENT_URL), grpc_answer(machine, GRPC_URL)) == ("guard 200", "agent")
    guard.wait_for_bypass(True)
    failed = machine.failed_checks()
    assert list(failed) == ["bypass"]
    assert str(GRPC_PORT) in failed["bypass"]["detail"]

    machine.seal("--apply")

    guard.wait_for_bypass(False)
    for user in (OTHER_USER, {}):
        assert grpc_answer(machine, GRPC_URL, user) == "guard"
    for user in ({}, GUARD_USER, OTHER_USER):
        assert machine.failed_checks(**user) == {}
    with Driver(tmp_path, "js") as driver:
        client, seen = Client(driver, AGENT_URL, "GRPC"), agent.watch()
        assert artifact_text(client.send("hi")["artifacts"]) == "echo: hi"
    assert ["a2a-guard-request-id" in request["headers"] for request in seen()] == [True]
    guard.stop()
    assert grpc_answer(machine, GRPC_URL) == REFUSED
    machine.command("seal", "--remove")
    assert grpc_answer(machine, GRPC_URL) == "agent"


def test_second_machine_cannot_reach_a_wide_grpc_port(machine):
    machine.carry_grpc()
    machine.start_wide_agent(GRPC_PORT)
    url = f"http://192.0.2.1:{GRPC_PORT}"
    with Namespace() as away:
        join(machine.namespace, away)
        assert answer(away, url) == "agent"
        machine.seal("--apply")
        assert answer(away, url, seconds=1) == TIMED_OUT
    assert str(GRPC_PORT) in machine.failed_checks()["agent_address"]["detail"]


@pytest.mark.parametrize(
    ("is_sealed", "has_token"),
    [
        pytest.param(False, False, id="open"),
        pytest.param(True, False, id="sealed", marks=pytest.mark.wide),
        pytest.param(True, True, id="sealed with tokens", marks=pytest.mark.wide),
    ],
)
def test_doctor_names_a_grpc_port_where_nothing_listens(machine, is_sealed, has_token):
    machine.env = {"A2A_BEARER_TOKEN": new_token()} if has_token else {}
    machine.carry_grpc()
    machine.start_agent(grpc_port=GRPC_PORT + 1), machine.start_guard()
    if is_sealed:
        machine.seal("--apply")
    assert "grpc" in machine.failed_checks()


def test_second_machine_cannot_reach_a_wide_agent(machine):
    machine.start_wide_agent()
    machine.start_guard()
    urls = ["http://192.0.2.1:9900", "http://[2001:db8::1]:9900"]
    with Namespace() as away:
        join(machine.namespace, away)
        assert [answer(away, url) for url in urls] == ["agent", "agent"]
        machine.seal("--apply")
        assert [answer(away, url, seconds=1) for url in urls] == [TIMED_OUT, TIMED_OUT]
        # A local user gains nothing by naming another of the machine's addresses.
        assert [answer(machine, url) for url in urls] == ["guard 403", REFUSED]
        assert answer(machine, "http://127.8.8.8:9900") == "guard 200"
        assert answer(machine, "http://[::ffff:127.0.0.1]:9900") == "guard 403"
    assert "agent_address" in machine.failed_checks()


def test_same_port_on_another_machine_stays_reachable(machine):
    machine.seal("--apply")
    with Namespace() as away:
        _, address = join(machine.namespace, away)
        with away.entered():
            machine.start_wide_agent()
        assert answer(machine, f"http://{address}:9900") == "agent"


def test_port_is_closed_while_the_guard_is_down(machine):
    machine.start_wide_agent()
    machine.seal("--apply")
    assert answer(machine, AGENT_URL) == REFUSED
    with machine.start_guard():
        assert answer(machine, AGENT_URL) == "guard 200"
        assert answer(machine, AGENT_URL, "--interface", "127.0.0.99") == REFUSED
    assert answer(machine, AGENT_URL) == REFUSED
    assert answer(machine, AGENT_URL, user=GUARD_USER) == "agent"


def test_seal_cuts_a_connection_that_was_already_open(machine):
    machine.start_wide_agent()
    with socket.create_connection(("127.0.0.1", 9900), timeout=20) as connection:
        machine.seal("--apply")
        connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
        with pytest.raises(ConnectionResetError):
            connection.recv(1)


def test_flushed_ruleset_raises_the_gauge_and_fails_doctor(machine):
    agent = machine.start_agent()
    machine.seal("--apply")
    guard = machine.start_guard()
    for user in ({}, GUARD_USER, OTHER_USER):
        assert machine.failed_checks(**user) == {}
    assert guard.metric("a2a_guard_bypass_open") == 0
    refusals, seen = guard.refusals(), agent.watch()

    machine.run("nft", "flush", "ruleset")
    guard.wait_for_bypass(True)
    warnings = wait_for(lambda: guard.records("the agent can be reached around the guard"), "a log")
    assert ["seal --apply" in warning["fix"] for warning in warnings] == [True]
    machine.seal("--apply")
    guard.wait_for_bypass(False)
    assert (guard.refusals(), seen()) == (refusals, [])

    machine.run("nft", "flush", "ruleset")
    assert list(machine.failed_checks()) == ["bypass"]


@pytest.mark.parametrize("upstream", ["127.0.0.1", "[::1]", "localhost"])
@pytest.mark.parametrize(
    ("listen", "over_ipv6"),
    [
        (["127.0.0.1:9902"], REFUSED),
        (["127.0.0.1:9902", "[::1]:9903"], "guard 200"),
        (["[::]:9902"], "guard 200"),
    ],
    ids=["ipv4", "both", "wide"],
)
def test_ipv6_is_redirected_where_the_guard_serves_it(machine, upstream, listen, over_ipv6):
    machine.env = {"A2A_BEARER_TOKEN": new_token()}
    machine.configure(listen, f"http://{upstream}:9900")
    machine.start_wide_agent()
    guard = machine.start_guard()
    guard.wait_for_bypass(True)
    machine.seal("--apply")
    guard.wait_for_bypass(False)
    assert answer(machine, AGENT_URL) == "guard 200"
    assert answer(machine, "http://[::1]:9900") == over_ipv6


def test_guard_may_have_the_agents_port_on_an_outside_address(machine):
    machine.env = {"A2A_BEARER_TOKEN": new_token(), "A2A_ALLOW_ALL_USERS": "true"}
    machine.configure(["192.0.2.1:9900"])
    with Namespace() as away:
        join(machine.namespace, away)
        machine.start_agent()
        machine.start_guard()
        machine.seal("--apply")
        assert answer(away, "http://192.0.2.1:9900") == "guard 200"
        assert answer(machine, AGENT_URL) == "guard 200"
        assert machine.failed_checks() == {}


def test_blocked_port_counts_as_closed_only_without_tokens(machine):
    machine.configure(upstream="http://127.0.0.1:10080")
    machine.start_agent(port=10080)
    with machine.start_guard() as guard:
        assert machine.failed_checks() == {}
        assert guard.metric("a2a_guard_bypass_open") == 0
    machine.env = {"A2A_BEARER_TOKEN": new_token()}
    machine.start_guard().wait_for_bypass(True)
    assert list(machine.failed_checks()) == ["bypass"]


def test_blocked_port_does_not_stop_other_machines(machine):
    machine.configure(upstream="http://127.0.0.1:10080")
    machine.start_wide_agent(port=10080)
    machine.start_guard().wait_for_bypass(True)
    assert "other machines" in machine.failed_checks()["bypass"]["detail"]


def test_seal_holds_for_a_guard_with_tls_on_a_socket_that_root_made(machine):
    certificate, key = machine.directory / "cert.pem", machine.directory / "key.pem"
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=guard"]
    machine.run(
        *request, "-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key
    )
    shutil.chown(key, GUARD_USER["user"])
    certificate.chmod(0o644)
    with machine.config.open("a") as settings:
        settings.write('[tls]\ncertificate = "cert.pem"\nkey = "key.pem"\n')
    machine.start_agent()
    with socket.create_server(("127.0.0.1", 9902)) as listener:
        guard = machine.start_guard(listener)
    guard.wait_for_bypass(True)
    machine.seal("--apply")
    guard.wait_for_bypass(False)
    assert guard.refusals() == {}
    assert answer(machine, "https://127.0.0.1:9900", "--cacert", certificate) == "guard 200"
    assert machine.failed_checks() == {}


def test_doctor_names_a_seal_for_the_wrong_user(machine):
    machine.start_wide_agent()
    machine.start_guard()
    machine.command("seal", "--apply", "--user", str(OTHER_USER["user"]))
    assert "--user" in machine.failed_checks()["agent"]["fix"]


def test_apply_and_remove_are_repeatable_and_leave_other_tables_alone(machine):
    machine.run("nft", "add table inet filter; add chain inet filter mine")
    machine.seal("--apply", "--listen", "127.0.0.1:8002", "--upstream", "http://127.0.0.1:8000")
    others = machine.ruleset()

    printed = machine.seal().stdout
    assert machine.ruleset() == others
    machine.run("nft", "-f", "-", input=printed)
    sealed = machine.ruleset()
    assert sealed.startswith(others)
    assert TABLE in sealed
    for _ in range(2):
        machine.seal("--apply")
        assert machine.ruleset() == sealed
    for _ in range(2):
        machine.command("seal", "--remove")
        assert machine.ruleset() == others


def test_new_seal_replaces_the_one_from_before_a_port_moved(machine):
    machine.seal("--apply")
    machine.configure(["127.0.0.1:9900"], "http://127.0.0.1:10080")
    assert f"Removed the table inet {TABLE}" in machine.seal("--apply").stdout
    assert machine.run("nft", "list", "tables").stdout == "table inet a2a_guard_10080_to_9900\n"


@pytest.mark.parametrize("action", ["--apply", "--remove"])
def test_without_privileges_nothing_changes(machine, action):
    machine.seal("--apply")
    sealed = machine.ruleset()
    result = machine.seal(action, check=False, **OTHER_USER)
    assert (result.returncode, result.stdout) == (1, "")
    assert "root" in result.stderr
    assert machine.ruleset() == sealed


def test_apply_without_the_settings_leaves_a_seal_alone(machine):
    machine.seal("--apply")
    sealed = machine.ruleset()
    result = machine.run(machine.binary, "seal", "--apply", "--user", "64901", check=False)
    assert (result.returncode, machine.ruleset()) == (2, sealed)
    assert "--config" in result.stderr


@pytest.mark.parametrize("slip", ["hots = []", "auth.bearer_token_file = 'gone'"])
def test_slip_elsewhere_in_the_settings_does_not_stop_the_seal(machine, slip):
    machine.config.write_text(machine.config.read_text() + slip)
    assert "warning" in machine.seal("--apply").stderr
    assert TABLE in machine.ruleset()
    machine.config.write_text(machine.config.read_text().replace("upstream", "upstraem"))
    assert machine.seal("--apply", check=False).returncode == 2
    assert TABLE in machine.ruleset()


def test_doctor_names_a_seal_that_leads_to_a_port_the_guard_has_left(machine):
    machine.seal("--apply")
    machine.configure(listen=["127.0.0.1:9903"])
    machine.start_agent(), machine.start_guard()
    failed = machine.failed_checks()
    assert list(failed) == ["bypass"]
    assert f"seal --apply --config {machine.config}" in failed["bypass"]["fix"]


def test_calls_recover_as_soon_as_the_seal_has_the_right_user(machine):
    machine.start_agent(), machine.start_guard()
    machine.command("seal", "--apply", "--user", "64999")
    assert answer(machine, AGENT_URL) == "guard 508"
    machine.seal("--apply")
    assert answer(machine, AGENT_URL) == "guard 200"
