# Installs the newest libraries, as a new user would, and runs the tests on each system and Python.
name: Tests

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    # A new release of a library can break an unchanged commit.
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  tests:
    name: ${{ matrix.os }}, Python ${{ matrix.python }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.12", "3.13", "3.14"]
        include:
          - { os: ubuntu-latest, python: "3.14t", minimal: true }
          - { os: ubuntu-24.04-arm, python: "3.13" }
          - { os: macos-15-intel, python: "3.13", minimal: true }
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}

      - name: Install without extras
        run: python -m pip install .
      - name: Run the README's example
        run: python .ci/readme_example.py

      # The tests that need a library which is left out here are skipped.
      - name: Install what the tests need
        run: python -m pip install --editable '.[autograd,plot,dask]' pytest pytest-xdist mpmath pandas hatchling mypy
      - name: Install JAX and the development tools
        if: ${{ !matrix.minimal }}
        run: python -m pip install --editable '.[jax,dev]'
      # On Linux, PyPI's torch is a CUDA build of several GB.
      - name: Install torch
        if: ${{ !matrix.minimal && runner.os != 'Linux' }}
        run: python -m pip install --editable '.[torch]'
      - name: Run the tests
        run: python -m pytest -n auto
