"""A Kubernetes API server with its etcd, and nothing else of a cluster."""

import shutil
import ssl
import subprocess
from contextlib import ExitStack, closing, contextmanager, suppress

import httpx

from harness.guard import new_token
from harness.pki import Authority
from harness.process import TOOLS, Process, wait_for

PREFIX = TOOLS / "kubernetes"
PACKAGES = ["kubernetes-server=1.34.3", "etcd=3.4.16"]
# It has a network namespace to itself, so each port is free.
URL = "https://127.0.0.1:6443"


def install():
    """Debian has no API server, so it comes from conda-forge. Call this outside the namespace."""
    if not (PREFIX / "bin/kube-apiserver").exists():
        assert shutil.which("micromamba"), "micromamba is not on PATH. Install it."
        command = ["micromamba", "create", "--yes", "--quiet", "--prefix", PREFIX]
        subprocess.run([*command, "--channel", "conda-forge", *PACKAGES], check=True)


@contextmanager
def api_server(directory):
    """Yields an administrator's client, and the file of the server's CA."""
    ca, admin = Authority(directory), new_token()
    serving = ca.server("kubernetes", "127.0.0.1")
    signing = directory / "accounts.key"
    subprocess.run(["openssl", "genrsa", "-out", signing, "2048"], check=True)
    (directory / "tokens.csv").write_text(f"{admin},admin,admin,system:masters\n")
    flags = {
        "etcd-servers": "http://127.0.0.1:2379",
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",
        "service-cluster-ip-range": "10.0.0.0/24",
        "authorization-mode": "RBAC",
        "token-auth-file": directory / "tokens.csv",
        "tls-cert-file": serving.certificate,
        "tls-private-key-file": serving.key,
        "service-account-issuer": URL,
        "service-account-key-file": signing,
        "service-account-signing-key-file": signing,
    }
    commands = {
        "etcd": ["--data-dir", directory / "etcd"],
        "kube-apiserver": [f"--{name}={value}" for name, value in flags.items()],
    }
    with ExitStack() as running:
        for name, arguments in commands.items():
            command = [PREFIX / "bin" / name, *arguments]
            running.enter_context(Process(command, directory / f"{name}.log"))
        client = httpx.Client(
            base_url=URL,
            headers={"Authorization": f"Bearer {admin}"},
            verify=ssl.create_default_context(cafile=ca.certificate),
            trust_env=False,
            timeout=60,
        )

        def is_ready():
            with suppress(httpx.HTTPError):
                return client.get("/readyz").is_success

        wait_for(is_ready, f"the API server: see {directory}", seconds=180)
        yield running.enter_context(closing(client)), ca.certificate
