#!/usr/bin/env bash
# build-release.sh DIRECTORY [CARGO PROFILE [ARGUMENTS FOR cargo deb]]
#
# Builds this machine's wheel, archive and Debian package into DIRECTORY. All three hold the same binary.
# Needs maturin (pip install --requirement deploy/requirements.txt), and what build-deb.sh needs.
set -euo pipefail

mkdir -p "${1:?Give the directory to build into.}"
out=$(realpath "$1")
cd "$(dirname "${BASH_SOURCE[0]}")/.."
work=$(mktemp --directory)
trap 'rm -rf "$work"' EXIT

maturin build --profile "${2:-release}" --out "$work"
python3 -m zipfile --extract "$work"/*.whl "$work/wheel"
install "$work"/wheel/*.data/scripts/a2a-guard "$work/a2a-guard"
mv "$work"/*.whl "$out"

version=$("$work/a2a-guard" --version)
tar --create --gzip --owner 0 --group 0 --file "$out/a2a-guard-${version##* }-$(uname -m)-linux.tar.gz" \
  LICENSE-APACHE LICENSE-MIT README.md config.example.toml docs systemd --directory "$work" a2a-guard
A2A_GUARD_BIN=$work/a2a-guard deploy/build-deb.sh --output "$out/" "${@:3}"
