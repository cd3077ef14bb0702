"""The Containerfile, the Kubernetes example, the launchd file and the manual's settings.

No container engine, cluster or Mac runs them.
"""

import json
import os
import plistlib
import shutil
import signal
import subprocess
import tomllib
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from harness.agent import CARD_PATH, REST_PATH, Agent
from harness.guard import guard_binary, http, new_token
from harness.manual import REPOSITORY, code_blocks
from harness.netns import Namespace
from harness.process import SUITE, TOOLS, Process, clean_environment, wait_for

MANIFEST = REPOSITORY / "deploy/kubernetes.yaml"
CHECKERS = TOOLS / "manifests/bin"
POD_ADDRESS = "192.0.2.10"


def read(path):
    command = [CHECKERS / "python", SUITE / "harness/read_manifest.py", path]
    return json.loads(subprocess.check_output(command))


@pytest.fixture(scope="module")
def instructions():
    return read(REPOSITORY / "deploy/Containerfile")


@pytest.fixture(scope="module")
def image(instructions):
    """The last value of each instruction."""
    return {step["cmd"].upper(): step["value"] for step in instructions}


class Pod(ExitStack):
    """Moves the test into a network namespace. `directory` stands for the volumes' root."""

    def __init__(self):
        super().__init__()
        # The image's user can enter neither pytest's directories nor, perhaps, the checkout.
        self.directory = Path(self.enter_context(TemporaryDirectory()))
        self.directory.chmod(0o755)
        shutil.copy(guard_binary(), self.directory / "a2a-guard")
        self.network = self.enter_context(Namespace())
        self.network.run("ip", "address", "add", POD_ADDRESS, "dev", "lo")
        self.enter_context(self.network.entered())

    def moved(self, text):
        for path in ["/etc/a2a-guard", "/var/lib/a2a-guard"]:
            text = text.replace(path, f"{self.directory}{path}")
        return text

    def write(self, path, text):
        file = self.directory / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(self.moved(text))

    def command(self, image, arguments, security=None):
        """The image's program, with the user and capabilities of a container's securityContext."""
        security = security or {}
        user, group = image["USER"][0].split(":")
        added = security.get("capabilities", {}).get("add", [])
        capabilities = ",".join(["-all", *(f"+{name.lower()}" for name in added)])
        command = ["setpriv", f"--reuid={security.get('runAsUser', user)}", f"--regid={group}"]
        command += ["--clear-groups", "--no-new-privs", f"--bounding-set={capabilities}"]
        return [*command, self.directory / "a2a-guard", *map(self.moved, arguments)]

    def start_guard(self, image, arguments, env=None, security=None):
        name, value = image["ENV"][:2]
        state = self.directory / image["VOLUME"][0].lstrip("/")
        state.mkdir(parents=True)
        os.chown(state, *map(int, image["USER"][0].split(":")))
        command = self.command(image, arguments, security)
        env = {name: self.moved(value)} | (env or {})
        self.guard = guard = self.enter_context(Process(command, self.directory / "guard.log", env))
        self.callback(lambda: print(guard.log.read_text()))
        wait_for(lambda: "listening" in guard.log.read_text(), "the guard to listen")
        assert (state / "audit.jsonl").exists()

    def start_agent(self):
        self.enter_context(Agent(self.directory, "py1", port=10080))


def get(port, path, headers=None):
    return http.get(f"http://{POD_ADDRESS}:{port}{path}", headers=headers)


def list_tasks(port, token):
    headers = {"A2A-Version": "1.0", "Authorization": f"Bearer {token}"}
    return get(port, f"{REST_PATH}/tasks", headers).status_code


def schema_errors(file, version):
    command = [CHECKERS / "kubernetes-validate", "--strict", "--kubernetes-version", version, file]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    passed = done.returncode == 0 and done.stdout.count(" passed ") == len(read(file))
    return None if passed else done.stdout + done.stderr


@pytest.mark.parametrize("version", ["1.30", "1.37"])
def test_the_manifest_fits_the_schemas(version):
    assert schema_errors(MANIFEST, version) is None


