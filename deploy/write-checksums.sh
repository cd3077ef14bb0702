#!/usr/bin/env bash
# write-checksums.sh DIRECTORY
#
# Lists the release's files in DIRECTORY/SHA256SUMS, for `sha256sum --check --ignore-missing`.
set -euo pipefail

cd "${1:?Give the directory that holds the release.}"
sha256sum a2a[-_]guard* >SHA256SUMS
