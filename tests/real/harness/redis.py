"""A Redis server of a test's own. REDIS_SERVER names another program, such as valkey-server."""

import os
import signal
import subprocess

from harness.process import Process, free_port, wait_for

# The persistence that docs/deploy.md asks for.
DURABLE = ["--appendonly", "yes", "--maxmemory-policy", "noeviction", "--save", ""]


class Redis(Process):
    """Serves TLS only if given a certificate and key as `tls`. `options` go to the server."""

    def __init__(self, directory, *options, password=None, tls=None):
        self.directory, self.password = directory, password
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"{'rediss' if tls else 'redis'}://{self.address}"
        self.command = [os.environ.get("REDIS_SERVER", "redis-server"), "--bind", "127.0.0.1"]
        self.command += ["--dir", directory, "--unixsocket", "admin.sock", *DURABLE]
        self.command += ["--port", "0" if tls else str(self.port)]
        if tls:
            self.command += ["--tls-port", str(self.port)]
            self.command += ["--tls-cert-file", tls.certificate, "--tls-key-file", tls.key]
        if password:
            self.command += ["--requirepass", password]
        self.command += options
        self.start()

    def start(self):
        """Also after `kill`, on the same port and files."""
        super().__init__(self.command, self.directory / "redis.log")

        def ready():
            assert self.child.poll() is None, f"exited at start:\n{self.log.read_text()}"
            return "ready to accept connections" in self.log.read_text().lower()

        try:
            wait_for(ready, "the store to listen")
        except BaseException:
            self.stop()
            raise

    def kill(self):
        self.child.kill()
        self.child.wait()

    def pause(self):
        self.child.send_signal(signal.SIGSTOP)

    def resume(self):
        self.child.send_signal(signal.SIGCONT)

    def stop(self):
        self.kill()

    def ask(self, *command):
        """The lines of the answer."""
        env = os.environ | ({"REDISCLI_AUTH": self.password} if self.password else {})
        options = {"cwd": self.directory, "env": env, "text": True, "timeout": 30}
        output = subprocess.check_output(
            ["redis-cli", "-e", "-s", "admin.sock", *command], **options
        )
        return [line for line in output.splitlines() if line]

    def figure(self, name):
        """One number from INFO."""
        return float(dict(line.split(":", 1) for line in self.ask("INFO") if ":" in line)[name])
