name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - run: cargo fmt --check
      - run: cargo clippy --all-targets --locked -- -D warnings
      - run: cargo build --release --locked
      - run: source scripts/environment && ruff check . && ruff format --check .
      - uses: actions/upload-artifact@v4
        with:
          name: agent-exec
          path: target/x86_64-unknown-linux-gnu/release/agent-exec

  tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: sudo apt-get update && grep -v '^#' scripts/test-packages.txt | xargs sudo apt-get install --yes
      # The tests run copies of the launcher from many paths, and an AppArmor profile names one.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      # As root, each test runs for both kinds of caller.
      - run: sudo --preserve-env env "PATH=$PATH" scripts/test

  stock-ubuntu:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: agent-exec
          path: target/built
      - run: sudo install target/built/agent-exec /usr/bin/
      - name: Landlock takes over
        run: agent-exec --json -- true | jq --exit-status '.exit_code == 0 and .isolation == "landlock"'
      - name: The AppArmor profile gives namespaces
        run: |
          sudo scripts/install-apparmor /usr/bin/agent-exec
          agent-exec doctor --profile dev --isolation namespaces
      - name: Containers
        run: |
          sudo apt-get update
          xargs sudo apt-get install --yes --no-install-recommends <scripts/host-packages.txt
          sudo AGENT_EXEC=/usr/bin/agent-exec scripts/containers

  kernels:
    needs: build
    runs-on: ubuntu-24.04
    container: debian:12
    timeout-minutes: 40
    steps:
      - run: apt-get update && apt-get install --yes --no-install-recommends ca-certificates git
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: agent-exec
          path: target/built
      - run: xargs apt-get install --yes --no-install-recommends <scripts/host-packages.txt
      - run: AGENT_EXEC=target/built/agent-exec scripts/kernels