def test_the_schemas_catch_a_misspelt_field(tmp_path):
    (tmp_path / "bad.yaml").write_text(MANIFEST.read_text().replace("httpGet", "httpget"))
    assert "httpget" in schema_errors(tmp_path / "bad.yaml", "1.37")


def test_a_roll_leaves_a_pod_serving_and_lets_open_calls_end(tmp_path):
    config_map, _, budget, stateful_set = read(MANIFEST)
    assert stateful_set["spec"]["replicas"] > budget["spec"]["maxUnavailable"] == 1
    assert budget["spec"]["selector"] == stateful_set["spec"]["selector"]
    spec = stateful_set["spec"]["template"]["spec"]
    agent, guard = (each["lifecycle"]["preStop"]["sleep"]["seconds"] for each in spec["containers"])
    (tmp_path / "peers.tokens").write_text(f"alice:{new_token()}\n")
    settings = config_map["data"]["config.toml"].replace("/etc/a2a-guard-tokens/", "")
    (tmp_path / "guard.toml").write_text(settings)
    command = [guard_binary(), "validate", "--config", tmp_path / "guard.toml"]
    valid = tomllib.loads(subprocess.check_output(command, env=clean_environment(), text=True))
    drained = guard + valid["limits"]["shutdown_seconds"]
    assert 0 < guard < drained < agent < spec["terminationGracePeriodSeconds"]
    assert stateful_set["spec"]["minReadySeconds"] >= guard


def test_the_sidecar_is_sealed_and_answers_its_probes_and_its_service(image):
    config_map, service, _, stateful_set = read(MANIFEST)
    spec = stateful_set["spec"]["template"]["spec"]
    [seal], [agent, guard] = spec["initContainers"], spec["containers"]
    assert agent["securityContext"]["runAsUser"] != guard["securityContext"]["runAsUser"]
    assert seal["image"] == guard["image"]
    assert "nftables" in image["RUN"][0]
    mounts = {mount["name"]: mount["mountPath"] for mount in guard["volumeMounts"]}
    ports = {port["name"]: port["containerPort"] for port in guard["ports"]}
    assert [mounts["state"]] == image["VOLUME"]
    token = new_token()

    with Pod() as pod:

        def probe(kind):
            """As the kubelet asks: at the pod's address, with these headers."""
            request = guard[f"{kind}Probe"]["httpGet"]
            headers = {"User-Agent": "kube-probe/1.37", "Accept": "*/*", "Connection": "close"}
            return get(ports[request["port"]], request["path"], headers).status_code

        pod.write(f"{mounts['settings']}/config.toml", config_map["data"]["config.toml"])
        pod.write(f"{mounts['tokens']}/peers.tokens", f"alice:{token}\n")
        apply_seal = pod.command(image, seal["args"], seal["securityContext"])
        pod.network.run(*apply_seal)
        pod.start_guard(image, guard["args"], security=guard["securityContext"])
        assert (probe("liveness"), probe("readiness")) == (200, 503)
        pod.start_agent()
        assert (probe("liveness"), probe("readiness")) == (200, 200)

        [exposed] = service["spec"]["ports"]
        port, name = ports[exposed["targetPort"]], service["metadata"]["name"]
        card = get(port, CARD_PATH).json()
        assert card["supportedInterfaces"][0]["url"].startswith(f"http://{name}:{exposed['port']}/")
        assert (list_tasks(port, token), list_tasks(port, new_token())) == (200, 401)

        assert list_tasks(10080, new_token()) == 401, "the agent's own port leads to the guard"

        def wait_for_gauge(value):
            # A reload makes the guard check at once.
            pod.guard.child.send_signal(signal.SIGHUP)
            line = f"\na2a_guard_bypass_open {value}"
            wait_for(lambda: line in get(ports["metrics"], "/metrics").text, line)

        pod.network.run("nft", "flush", "ruleset")
        wait_for_gauge(1)
        pod.network.run(*apply_seal)
        wait_for_gauge(0)


