# Builds the sdist and the wheels from a tag such as v0.2.0, tries them, and publishes them on PyPI.
# PyPI must list this workflow, with the environment `pypi`, as the project's trusted publisher.
name: Publish

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          micromamba-binary-path: ${{ runner.temp }}/bin/micromamba
      - name: Install qemu
        run: |
          echo "$RUNNER_TEMP/bin" >> "$GITHUB_PATH"
          sudo apt-get update
          sudo apt-get install --yes qemu-user
      - name: Build
        run: make dist
      - name: Check that the tag names this version
        run: test -f "dist/despina-${GITHUB_REF_NAME#v}.tar.gz"
      - name: Run a kernel with each wheel
        run: |
          .venv/bin/pip install "$(echo dist/*abi3*x86_64.whl)[test]"
          .venv/bin/python -m pytest tests/packaging/test_release.py tests/packaging/test_wheel.py
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist

  publish:
    needs: build
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - uses: pypa/gh-action-pypi-publish@release/v1
