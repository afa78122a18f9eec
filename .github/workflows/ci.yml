name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    strategy:
      fail-fast: false
      matrix:
        command:
          - .ci/run
          - scripts/install doctest-dev relacy-dev python3 clang-14 && scripts/mutate
          - scripts/model && scripts/test-bundles
          - scripts/test optimised && scripts/test packaging
          - scripts/portability
    runs-on: ubuntu-latest
    container: debian:12
    timeout-minutes: 120
    steps:
      - run: apt-get update && apt-get install -y git ca-certificates bzip2
      - uses: actions/checkout@v4
      - run: git config --global safe.directory "$PWD"
      - uses: mamba-org/setup-micromamba@v2
      - run: ${{ matrix.command }}

  native:
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: cmake -S . -B build -DCMAKE_BUILD_TYPE=Debug -DCMAKE_UNITY_BUILD=ON
      - run: cmake --build build --config Debug --parallel 3
      - run: ctest --test-dir build --build-config Debug --output-on-failure
