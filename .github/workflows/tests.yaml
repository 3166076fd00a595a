name: tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  everything:
    name: Tests, lint and types
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0  # Some tests open the files of release 0.1.0.
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"  # The newest that the ROS wheels serve.
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: .ci/run
        env:
          EVFI_TEST_NEEDS: history  # And not data, which is not public: its tests skip.
          PIP_NO_CACHE_DIR: "1"  # torch's libraries would fill the disk twice.

  ros:
    name: ROS 2 ${{ matrix.distro }}
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        distro: [humble, jazzy]
    container:
      image: ros:${{ matrix.distro }}
      options: --shm-size=2g  # Fast DDS passes pictures through shared memory.
    steps:
      - uses: actions/checkout@v5
      - run: .ci/test-in-ros
