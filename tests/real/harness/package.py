"""Building the Debian package, and the Debian root that it is installed in."""

import hashlib
import os
import platform
import subprocess

from harness.guard import guard_binary
from harness.manual import REPOSITORY
from harness.process import TOOLS

CARGO_DEB = "cargo-deb@3.8.0"
QUICKLY = ["--fast", "--compress-system", "--compress-type", "gz"]
ROOT_PACKAGES = "systemd,dbus,sudo,curl,ca-certificates,nftables"


def cargo_deb_path():
    """A PATH that has cargo-deb."""
    tool = TOOLS / CARGO_DEB
    if not (tool / "bin/cargo-deb").exists():
        install = ["cargo", "install", "--quiet", "--locked", "--debug", "--root", tool, CARGO_DEB]
        subprocess.run(install, check=True)
    return f"{tool}/bin:{os.environ['PATH']}"


def build_package(directory, revision, source=REPOSITORY, binary=None):
    """Packages the guard under test, or another, into `directory`."""
    env = {"A2A_GUARD_BIN": str(binary or guard_binary()), "PATH": cargo_deb_path()}
    command = [source / "deploy/build-deb.sh", *QUICKLY]
    command += ["--deb-revision", str(revision), "--output", f"{directory}/"]
    subprocess.run(command, env=os.environ | env, check=True)


def build_released_package(directory, commit):
    """Packages a debug build of an earlier release with that release's own script."""
    source = TOOLS / commit
    binary = source / "target/debug/a2a-guard"
    if not (source / "built").exists():
        source.mkdir(exist_ok=True)
        archive = subprocess.check_output(["git", "archive", commit], cwd=REPOSITORY)
        subprocess.run(["tar", "--extract"], input=archive, cwd=source, check=True)
        # Cargo would take it for a member of the checkout's workspace.
        with (source / "Cargo.toml").open("a") as manifest:
            manifest.write("[workspace]\n")
        build = ["cargo", "build", "--locked", "--target-dir", "target"]
        subprocess.run(build, cwd=source, check=True)
        (source / "built").touch()
    build_package(directory, 1, source, binary)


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
