# A tag such as v0.2.0 makes a draft release. A run by hand only builds the files.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  packages:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    # The binary needs a C library as new as the one that it is built with.
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install the tools
        run: |
          apt-get update
          apt-get install --yes --no-install-recommends dpkg-dev python3-venv
          python3 -m venv /opt/tools
          /opt/tools/bin/pip install --requirement deploy/requirements.txt
          cargo install --locked cargo-deb@3.8.0
      - run: PATH="/opt/tools/bin:$PATH" deploy/build-release.sh dist
      - name: Try the wheel
        run: |
          /opt/tools/bin/pip install dist/*.whl
          /opt/tools/bin/a2a-guard demo
      - name: Compare the version with the tag
        if: github.ref_type == 'tag'
        run: test "$(/opt/tools/bin/a2a-guard --version)" = "a2a-guard ${GITHUB_REF_NAME#v}"
      - uses: actions/upload-artifact@v4
        with:
          name: packages-${{ matrix.runner }}
          path: dist

  image:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: sudo apt-get update && sudo apt-get install --yes podman
      - run: deploy/build-image.sh dist
      - uses: actions/upload-artifact@v4
        with:
          name: image-${{ matrix.runner }}
          path: dist

  draft:
    if: github.ref_type == 'tag'
    needs: [packages, image]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          path: dist
          merge-multiple: true
      - run: deploy/write-checksums.sh dist
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
