"""Building the Debian package, and the Debian root that it is installed in."""

import hashlib
import os
import platform
import subprocess

from harness.guard import guard_binary
from harness.manual import REPOSITORY
from harness.process import TOOLS

CARGO_DEB = "cargo-deb@3.8.0"
ROOT_PACKAGES = "systemd,dbus,sudo,curl,ca-certificates,nftables"


def build_package(directory, revision):
    """Packages the guard under test into `directory`."""
    tool = TOOLS / CARGO_DEB
    if not (tool / "bin/cargo-deb").exists():
        install = ["cargo", "install", "--quiet", "--locked", "--debug", "--root", tool, CARGO_DEB]
        subprocess.run(install, check=True)
    env = {"A2A_GUARD_BIN": guard_binary(), "PATH": f"{tool}/bin:{os.environ['PATH']}"}
    command = [REPOSITORY / "deploy/build-deb.sh", "--fast", "--compress-system"]
    command += ["--deb-revision", str(revision), "--output", f"{directory}/"]
    subprocess.run(command, env=os.environ | env, check=True)


def debian_root():
    """A tar file of this machine's Debian release, from the mirror that its apt uses."""
    release = platform.freedesktop_os_release()["VERSION_CODENAME"]
    contents = hashlib.sha256(ROOT_PACKAGES.encode()).hexdigest()[:8]
    archive = TOOLS / f"{release}-{contents}.tar"
    if not archive.exists():
        query = ["apt-get", "indextargets", "--format", "$(REPO_URI)"]
        query += ["Origin: Debian", f"Codename: {release}", "Component: main"]
        mirrors = subprocess.check_output(query, text=True).split()
        assert mirrors, f"apt knows no mirror of Debian {release}. Run apt-get update."
        unfinished = archive.with_name(f"unfinished-{archive.name}")
        command = ["mmdebstrap", "--variant=apt", f"--include={ROOT_PACKAGES}"]
        subprocess.run([*command, release, unfinished, mirrors[0]], check=True)
        unfinished.rename(archive)
    return archive
