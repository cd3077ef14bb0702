"""A Debian root with systemd as PID 1, in namespaces and a cgroup of its own."""

import os
import subprocess
import tempfile
from pathlib import Path

from harness.process import SUITE, Process, wait_for

ENVIRONMENT = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/root", "LANG": "C.UTF-8"}


def new_cgroup():
    """An empty cgroup below this process's own."""
    find = ["findmnt", "--types", "cgroup2", "--first-only", "--noheadings", "--output", "TARGET"]
    hierarchy = subprocess.check_output(find, text=True).strip()
    own = Path("/proc/self/cgroup").read_text().rpartition("0::")[2].strip()
    return Path(tempfile.mkdtemp(prefix="a2a-guard-test-", dir=hierarchy + own))


class Machine:
    """Leaving a `with` block powers it off."""

    def __init__(self, root):
        self.root = root

    def __enter__(self):
        self.boot()
        return self

    def __exit__(self, *_):
        self.power_off()

    def boot(self):
        self.cgroup = new_cgroup()
        self.cgroup.chmod(0o755)
        command = ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', self.cgroup]
        command += ["unshare", "--mount", "--pid", "--net", "--uts", "--ipc", "--cgroup"]
        command += ["--kill-child", SUITE / "harness/boot.sh", self.root]
        self.unshare = Process(command, self.root.with_name("boot.log"))
        pid = self.unshare.child.pid

        def systemd():
            assert self.unshare.child.poll() is None, self.unshare.log.read_text()
            children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
            return [c for c in children if Path(f"/proc/{c}/comm").read_text() == "systemd\n"]

        def finished():
            state = self.run("systemctl is-system-running", check=False).stdout.strip()
            return state in ("running", "degraded")

        try:
            [self.pid] = wait_for(systemd, "systemd to start")
            wait_for(finished, "the boot to finish", seconds=120)
        except BaseException:
            self.cut_power()
            raise

    def power_off(self):
        try:
            self.run("systemctl poweroff --no-wall", check=False)
            self.unshare.child.wait(60)
        finally:
            self.cut_power()

    def cut_power(self):
        self.unshare.child.kill()
        self.unshare.child.wait()
        events = self.cgroup / "cgroup.events"
        wait_for(lambda: "populated 0" in events.read_text(), "the machine's processes to end")
        for directory, _, _ in os.walk(self.cgroup, topdown=False):
            os.rmdir(directory)

    def on_network(self, command):
        """`command` of the real machine, on this one's network."""
        return ["nsenter", "--target", self.pid, "--net", *command]

    def run(self, script, check=True):
        """Runs a shell script as root in /root. It stops at the first command that fails."""
        command = ["nsenter", "--target", self.pid, "--all"]
        command += ["bash", "-e", "-o", "pipefail", "-c", f"cd\n{script}"]
        done = subprocess.run(
            command, env=ENVIRONMENT, input="", capture_output=True, text=True, timeout=180
        )
        failure = f"exit {done.returncode} from:\n{script}\n{done.stdout}{done.stderr}"
        assert done.returncode == 0 or not check, failure
        return done

    def output(self, script):
        return self.run(script).stdout.strip()

    def file(self, path):
        return self.root / path.lstrip("/")

    def show(self, unit, name):
        return self.output(f"systemctl show --value --property {name} {unit}")
