#!/usr/bin/env bash
# build-image.sh DIRECTORY
#
# Builds this machine's container image, and saves it in DIRECTORY for `podman load` or `docker load`. Needs podman.
set -euo pipefail

mkdir -p "${1:?Give the directory to build into.}"
out=$(realpath "$1")
cd "$(dirname "${BASH_SOURCE[0]}")/.."

version=$(sed -n '/^version = /{s/.*"\(.*\)"/\1/p;q}' Cargo.toml)
# Only Docker's format keeps the health check.
podman build --format docker --file deploy/Containerfile --tag "a2a-guard:$version" .
podman save "a2a-guard:$version" | gzip >"$out/a2a-guard-$version-$(uname -m)-image.tar.gz"
