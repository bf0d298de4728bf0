name: test

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 4 * * 1" # new releases of the libraries break things without any commit of ours

permissions:
  contents: read

jobs:
  main-job:
    name: main job, unpinned (${{ matrix.os }}, Python ${{ matrix.python }})
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.14"]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install .
      # The runners are virtual machines, without a GPU to rely on.
      - run: python .ci/main_job.py --device cpu

  tests:
    name: make test (Python ${{ matrix.python }})
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12", "3.13", "3.14"]
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # a test runs the released commit
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      # The reference data is not public, so the tests that need it skip.
      - run: CI=false make test
