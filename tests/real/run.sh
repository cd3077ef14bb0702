#!/usr/bin/env bash
# Tests the guard against real components.
#
#   run.sh [--wide] [PYTEST ARGUMENTS]   for example: -k browser
#   run.sh [--wide] --install            only installs what the tests need
#
# The slow tests that are marked `wide` run with --wide, and the others without it.
#
# Needs Python 3.11 and Node.js 20.19, or later ones. Installs what else is missing:
#   - the Debian packages in debian-packages.txt, system-wide, with sudo unless run as root.
#     Their services are neither started nor enabled.
#   - each requirements/NAME.txt into target/real/NAME, and package.json into target/real/js.
#   - with --wide, also each requirements/wide/NAME.txt, and wide/package.json into js-wide.
#   - cargo-deb and a Debian root to boot, also there, when the systemd tests first run.
#   - a Kubernetes API server, also there, when its wide test first runs. That needs micromamba.
# The tests that make namespaces need root, and fail without it.
# Builds the debug guard, unless A2A_GUARD_BIN names a binary.
set -euo pipefail
shopt -s nullglob

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
root=$(cd "$here/../.." && pwd)
tools=$root/target/real
uv_version=0.13.15
uv_home=$tools/uv-$uv_version

fail() {
  echo "tests/real/run.sh: $*" >&2
  exit 1
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

enabled_units() {
  find /etc/systemd/system -path '*.wants/*' -type l -printf '%f\n' 2>/dev/null | sort -u || true
}

# Debian starts and enables a daemon as it installs it. The tests start their own copies.
install_without_services() (
  policy=/usr/sbin/policy-rc.d
  if [[ ! -e $policy ]]; then
    trap 'as_root rm -f "$policy"' EXIT
    printf '#!/bin/sh\nexit 101\n' | as_root tee "$policy" >/dev/null
    as_root chmod 755 "$policy"
  fi
  as_root apt-get update -qq
  before=$(enabled_units)
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@"
  command -v systemctl >/dev/null || return 0
  # Only the named packages' units: a dependency may need its own.
  for unit in $(comm -13 <(echo "$before") <(enabled_units)); do
    if dpkg-query -L "$@" | grep "/$unit\$" >/dev/null; then
      as_root systemctl disable "$unit"
    fi
  done
)

install_debian_packages() {
  local package missing=()
  while read -r package; do
    if [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) != installed ]]; then
      missing+=("$package")
    fi
  done < <(sed 's/#.*//' "$here/debian-packages.txt" | grep -o '[[:alnum:]][[:alnum:].+-]*')
  if ((${#missing[@]})); then
    echo "Installing Debian packages: ${missing[*]}"
    install_without_services "${missing[@]}"
  fi
}

# uv installs a large environment in seconds, where pip takes minutes.
install_uv() {
  [[ -x $uv_home/bin/uv ]] && return
  python3 -m venv "$uv_home"
  "$uv_home/bin/pip" install --quiet --disable-pip-version-check "uv==$uv_version"
}

# A copy of the pins, made last, marks an install as complete and current.
install_virtualenv() {
  local pins=$1 venv
  venv=$tools/$(basename "$pins" .txt)
  cmp -s "$pins" "$venv/pins" && return
  echo "Installing $venv"
  [[ -x $venv/bin/python ]] || python3 -m venv --without-pip "$venv"
  "$uv_home/bin/uv" pip install --quiet --system-certs --python "$venv" --requirements "$pins"
  cp "$pins" "$venv/pins"
}

install_node_modules() {
  local project=$1 directory=$tools/$2
  cmp -s "$project/package-lock.json" "$directory/pins" && return
  echo "Installing $directory"
  mkdir -p "$directory"
  cp "$project/package.json" "$project/package-lock.json" "$directory"
  (cd "$directory" && npm ci --ignore-scripts --no-audit --no-fund)
  cp "$project/package-lock.json" "$directory/pins"
}

install_all() {
  local pins
  install_debian_packages
  install_uv
  for pins in "$here"/requirements/*.txt; do
    install_virtualenv "$pins"
  done
  install_node_modules "$here" js
  $wide || return 0
  for pins in "$here"/requirements/wide/*.txt; do
    install_virtualenv "$pins"
  done
  if [[ -e $here/wide/package.json ]]; then
    install_node_modules "$here/wide" js-wide
  fi
}

wide=false
if [[ ${1:-} == --wide ]]; then
  wide=true
  shift
fi

for program in dpkg-query python3 node npm; do
  command -v "$program" >/dev/null || fail "$program is not on PATH. Install it and run this again."
done

# Two runs at once must not install into the same directory.
mkdir -p "$tools"
{
  flock 9
  install_all
} 9>"$tools/install.lock"
[[ ${1:-} != --install ]] || exit 0

if [[ -z ${A2A_GUARD_BIN:-} ]]; then
  (cd "$root" && cargo build --locked)
  A2A_GUARD_BIN=$(cd "$root" && realpath "${CARGO_TARGET_DIR:-target}/debug/a2a-guard")
fi
[[ -x $A2A_GUARD_BIN ]] || fail "$A2A_GUARD_BIN is not a program. Correct or unset A2A_GUARD_BIN."
A2A_GUARD_BIN=$(realpath "$A2A_GUARD_BIN")
export A2A_GUARD_BIN

selection=wide
if ! $wide; then
  selection="not wide"
  echo "Leaving out the slow tests that are marked wide. tests/real/run.sh --wide runs them."
fi

# From here, pytest with no file named runs them all, and a file is named as test_browser.py.
cd "$here"
exec "$tools/pytest/bin/python" -m pytest -m "$selection" "$@"
