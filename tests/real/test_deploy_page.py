"""The steps of docs/deploy.md, in their order, on a new machine."""

import json
import re
import shutil
import subprocess

import pytest

from harness.manual import code_blocks
from harness.netns import Namespace
from harness.package import build_package
from harness.pki import Authority
from harness.process import wait_for
from harness.service import SETTINGS, is_guarded, machine_with_agent, metric, steps

pytestmark = pytest.mark.wide


def download_prometheus(machine):
    """The machine has no way to the mirror, so its apt runs once on the real machine's network."""
    script = "apt-get update && apt-get install --download-only --no-install-recommends prometheus"
    subprocess.run(["chroot", machine.root, "sh", "-c", script], check=True)


def link(machine, away):
    """Gives the machine the address 192.0.2.1."""
    away.run("ip", "link", "add", "wire", "type", "veth", "peer", "wire", "netns", machine.pid)
    for number, enter in [(1, machine.on_network), (2, list)]:
        away.run(*enter(["ip", "address", "add", f"192.0.2.{number}/24", "dev", "wire"]))
        away.run(*enter(["ip", "link", "set", "wire", "up"]))
    wait_for(lambda: "state UP" in away.run("ip", "link", "show", "wire").stdout, "the link")


def prometheus(machine, path):
    reply = machine.run(f"curl --silent --fail 'localhost:9090/api/v1/{path}'", check=False)
    return json.loads(reply.stdout)["data"] if reply.returncode == 0 else {}


def test_the_steps_end_with_a_sealed_monitored_service_and_a_peer_over_tls(tmp_path):
    install, add_peer, restart, call_as_alice, monitor = steps("Step by step")
    [settings] = code_blocks("deploy.md", "toml", "Step by step")
    authority = Authority(tmp_path)
    pair = authority.issue("guard", "DNS:agent.example", "serverAuth")
    (tmp_path / ".curlrc").write_text(
        f"cacert {authority.certificate}\nresolve agent.example:9443:192.0.2.1\n"
    )

    with machine_with_agent(tmp_path) as machine, Namespace() as away:
        build_package(machine.file("/root"), revision=1)
        download_prometheus(machine)
        link(machine, away)
        shutil.copy(pair.certificate, machine.file("/root/fullchain.pem"))
        shutil.copy(pair.key, machine.file("/root/key.pem"))

        machine.run(install)
        token = machine.output(add_peer)
        file = machine.file(SETTINGS)
        file.write_text(re.sub(r"(?m)^listen = .*\n", settings, file.read_text(), count=1))
        machine.run(restart)

        def from_afar(token):
            env = {"CURL_HOME": str(tmp_path), "TOKEN": token}
            return away.run("sh", "-c", call_as_alice, env=env, check=False)

        assert "tasks" in json.loads(from_afar(token).stdout)
        assert "401" in from_afar("wrong").stderr
        assert is_guarded(machine), "local clients go on without a token or TLS"
        assert metric(machine, "a2a_guard_bypass_open") == 0

        machine.run(monitor)

        def scraped():
            return prometheus(machine, "query?query=a2a_guard_bypass_open").get("result")

        assert wait_for(scraped, "a scrape", seconds=90)[0]["value"][1] == "0"
        assert "A2AGuardDown" in json.dumps(prometheus(machine, "rules"))
