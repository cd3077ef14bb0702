# shellcheck shell=bash

# Runs a command under a heading that shows how far into the run it began.
step() {
  printf '\n== %s (at %d s)\n' "$*" "$SECONDS"
  "$@"
}
