"""The release's workflow, and what its scripts build, in the dev profile."""

import os
import shutil
import subprocess
import tarfile
import tomllib
import zipfile

import pytest

from harness.manual import REPOSITORY
from harness.netns import Namespace
from harness.package import QUICKLY, cargo_deb_path
from harness.process import TOOLS, Process, clean_environment, wait_for

pytestmark = pytest.mark.wide

ACTIONLINT = "actionlint=1.7.12"
WORKFLOW = REPOSITORY / ".github/workflows/release.yml"
VERSION = tomllib.loads((REPOSITORY / "Cargo.toml").read_text())["package"]["version"]


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    directory = tmp_path_factory.mktemp("release")
    env = os.environ | {"PATH": f"{TOOLS}/maturin/bin:{cargo_deb_path()}"}
    command = [REPOSITORY / "deploy/build-release.sh", directory, "dev", *QUICKLY]
    subprocess.run(command, env=env, check=True)
    subprocess.run([REPOSITORY / "deploy/write-checksums.sh", directory], check=True)
    return directory


def test_uvx_runs_the_demo_from_the_wheel_with_no_rust(release, tmp_path):
    [wheel], [uvx] = release.glob("*.whl"), TOOLS.glob("uv-*/bin/uvx")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python3").symlink_to((TOOLS / "pytest/bin/python").resolve())
    for tool in ["realpath", "dirname"]:
        (tmp_path / "bin" / tool).symlink_to(shutil.which(tool))
    env = {"HOME": str(tmp_path), "PATH": str(tmp_path / "bin"), "UV_OFFLINE": "1"}
    # `env -i` leaves out the variables of the tests.
    command = ["env", "-i", *(f"{name}={value}" for name, value in env.items())]
    command += [uvx, "--from", wheel, "a2a-guard", "demo"]
    log = tmp_path / "demo.log"
    with Namespace() as own, own.entered(), Process(command, log, cwd=tmp_path) as demo:
        wait_for(lambda: "Ctrl-C" in log.read_text() or demo.child.poll(), "the demo", seconds=120)
        assert "browser_origin" in log.read_text()
        assert demo.stop() == 0


def test_the_files_hold_one_binary_and_match_their_checksums(release, tmp_path):
    [wheel], [archive], [deb] = (release.glob(f"*.{end}") for end in ["whl", "tar.gz", "deb"])
    with zipfile.ZipFile(wheel) as files:
        binary = files.read(f"a2a_guard-{VERSION}.data/scripts/a2a-guard")
    with tarfile.open(archive) as files:
        assert files.getmember("a2a-guard").mode == 0o755
        is_the_same = files.extractfile("a2a-guard").read() == binary
    assert is_the_same
    subprocess.run(["dpkg-deb", "--extract", deb, tmp_path], check=True)
    packaged = subprocess.check_output([tmp_path / "usr/bin/a2a-guard", "--version"], text=True)
    assert packaged == f"a2a-guard {VERSION}\n"
    checked = subprocess.check_output(["sha256sum", "--check", "SHA256SUMS"], cwd=release)
    assert checked.count(b": OK") == 3


def test_the_workflow_passes_actionlint(tmp_path):
    prefix = TOOLS / "actionlint"
    if not (prefix / "bin/actionlint").exists():
        command = ["micromamba", "create", "--yes", "--quiet", "--prefix", prefix]
        subprocess.run([*command, "--channel", "conda-forge", ACTIONLINT], check=True)

    env = clean_environment() | {"PATH": f"{prefix}/bin:{os.environ['PATH']}"}
    subprocess.run(["actionlint", WORKFLOW], env=env, check=True)
    (tmp_path / "bad.yml").write_text(WORKFLOW.read_text().replace("matrix.runner", "matrix.os"))
    assert subprocess.run(["actionlint", tmp_path / "bad.yml"], env=env).returncode == 1