def test_the_images_command_passes_its_health_check(image):
    [variables], token = code_blocks("deploy.md", "ini"), new_token()
    env = dict(line.split("=") for line in variables.replace(":TOKEN", f":{token}").split())
    _, *health_check = image["HEALTHCHECK"]
    with Pod() as pod:
        pod.start_guard(image, image["CMD"], env)
        assert pod.network.run(*health_check, check=False).returncode != 0
        pod.start_agent()
        pod.network.run(*health_check)
        assert list_tasks(image["EXPOSE"][0], token) == 200


def test_the_build_stage_has_the_right_rust_and_a_whole_crate(instructions, image, tmp_path):
    package = tomllib.loads((REPOSITORY / "Cargo.toml").read_text())["package"]
    assert instructions[0]["value"][0].startswith(f"rust:{package['rust-version']}-")
    copies = [step for step in instructions if step["cmd"].upper() == "COPY" and not step["flags"]]
    for *sources, target in (step["value"] for step in copies):
        for source in (REPOSITORY / name for name in sources):
            (shutil.copytree if source.is_dir() else shutil.copy)(source, tmp_path / target)
    subprocess.run(["cargo", "tree", "--locked", "--depth", "0"], cwd=tmp_path, check=True)
    assert image["ENTRYPOINT"] == image["COPY"][1:]


def test_the_launchd_files_command_starts_a_guard_from_the_home_directory(tmp_path):
    job = plistlib.loads((REPOSITORY / "launchd/a2a-guard.plist").read_bytes())
    home = tmp_path / "a home"
    for directory in [".local/bin", ".config/a2a-guard", "Library/Logs"]:
        (home / directory).mkdir(parents=True)
    (home / ".local/bin/a2a-guard").symlink_to(guard_binary())
    shutil.copy(REPOSITORY / "config.example.toml", home / ".config/a2a-guard/config.toml")
    log, env = home / "Library/Logs/a2a-guard.log", {"HOME": str(home), "PATH": "/usr/bin:/bin"}
    with Pod(), Process(job["ProgramArguments"], tmp_path / "output", env) as guard:
        wait_for(lambda: log.exists() and "listening" in log.read_text(), "the guard to listen")
        assert http.get("http://127.0.0.1:9901/livez").status_code == 200
        assert guard.stop() == 0, "launchd's signal reaches the guard, not a shell"


def test_the_hermes_page_gives_each_peer_its_own_agent_token(
    sdk_agent, sdk_client, start_guard, tmp_path
):
    [make_tokens] = code_blocks("agents.md", "sh", "Hermes")
    subprocess.run(["sh", "-ec", make_tokens], cwd=tmp_path, check=True)
    [toml], agent = code_blocks("agents.md", "toml", "Hermes"), sdk_agent("py1")
    tokens = {"alice": new_token(), "bob": new_token()}
    env = {"A2A_PEER_TOKENS": ",".join(f"{peer}:{token}" for peer, token in tokens.items())}
    guard = start_guard(agent.url, tmp_path, toml=toml, env=env)
    for peer, token in tokens.items():
        sdk_client("py1", guard.url, token=token).send("hello")
        agent_token = (tmp_path / f"{peer}.agent-token").read_text().strip()
        # The bypass check sends the agent requests of its own meanwhile.
        calls = [seen for seen in agent.requests() if seen["headers"].get("a2a-guard-peer") == peer]
        assert calls[-1]["headers"]["authorization"] == f"Bearer {agent_token}"


@pytest.mark.parametrize(
    ("page", "heading"),
    [
        ("agents.md", "Routes"),
        ("agents.md", "What the agent learns of the caller"),
        ("content.md", "Screening"),
        ("content.md", "Webhooks"),
        ("operate.md", "Monitoring"),
    ],
)
def test_the_pages_settings_are_valid(page, heading, tmp_path):
    for name in ["agent.token", "metrics.token"]:
        (tmp_path / name).write_text(new_token())
    (tmp_path / "guard.toml").write_text("\n".join(code_blocks(page, "toml", heading)))
    command = [guard_binary(), "validate", "--config", tmp_path / "guard.toml"]
    subprocess.run(command, env=clean_environment(), check=True)
