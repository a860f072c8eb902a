name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - name: Let bubblewrap make user namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: bash .ci/run
        shell: bash -el {0}

  macos:
    runs-on: macos-15
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: actions/setup-go@v5
        with:
          go-version: stable
          cache: false
      - name: Apple's tools under Seatbelt, with Xcode
        run: scripts/test --all tests/sandbox/test_system_tools.py
      # Xcode's stubs print warnings, which tests that compare a command's output would see.
      - name: Select the Command Line Tools
        if: ${{ !cancelled() }}
        run: sudo xcode-select --switch /Library/Developer/CommandLineTools
      # The other tests need Linux's sandboxes, GNU's programs or further loopback addresses.
      - name: The main path
        if: ${{ !cancelled() }}
        run: >-
          scripts/test --all
          tests/sandbox/test_{commands,endings,files,system_tools}.py
          tests/checks/test_{run,python_runners}.py
          tests/engine/test_{deploy,mac_folders,resume}.py
          tests/git/test_clean.py
          tests/cli/test_{deploy,set_up}.py
