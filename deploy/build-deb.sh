#!/usr/bin/env bash
# Builds the Debian package into target/debian/. Arguments go to `cargo deb`.
#
# Needs cargo-deb (cargo install --locked cargo-deb) and Debian's dpkg-dev.
# Builds the release guard, unless A2A_GUARD_BIN names a binary.
set -euo pipefail

binary=${A2A_GUARD_BIN:+$(realpath "$A2A_GUARD_BIN")}
cd "$(dirname "${BASH_SOURCE[0]}")/.."

if ! cargo deb --version >/dev/null 2>&1; then
  echo "deploy/build-deb.sh: cargo-deb is not installed. Run: cargo install --locked cargo-deb" >&2
  exit 1
fi
if [[ -z $binary ]]; then
  cargo build --release --locked
  binary=${CARGO_TARGET_DIR:-target}/release/a2a-guard
fi

# Cargo.toml lists what the package takes from here.
files=target/package-files
rm -rf "$files"
"$binary" package-files "$files"
cp "$binary" "$files/a2a-guard"
# With this line, `peer` and `audit` find the service's state from the settings alone.
sed '/^version = /a state_dir = "/var/lib/a2a-guard"' config.example.toml >"$files/config.example.toml"

cargo deb --no-build --locked "$@"
