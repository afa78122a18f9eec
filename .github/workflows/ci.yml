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
          - scripts/install doctest-dev relacy-dev python3 && scripts/mutate
          - scripts/portability
    runs-on: ubuntu-latest
    container: debian:12
    timeout-minutes: 60
    steps:
      - run: apt-get update && apt-get install -y git ca-certificates bzip2
      - uses: actions/checkout@v4
      - run: git config --global safe.directory "$PWD"
      - if: matrix.command == 'scripts/portability'
        uses: mamba-org/setup-micromamba@v2
      - run: ${{ matrix.command }}
