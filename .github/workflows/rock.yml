# Written by `rock ci workflow`. Edit the topology and run that again.
name: rock
'on':
  pull_request:
    types:
      - opened
      - synchronize
      - reopened
      - labeled
      - unlabeled
  merge_group:
    types:
      - checks_requested
  push:
    branches:
      - main
  schedule:
    - cron: 17 3 * * *
  workflow_dispatch:
    inputs:
      profile:
        description: The profile to run.
        type: string
      labels:
        description: Labels as on a pull request, with commas between.
        type: string
      run:
        description: 'The id of an earlier run: build nothing, and test what it built.'
        type: string
permissions: {}
concurrency:
  group: rock-${{ github.event_name }}-${{ github.event.schedule }}-${{ github.event_name == 'workflow_dispatch' && github.run_id || github.ref }}
  cancel-in-progress: ${{ github.event.action == 'synchronize' }}
defaults:
  run:
    shell: bash
env:
  ROCK_REMOTE_CACHE: ${{ vars.ROCK_REMOTE_CACHE }}
  ROCK_RUNNERS: ${{ vars.ROCK_RUNNERS }}
jobs:
  plan:
    runs-on:
      - ubuntu-24.04
    container:
      image: python:3.12-bookworm
    timeout-minutes: 30
    permissions:
      contents: read
      actions: read
    outputs:
      jobs: ${{ steps.plan.outputs.jobs }}
      trusted: ${{ steps.plan.outputs.trusted }}
      recorded: ${{ steps.plan.outputs.recorded }}
      build-compiler-runtime: ${{ steps.plan.outputs.build-compiler-runtime }}
      build-math-libs: ${{ steps.plan.outputs.build-math-libs }}
      build-runtime-tests: ${{ steps.plan.outputs.build-runtime-tests }}
      select-cached: ${{ steps.plan.outputs.select-cached }}
      test-cached: ${{ steps.plan.outputs.test-cached }}
      select-compiler-runtime: ${{ steps.plan.outputs.select-compiler-runtime }}
      test-compiler-runtime: ${{ steps.plan.outputs.test-compiler-runtime }}
      select-math-libs: ${{ steps.plan.outputs.select-math-libs }}
      test-math-libs: ${{ steps.plan.outputs.test-math-libs }}
      select-runtime-tests: ${{ steps.plan.outputs.select-runtime-tests }}
      test-runtime-tests: ${{ steps.plan.outputs.test-runtime-tests }}
      select-last: ${{ steps.plan.outputs.select-last }}
      test-last: ${{ steps.plan.outputs.test-last }}
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 2
      - name: Set up
        run: |
          apt-get update -qq
          apt-get install -y -qq --no-install-recommends clang-19 clang-tools-19 lld-19 llvm-19 libamdhip64-dev rocm-device-libs libdrm-dev libelf-dev libnuma-dev pkgconf xxd
      - name: Install rock
        run: |
          : "${ROCK_PACKAGE:?say how to install rock: set package in [ci], or this repository variable}"
          python3 -m venv "$RUNNER_TEMP/rock"
          "$RUNNER_TEMP/rock/bin/pip" install --quiet "$ROCK_PACKAGE"
          mkdir -p "$RUNNER_TEMP/rock-bin"
          ln -sf "$RUNNER_TEMP/rock/bin/rock" "$RUNNER_TEMP/rock-bin/rock"
          echo "$RUNNER_TEMP/rock-bin" >> "$GITHUB_PATH"
        env:
          ROCK_PACKAGE: .[remote]
      - uses: actions/cache/restore@v5
        with:
          path: .rock/ci/history.json
          key: rock-history-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: rock-history-
      - if: ${{ inputs.run }}
        name: Take the earlier run's outputs
        uses: actions/download-artifact@v8
        with:
          pattern: rock-out-*
          merge-multiple: true
          path: .rock/ci/earlier
          run-id: ${{ inputs.run }}
          github-token: ${{ github.token }}
      - id: plan
        run: rock ci plan --save
        env:
          ROCK_PLANNER_IMAGE: python:3.12-bookworm
          ROCK_MATRICES: '{"builds":{"build-compiler-runtime":[],"build-math-libs":["build-compiler-runtime"],"build-runtime-tests":["build-compiler-runtime"]},"tests":{"test-cached":[],"test-compiler-runtime":["build-compiler-runtime"],"test-math-libs":["build-compiler-runtime","build-math-libs"],"test-runtime-tests":["build-compiler-runtime","build-runtime-tests"],"test-last":["build-compiler-runtime","build-math-libs","build-runtime-tests"]},"selectors":true}'
      - uses: actions/upload-artifact@v7
        with:
          name: rock-out-plan
          path: .rock/ci/out
          overwrite: true
          include-hidden-files: true
          if-no-files-found: ignore
  build-compiler-runtime:
    needs:
      - plan
    if: ${{ !cancelled() && needs.plan.result == 'success' && !(needs.plan.outputs.build-compiler-runtime == '[]') && !contains(needs.*.result, 'failure') && !contains(needs.*.result, 'cancelled') }}
    strategy:
      fail-fast: false
      matrix:
        job: ${{ fromJSON(needs.plan.outputs.build-compiler-runtime || '[]') }}
    runs-on: ${{ fromJSON(needs.plan.outputs.jobs)[matrix.job].runner }}
    container:
      image: ${{ fromJSON(needs.plan.outputs.jobs)[matrix.job].image }}
      options: ${{ fromJSON(needs.plan.outputs.jobs)[matrix.job].options }}
    timeout-minutes: ${{ fromJSON(needs.plan.outputs.jobs)[matrix.job].timeout }}
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Set up
        run: |
          apt-get update -qq
          apt-get install -y -qq --no-install-recommends clang-19 clang-tools-19 lld-19 llvm-19 libamdhip64-dev rocm-device-libs libdrm-dev libelf-dev libnuma-dev pkgconf xxd
      - name: Install rock
        run: |
          : "${ROCK_PACKAGE:?say how to install rock: set package in [ci], or this repository variable}"
          python3 -m venv "$RUNNER_TEMP/rock"
          "$RUNNER_TEMP/rock/bin/pip" install --quiet "$ROCK_PACKAGE"
          mkdir -p "$RUNNER_TEMP/rock-bin"
          ln -sf "$RUNNER_TEMP/rock/bin/rock" "$RUNNER_TEMP/rock-bin/rock"
          echo "$RUNNER_TEMP/rock-bin" >> "$GITHUB_PATH"
        env:
          ROCK_PACKAGE: .[remote]
      - name: Take the plan and earlier outputs
        uses: actions/download-artifact@v8
        with:
          pattern: ${{ fromJSON(needs.plan.outputs.jobs)[matrix.job].takes }}
          merge-multiple: true
          path: .rock/ci/out
      - run: rock ci run "$ROCK_JOB"
        env:
          ROCK_JOB: ${{ matrix.job }}
      - uses: actions/upload-artifact@v7
        with:
          name: rock-out-${{ matrix.job }}
          path: .rock/ci/out
          overwrite: true
          include-hidden-files: true
          if-no-files-found: ignore
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: rock-report-${{ matrix.job }}
          path: .rock/ci/reports
          overwrite: true
          include-hidden-files: true
          if-no-files-found: ignore
  build-math-libs:
    needs:
      - plan
      - build-compiler-runtime
    if: ${{ !cancelled() && needs.plan.result == 'success' && !(needs.plan.outputs.build-math-libs == '[]') && !contains(needs.*.result, 'failure') && !contains(needs.*.result, 'cancelled') }}
    strategy:
      fail-fast: false
      matrix:
        job: ${{ fromJSON(needs.plan.outputs.build-math-libs || '[]') }}
    runs-on: ${{ fromJSON(needs.plan.outputs.jobs)[matrix.job].runner }}
    container:
      image: ${{ fromJSON(needs.plan.outputs.jobs)[matrix.job].image }}
      options: ${{ fromJSON(needs.plan.outputs.jobs)[matrix.job].options }}
    timeout-minutes: ${{ fromJSON(needs.plan.outputs.jobs)[matrix.job].timeout }}
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Set up
        run: |
          apt-get update -qq
          apt-get install -y -qq --no-install-recommends clang-19 clang-tools-19 lld-19 llvm-19 libamdhip64-dev rocm-device-libs libdrm-dev libelf-dev libnuma-dev pkgconf xxd
      - name: Install rock
        run: |
          : "${ROCK_PACKAGE:?say how to install rock: set package in [ci], or this repository variable}"
          python3 -m venv "$RUNNER_TEMP/rock"
          "$RUNNER_TEMP/rock/bin/pip" install --quiet "$ROCK_PACKAGE"
          mkdir -p "$RUNNER_TEMP/rock-bin"
          ln -sf "$RUNNER_TEMP/rock/bin/rock" "$RUNNER_TEMP/rock-bin/rock"
          echo "$RUNNER_TEMP/rock-bin" >> "$GITHUB_PATH"
        env:
          ROCK_PACKAGE: .[remote]
      - name: Take the plan and earlier outputs
        uses: actions/download-artifact@v8
        with:
          pattern: ${{ fromJSON(needs.plan.outputs.jobs)[matrix.job].takes }}
          merge-multiple: true
          path: .rock/ci/out
      - run: rock ci run "$ROCK_JOB"
        env:
          ROCK_JOB: ${{ matrix.job }}
      - uses: actions/upload-artifact@v7
        with:
          name: rock-out-${{ matrix.job }}
          path: .rock/ci/out
          overwrite: true
          include-hidden-files: true
          if-no-files-found: ignore
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: rock-report-${{ matrix.job }}
          path: .rock/ci/reports
          overwrite: true
          include-hidden-files: true
          if-no-files-found: ignore
  build-runtime-tests:
    needs:
      - plan
      - build-compiler-runtime
    if: ${{ !cancelled() && needs.plan.result == 'success' && !(needs.plan.outputs.build-runtime-tests == '[]') && !contains(needs.*.result, 'failure') && !contains(needs.*.result, 'cancelled') }}
    strategy:
      fail-fast: false
      matrix:
        job: ${{ fromJSON(needs.plan.outputs.build-runtime-tests || '[]') }}
    runs-on: ${{ fromJSON(needs.plan.outputs.jobs)[matrix.job].runner }}
    container:
      image: ${{ fromJSON(needs.plan.outputs.jobs)[matrix.job].image }}
      options: ${{ fromJSON(needs.plan.outputs.jobs)[matrix.job].options }}
    timeout-minutes: ${{ fromJSON(needs.plan.outputs.jobs)[matrix.job].timeout }}
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Set up
        run: |
          apt-get update -qq
          apt-get install -y -qq --no-install-recommends clang-19 clang-tools-19 lld-19 llvm-19 libamdhip64-dev rocm-device-libs libdrm-dev libelf-dev libnuma-dev pkgconf xxd
      - name: Install rock
        run: |
          : "${ROCK_PACKAGE:?say how to install rock: set package in [ci], or this repository variable}"
          python3 -m venv "$RUNNER_TEMP/rock"
          "$RUNNER_TEMP/rock/bin/pip" install --quiet "$ROCK_PACKAGE"
          mkdir -p "$RUNNER_TEMP/rock-bin"
          ln -sf "$RUNNER_TEMP/rock/bin/rock" "$RUNNER_TEMP/rock-bin/rock"
          echo "$RUNNER_TEMP/rock-bin" >> "$GITHUB_PATH"
        env:
          ROCK_PACKAGE: .[remote]
      - name: Take the plan and earlier outputs
        uses: actions/download-artifact@v8
        with:
          pattern: ${{ fromJSON(needs.plan.outputs.jobs)[matrix.job].takes }}
          merge-multiple: true
          path: .rock/ci/out
      - run: rock ci run "$ROCK_JOB"
        env:
          ROCK_JOB: ${{ matrix.job }}
      - uses: actions/upload-artifact@v7
        with:
          name: rock-out-${{ matrix.job }}
          path: .rock/ci/out
          overwrite: true
          include-hidden-files: true
          if-no-files-found: ignore
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: rock-report-${{ matrix.job }}
          path: .rock/ci/reports
          overwrite: true
          include-hidden-files: true
          if-no-files-found: ignore
  select-cached:
    needs:
      - plan
    if: ${{ !cancelled() && needs.plan.result == 'success' && !(needs.plan.outputs.select-cached != 'true') && !contains(needs.*.result, 'failure') && !contains(needs.*.result, 'cancelled') }}
    runs-on:
      - ubuntu-24.04
    container:
      image: python:3.12-bookworm
    timeout-minutes: 30
    permissions:
      contents: read
    outputs:
      jobs: ${{ steps.select.outputs.jobs }}
      ids: ${{ steps.select.outputs.ids }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Set up
        run: |
          apt-get update -qq
          apt-get install -y -qq --no-install-recommends clang-19 clang-tools-19 lld-19 llvm-19 libamdhip64-dev rocm-device-libs libdrm-dev libelf-dev libnuma-dev pkgconf xxd
      - name: Install rock
        run: |
          : "${ROCK_PACKAGE:?say how to install rock: set package in [ci], or this repository variable}"
          python3 -m venv "$RUNNER_TEMP/rock"
          "$RUNNER_TEMP/rock/bin/pip" install --quiet "$ROCK_PACKAGE"
          mkdir -p "$RUNNER_TEMP/rock-bin"
          ln -sf "$RUNNER_TEMP/rock/bin/rock" "$RUNNER_TEMP/rock-bin/rock"
          echo "$RUNNER_TEMP/rock-bin" >> "$GITHUB_PATH"
        env:
          ROCK_PACKAGE: .[remote]
      - name: Take the plan and the builds' outputs
        uses: actions/download-artifact@v8
        with:
          pattern: ${{ fromJSON(needs.plan.outputs.jobs).select-cached.takes }}
          merge-multiple: true
          path: .rock/ci/out
      - id: select
        run: rock ci select select-cached
      - uses: actions/upload-artifact@v7
        with:
          name: rock-out-select-cached
          path: .rock/ci/out
          overwrite: true
          include-hidden-files: true
          if-no-files-found: ignore
  test-cached:
    needs:
      - plan
      - select-cached
    if: ${{ !cancelled() && needs.plan.result == 'success' && !((needs.select-cached.result == 'success' && needs.select-cached.outputs.ids || needs.plan.outputs.test-cached) == '[]') && !contains(needs.*.result, 'failure') && !contains(needs.*.result, 'cancelled') }}
    strategy:
      fail-fast: false
      matrix:
        job: ${{ fromJSON((needs.select-cached.result == 'success' && needs.select-cached.outputs.ids || needs.plan.outputs.test-cached) || '[]') }}
    runs-on: ${{ fromJSON(needs.select-cached.result == 'success' && needs.select-cached.outputs.jobs || needs.plan.outputs.jobs)[matrix.job].runner }}
    container:
      image: ${{ fromJSON(needs.select-cached.result == 'success' && needs.select-cached.outputs.jobs || needs.plan.outputs.jobs)[matrix.job].image }}
      options: ${{ fromJSON(needs.select-cached.result == 'success' && needs.select-cached.outputs.jobs || needs.plan.outputs.jobs)[matrix.job].options }}
    timeout-minutes: ${{ fromJSON(needs.select-cached.result == 'success' && needs.select-cached.outputs.jobs || needs.plan.outputs.jobs)[matrix.job].timeout }}
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Set up
        run: |
          apt-get update -qq
          apt-get install -y -qq --no-install-recommends clang-19 clang-tools-19 lld-19 llvm-19 libamdhip64-dev rocm-device-libs libdrm-dev libelf-dev libnuma-dev pkgconf xxd
      - name: Install rock
        run: |
          : "${ROCK_PACKAGE:?say how to install rock: set package in [ci], or this repository variable}"
          python3 -m venv "$RUNNER_TEMP/rock"
          "$RUNNER_TEMP/rock/bin/pip" install --quiet "$ROCK_PACKAGE"
          mkdir -p "$RUNNER_TEMP/rock-bin"
          ln -sf "$RUNNER_TEMP/rock/bin/rock" "$RUNNER_TEMP/rock-bin/rock"
          echo "$RUNNER_TEMP/rock-bin" >> "$GITHUB_PATH"
        env:
          ROCK_PACKAGE: .[remote]
      - name: Take the plan and earlier outputs
        uses: actions/download-artifact@v8
        with:
          pattern: ${{ fromJSON(needs.select-cached.result == 'success' && needs.select-cached.outputs.jobs || needs.plan.outputs.jobs)[matrix.job].takes }}
          merge-multiple: true
          path: .rock/ci/out
      - run: rock ci run "$ROCK_JOB"
        env:
          ROCK_JOB: ${{ matrix.job }}
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: rock-report-${{ matrix.job }}
          path: .rock/ci/reports
          overwrite: true
          include-hidden-files: true
          if-no-files-found: ignore
  select-compiler-runtime:
    needs:
      - plan
      - build-compiler-runtime
    if: ${{ !cancelled() && needs.plan.result == 'success' && !(needs.plan.outputs.select-compiler-runtime != 'true') && !contains(needs.*.result, 'failure') && !contains(needs.*.result, 'cancelled') }}
    runs-on:
      - ubuntu-24.04
    container:
      image: python:3.12-bookworm
    timeout-minutes: 30
    permissions:
      contents: read
    outputs:
      jobs: ${{ steps.select.outputs.jobs }}
      ids: ${{ steps.select.outputs.ids }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Set up
        run: |
          apt-get update -qq
          apt-get install -y -qq --no-install-recommends clang-19 clang-tools-19 lld-19 llvm-19 libamdhip64-dev rocm-device-libs libdrm-dev libelf-dev libnuma-dev pkgconf xxd
      - name: Install rock
        run: |
          : "${ROCK_PACKAGE:?say how to install rock: set package in [ci], or this repository variable}"
          python3 -m venv "$RUNNER_TEMP/rock"
          "$RUNNER_TEMP/rock/bin/pip" install --quiet "$ROCK_PACKAGE"
          mkdir -p "$RUNNER_TEMP/rock-bin"
          ln -sf "$RUNNER_TEMP/rock/bin/rock" "$RUNNER_TEMP/rock-bin/rock"
          echo "$RUNNER_TEMP/rock-bin" >> "$GITHUB_PATH"
        env:
          ROCK_PACKAGE: .[remote]
      - name: Take the plan and the builds' outputs
        uses: actions/download-artifact@v8
        with:
          pattern: ${{ fromJSON(needs.plan.outputs.jobs).select-compiler-runtime.takes }}
          merge-multiple: true
          path: .rock/ci/out
      - id: select
        run: rock ci select select-compiler-runtime
      - uses: actions/upload-artifact@v7
        with:
          name: rock-out-select-compiler-runtime
          path: .rock/ci/out
          overwrite: true
          include-hidden-files: true
          if-no-files-found: ignore
  test-compiler-runtime:
    needs:
      - plan
      - build-compiler-runtime
      - select-compiler-runtime
    if: ${{ !cancelled() && needs.plan.result == 'success' && !((needs.select-compiler-runtime.result == 'success' && needs.select-compiler-runtime.outputs.ids || needs.plan.outputs.test-compiler-runtime) == '[]') && !contains(needs.*.result, 'failure') && !contains(needs.*.result, 'cancelled') }}
    strategy:
      fail-fast: false
      matrix:
        job: ${{ fromJSON((needs.select-compiler-runtime.result == 'success' && needs.select-compiler-runtime.outputs.ids || needs.plan.outputs.test-compiler-runtime) || '[]') }}
    runs-on: ${{ fromJSON(needs.select-compiler-runtime.result == 'success' && needs.select-compiler-runtime.outputs.jobs || needs.plan.outputs.jobs)[matrix.job].runner }}
    container:
      image: ${{ fromJSON(needs.select-compiler-runtime.result == 'success' && needs.select-compiler-runtime.outputs.jobs || needs.plan.outputs.jobs)[matrix.job].image }}
      options: ${{ fromJSON(needs.select-compiler-runtime.result == 'success' && needs.select-compiler-runtime.outputs.jobs || needs.plan.outputs.jobs)[matrix.job].options }}
    timeout-minutes: ${{ fromJSON(needs.select-compiler-runtime.result == 'success' && needs.select-compiler-runtime.outputs.jobs || needs.plan.outputs.jobs)[matrix.job].timeout }}
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Set up
        run: |
          apt-get update -qq
          apt-get install -y -qq --no-install-recommends clang-19 clang-tools-19 lld-19 llvm-19 libamdhip64-dev rocm-device-libs libdrm-dev libelf-dev libnuma-dev pkgconf xxd
      - name: Install rock
        run: |
          : "${ROCK_PACKAGE:?say how to install rock: set package in [ci], or this repository variable}"
          python3 -m venv "$RUNNER_TEMP/rock"
          "$RUNNER_TEMP/rock/bin/pip" install --quiet "$ROCK_PACKAGE"
          mkdir -p "$RUNNER_TEMP/rock-bin"
          ln -sf "$RUNNER_TEMP/rock/bin/rock" "$RUNNER_TEMP/rock-bin/rock"
          echo "$RUNNER_TEMP/rock-bin" >> "$GITHUB_PATH"
        env:
          ROCK_PACKAGE: .[remote]
      - name: Take the plan and earlier outputs
        uses: actions/download-artifact@v8
        with:
          pattern: ${{ fromJSON(needs.select-compiler-runtime.result == 'success' && needs.select-compiler-runtime.outputs.jobs || needs.plan.outputs.jobs)[matrix.job].takes }}
          merge-multiple: true
          path: .rock/ci/out
      - run: rock ci run "$ROCK_JOB"
        env:
          ROCK_JOB: ${{ matrix.job }}
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: rock-report-${{ matrix.job }}
          path: .rock/ci/reports
          overwrite: true
          include-hidden-files: true
          if-no-files-found: ignore
  select-math-libs:
    needs:
      - plan
      - build-compiler-runtime
      - build-math-libs
    if: ${{ !cancelled() && needs.plan.result == 'success' && !(needs.plan.outputs.select-math-libs != 'true') && !contains(needs.*.result, 'failure') && !contains(needs.*.result, 'cancelled') }}
    runs-on:
      - ubuntu-24.04
    container:
      image: python:3.12-bookworm
    timeout-minutes: 30
    permissions:
      contents: read
    outputs:
      jobs: ${{ steps.select.outputs.jobs }}
      ids: ${{ steps.select.outputs.ids }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Set up
        run: |
          apt-get update -qq
          apt-get install -y -qq --no-install-recommends clang-19 clang-tools-19 lld-19 llvm-19 libamdhip64-dev rocm-device-libs libdrm-dev libelf-dev libnuma-dev pkgconf xxd
      - name: Install rock
        run: |
          : "${ROCK_PACKAGE:?say how to install rock: set package in [ci], or this repository variable}"
          python3 -m venv "$RUNNER_TEMP/rock"
          "$RUNNER_TEMP/rock/bin/pip" install --quiet "$ROCK_PACKAGE"
          mkdir -p "$RUNNER_TEMP/rock-bin"
          ln -sf "$RUNNER_TEMP/rock/bin/rock" "$RUNNER_TEMP/rock-bin/rock"
          echo "$RUNNER_TEMP/rock-bin" >> "$GITHUB_PATH"
        env:
          ROCK_PACKAGE: .[remote]
      - name: Take the plan and the builds' outputs
        uses: actions/download-artifact@v8
        with:
          pattern: ${{ fromJSON(needs.plan.outputs.jobs).select-math-libs.takes }}
          merge-multiple: true
          path: .rock/ci/out
      - id: select
        run: rock ci select select-math-libs
      - uses: actions/upload-artifact@v7
        with:
          name: rock-out-select-math-libs
          path: .rock/ci/out
          overwrite: true
          include-hidden-files: true
          if-no-files-found: ignore
  test-math-libs:
    needs:
      - plan
      - build-compiler-runtime
      - build-math-libs
      - select-math-libs
    if: ${{ !cancelled() && needs.plan.result == 'success' && !((needs.select-math-libs.result == 'success' && needs.select-math-libs.outputs.ids || needs.plan.outputs.test-math-libs) == '[]') && !contains(needs.*.result, 'failure') && !contains(needs.*.result, 'cancelled') }}
    strategy:
      fail-fast: false
      matrix:
        job: ${{ fromJSON((needs.select-math-libs.result == 'success' && needs.select-math-libs.outputs.ids || needs.plan.outputs.test-math-libs) || '[]') }}
    runs-on: ${{ fromJSON(needs.select-math-libs.result == 'success' && needs.select-math-libs.outputs.jobs || needs.plan.outputs.jobs)[matrix.job].runner }}
    container:
      image: ${{ fromJSON(needs.select-math-libs.result == 'success' && needs.select-math-libs.outputs.jobs || needs.plan.outputs.jobs)[matrix.job].image }}
      options: ${{ fromJSON(needs.select-math-libs.result == 'success' && needs.select-math-libs.outputs.jobs || needs.plan.outputs.jobs)[matrix.job].options }}
    timeout-minutes: ${{ fromJSON(needs.select-math-libs.result == 'success' && needs.select-math-libs.outputs.jobs || needs.plan.outputs.jobs)[matrix.job].timeout }}
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Set up
        run: |
          apt-get update -qq
          apt-get install -y -qq --no-install-recommends clang-19 clang-tools-19 lld-19 llvm-19 libamdhip64-dev rocm-device-libs libdrm-dev libelf-dev libnuma-dev pkgconf xxd
      - name: Install rock
        run: |
          : "${ROCK_PACKAGE:?say how to install rock: set package in [ci], or this repository variable}"
          python3 -m venv "$RUNNER_TEMP/rock"
          "$RUNNER_TEMP/rock/bin/pip" install --quiet "$ROCK_PACKAGE"
          mkdir -p "$RUNNER_TEMP/rock-bin"
          ln -sf "$RUNNER_TEMP/rock/bin/rock" "$RUNNER_TEMP/rock-bin/rock"
          echo "$RUNNER_TEMP/rock-bin" >> "$GITHUB_PATH"
        env:
          ROCK_PACKAGE: .[remote]
      - name: Take the plan and earlier outputs
        uses: actions/download-artifact@v8
        with:
          pattern: ${{ fromJSON(needs.select-math-libs.result == 'success' && needs.select-math-libs.outputs.jobs || needs.plan.outputs.jobs)[matrix.job].takes }}
          merge-multiple: true
          path: .rock/ci/out
      - run: rock ci run "$ROCK_JOB"
        env:
          ROCK_JOB: ${{ matrix.job }}
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: rock-report-${{ matrix.job }}
          path: .rock/ci/reports
          overwrite: true
          include-hidden-files: true
          if-no-files-found: ignore
  select-runtime-tests:
    needs:
      - plan
      - build-compiler-runtime
      - build-runtime-tests
    if: ${{ !cancelled() && needs.plan.result == 'success' && !(needs.plan.outputs.select-runtime-tests != 'true') && !contains(needs.*.result, 'failure') && !contains(needs.*.result, 'cancelled') }}
    runs-on:
      - ubuntu-24.04
    container:
      image: python:3.12-bookworm
    timeout-minutes: 30
    permissions:
      contents: read
    outputs:
      jobs: ${{ steps.select.outputs.jobs }}
      ids: ${{ steps.select.outputs.ids }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Set up
        run: |
          apt-get update -qq
          apt-get install -y -qq --no-install-recommends clang-19 clang-tools-19 lld-19 llvm-19 libamdhip64-dev rocm-device-libs libdrm-dev libelf-dev libnuma-dev pkgconf xxd
      - name: Install rock
        run: |
          : "${ROCK_PACKAGE:?say how to install rock: set package in [ci], or this repository variable}"
          python3 -m venv "$RUNNER_TEMP/rock"
          "$RUNNER_TEMP/rock/bin/pip" install --quiet "$ROCK_PACKAGE"
          mkdir -p "$RUNNER_TEMP/rock-bin"
          ln -sf "$RUNNER_TEMP/rock/bin/rock" "$RUNNER_TEMP/rock-bin/rock"
          echo "$RUNNER_TEMP/rock-bin" >> "$GITHUB_PATH"
        env:
          ROCK_PACKAGE: .[remote]
      - name: Take the plan and the builds' outputs
        uses: actions/download-artifact@v8
        with:
          pattern: ${{ fromJSON(needs.plan.outputs.jobs).select-runtime-tests.takes }}
          merge-multiple: true
          path: .rock/ci/out
      - id: select
        run: rock ci select select-runtime-tests
      - uses: actions/upload-artifact@v7
        with:
          name: rock-out-select-runtime-tests
          path: .rock/ci/out
          overwrite: true
          include-hidden-files: true
          if-no-files-found: ignore
  test-runtime-tests:
    needs:
      - plan
      - build-compiler-runtime
      - build-runtime-tests
      - select-runtime-tests
    if: ${{ !cancelled() && needs.plan.result == 'success' && !((needs.select-runtime-tests.result == 'success' && needs.select-runtime-tests.outputs.ids || needs.plan.outputs.test-runtime-tests) == '[]') && !contains(needs.*.result, 'failure') && !contains(needs.*.result, 'cancelled') }}
    strategy:
      fail-fast: false
      matrix:
        job: ${{ fromJSON((needs.select-runtime-tests.result == 'success' && needs.select-runtime-tests.outputs.ids || needs.plan.outputs.test-runtime-tests) || '[]') }}
    runs-on: ${{ fromJSON(needs.select-runtime-tests.result == 'success' && needs.select-runtime-tests.outputs.jobs || needs.plan.outputs.jobs)[matrix.job].runner }}
    container:
      image: ${{ fromJSON(needs.select-runtime-tests.result == 'success' && needs.select-runtime-tests.outputs.jobs || needs.plan.outputs.jobs)[matrix.job].image }}
      options: ${{ fromJSON(needs.select-runtime-tests.result == 'success' && needs.select-runtime-tests.outputs.jobs || needs.plan.outputs.jobs)[matrix.job].options }}
    timeout-minutes: ${{ fromJSON(needs.select-runtime-tests.result == 'success' && needs.select-runtime-tests.outputs.jobs || needs.plan.outputs.jobs)[matrix.job].timeout }}
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Set up
        run: |
          apt-get update -qq
          apt-get install -y -qq --no-install-recommends clang-19 clang-tools-19 lld-19 llvm-19 libamdhip64-dev rocm-device-libs libdrm-dev libelf-dev libnuma-dev pkgconf xxd
      - name: Install rock
        run: |
          : "${ROCK_PACKAGE:?say how to install rock: set package in [ci], or this repository variable}"
          python3 -m venv "$RUNNER_TEMP/rock"
          "$RUNNER_TEMP/rock/bin/pip" install --quiet "$ROCK_PACKAGE"
          mkdir -p "$RUNNER_TEMP/rock-bin"
          ln -sf "$RUNNER_TEMP/rock/bin/rock" "$RUNNER_TEMP/rock-bin/rock"
          echo "$RUNNER_TEMP/rock-bin" >> "$GITHUB_PATH"
        env:
          ROCK_PACKAGE: .[remote]
      - name: Take the plan and earlier outputs
        uses: actions/download-artifact@v8
        with:
          pattern: ${{ fromJSON(needs.select-runtime-tests.result == 'success' && needs.select-runtime-tests.outputs.jobs || needs.plan.outputs.jobs)[matrix.job].takes }}
          merge-multiple: true
          path: .rock/ci/out
      - run: rock ci run "$ROCK_JOB"
        env:
          ROCK_JOB: ${{ matrix.job }}
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: rock-report-${{ matrix.job }}
          path: .rock/ci/reports
          overwrite: true
          include-hidden-files: true
          if-no-files-found: ignore
  select-last:
    needs:
      - plan
      - build-compiler-runtime
      - build-math-libs
      - build-runtime-tests
    if: ${{ !cancelled() && needs.plan.result == 'success' && !(needs.plan.outputs.select-last != 'true') && !contains(needs.*.result, 'failure') && !contains(needs.*.result, 'cancelled') }}
    runs-on:
      - ubuntu-24.04
    container:
      image: python:3.12-bookworm
    timeout-minutes: 30
    permissions:
      contents: read
    outputs:
      jobs: ${{ steps.select.outputs.jobs }}
      ids: ${{ steps.select.outputs.ids }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Set up
        run: |
          apt-get update -qq
          apt-get install -y -qq --no-install-recommends clang-19 clang-tools-19 lld-19 llvm-19 libamdhip64-dev rocm-device-libs libdrm-dev libelf-dev libnuma-dev pkgconf xxd
      - name: Install rock
        run: |
          : "${ROCK_PACKAGE:?say how to install rock: set package in [ci], or this repository variable}"
          python3 -m venv "$RUNNER_TEMP/rock"
          "$RUNNER_TEMP/rock/bin/pip" install --quiet "$ROCK_PACKAGE"
          mkdir -p "$RUNNER_TEMP/rock-bin"
          ln -sf "$RUNNER_TEMP/rock/bin/rock" "$RUNNER_TEMP/rock-bin/rock"
          echo "$RUNNER_TEMP/rock-bin" >> "$GITHUB_PATH"
        env:
          ROCK_PACKAGE: .[remote]
      - name: Take the plan and the builds' outputs
        uses: actions/download-artifact@v8
        with:
          pattern: ${{ fromJSON(needs.plan.outputs.jobs).select-last.takes }}
          merge-multiple: true
          path: .rock/ci/out
      - id: select
        run: rock ci select select-last
      - uses: actions/upload-artifact@v7
        with:
          name: rock-out-select-last
          path: .rock/ci/out
          overwrite: true
          include-hidden-files: true
          if-no-files-found: ignore
  test-last:
    needs:
      - plan
      - build-compiler-runtime
      - build-math-libs
      - build-runtime-tests
      - select-last
    if: ${{ !cancelled() && needs.plan.result == 'success' && !((needs.select-last.result == 'success' && needs.select-last.outputs.ids || needs.plan.outputs.test-last) == '[]') && !contains(needs.*.result, 'failure') && !contains(needs.*.result, 'cancelled') }}
    strategy:
      fail-fast: false
      matrix:
        job: ${{ fromJSON((needs.select-last.result == 'success' && needs.select-last.outputs.ids || needs.plan.outputs.test-last) || '[]') }}
    runs-on: ${{ fromJSON(needs.select-last.result == 'success' && needs.select-last.outputs.jobs || needs.plan.outputs.jobs)[matrix.job].runner }}
    container:
      image: ${{ fromJSON(needs.select-last.result == 'success' && needs.select-last.outputs.jobs || needs.plan.outputs.jobs)[matrix.job].image }}
      options: ${{ fromJSON(needs.select-last.result == 'success' && needs.select-last.outputs.jobs || needs.plan.outputs.jobs)[matrix.job].options }}
    timeout-minutes: ${{ fromJSON(needs.select-last.result == 'success' && needs.select-last.outputs.jobs || needs.plan.outputs.jobs)[matrix.job].timeout }}
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Set up
        run: |
          apt-get update -qq
          apt-get install -y -qq --no-install-recommends clang-19 clang-tools-19 lld-19 llvm-19 libamdhip64-dev rocm-device-libs libdrm-dev libelf-dev libnuma-dev pkgconf xxd
      - name: Install rock
        run: |
          : "${ROCK_PACKAGE:?say how to install rock: set package in [ci], or this repository variable}"
          python3 -m venv "$RUNNER_TEMP/rock"
          "$RUNNER_TEMP/rock/bin/pip" install --quiet "$ROCK_PACKAGE"
          mkdir -p "$RUNNER_TEMP/rock-bin"
          ln -sf "$RUNNER_TEMP/rock/bin/rock" "$RUNNER_TEMP/rock-bin/rock"
          echo "$RUNNER_TEMP/rock-bin" >> "$GITHUB_PATH"
        env:
          ROCK_PACKAGE: .[remote]
      - name: Take the plan and earlier outputs
        uses: actions/download-artifact@v8
        with:
          pattern: ${{ fromJSON(needs.select-last.result == 'success' && needs.select-last.outputs.jobs || needs.plan.outputs.jobs)[matrix.job].takes }}
          merge-multiple: true
          path: .rock/ci/out
      - run: rock ci run "$ROCK_JOB"
        env:
          ROCK_JOB: ${{ matrix.job }}
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: rock-report-${{ matrix.job }}
          path: .rock/ci/reports
          overwrite: true
          include-hidden-files: true
          if-no-files-found: ignore
  result:
    name: ${{ github.event_name == 'workflow_dispatch' && 'manual' || 'result' }}
    needs:
      - plan
      - build-compiler-runtime
      - build-math-libs
      - build-runtime-tests
      - select-cached
      - test-cached
      - select-compiler-runtime
      - test-compiler-runtime
      - select-math-libs
      - test-math-libs
      - select-runtime-tests
      - test-runtime-tests
      - select-last
      - test-last
    if: ${{ always() }}
    runs-on:
      - ubuntu-24.04
    timeout-minutes: 5
    steps:
      - name: Require every planned job to have passed
        run: |
          status=0
          for each in $RESULTS; do
            case "$each" in
              *=success,* | *=skipped,true) ;;
              *) echo "::error::${each%,*}"; status=1 ;;
            esac
          done
          exit "$status"
        env:
          RESULTS: |
            plan=${{ needs.plan.result }},false
            build-compiler-runtime=${{ needs.build-compiler-runtime.result }},${{ needs.plan.outputs.build-compiler-runtime == '[]' }}
            build-math-libs=${{ needs.build-math-libs.result }},${{ needs.plan.outputs.build-math-libs == '[]' }}
            build-runtime-tests=${{ needs.build-runtime-tests.result }},${{ needs.plan.outputs.build-runtime-tests == '[]' }}
            select-cached=${{ needs.select-cached.result }},${{ needs.plan.outputs.select-cached != 'true' }}
            test-cached=${{ needs.test-cached.result }},${{ (needs.select-cached.result == 'success' && needs.select-cached.outputs.ids || needs.plan.outputs.test-cached) == '[]' }}
            select-compiler-runtime=${{ needs.select-compiler-runtime.result }},${{ needs.plan.outputs.select-compiler-runtime != 'true' }}
            test-compiler-runtime=${{ needs.test-compiler-runtime.result }},${{ (needs.select-compiler-runtime.result == 'success' && needs.select-compiler-runtime.outputs.ids || needs.plan.outputs.test-compiler-runtime) == '[]' }}
            select-math-libs=${{ needs.select-math-libs.result }},${{ needs.plan.outputs.select-math-libs != 'true' }}
            test-math-libs=${{ needs.test-math-libs.result }},${{ (needs.select-math-libs.result == 'success' && needs.select-math-libs.outputs.ids || needs.plan.outputs.test-math-libs) == '[]' }}
            select-runtime-tests=${{ needs.select-runtime-tests.result }},${{ needs.plan.outputs.select-runtime-tests != 'true' }}
            test-runtime-tests=${{ needs.test-runtime-tests.result }},${{ (needs.select-runtime-tests.result == 'success' && needs.select-runtime-tests.outputs.ids || needs.plan.outputs.test-runtime-tests) == '[]' }}
            select-last=${{ needs.select-last.result }},${{ needs.plan.outputs.select-last != 'true' }}
            test-last=${{ needs.test-last.result }},${{ (needs.select-last.result == 'success' && needs.select-last.outputs.ids || needs.plan.outputs.test-last) == '[]' }}
  record:
    needs:
      - plan
      - result
    if: ${{ !cancelled() && needs.plan.result == 'success' && (needs.plan.outputs.recorded == 'true' || needs.plan.outputs.jobs != '{}') }}
    runs-on:
      - ubuntu-24.04
    container:
      image: python:3.12-bookworm
    timeout-minutes: 30
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Set up
        run: |
          apt-get update -qq
          apt-get install -y -qq --no-install-recommends clang-19 clang-tools-19 lld-19 llvm-19 libamdhip64-dev rocm-device-libs libdrm-dev libelf-dev libnuma-dev pkgconf xxd
      - name: Install rock
        run: |
          : "${ROCK_PACKAGE:?say how to install rock: set package in [ci], or this repository variable}"
          python3 -m venv "$RUNNER_TEMP/rock"
          "$RUNNER_TEMP/rock/bin/pip" install --quiet "$ROCK_PACKAGE"
          mkdir -p "$RUNNER_TEMP/rock-bin"
          ln -sf "$RUNNER_TEMP/rock/bin/rock" "$RUNNER_TEMP/rock-bin/rock"
          echo "$RUNNER_TEMP/rock-bin" >> "$GITHUB_PATH"
        env:
          ROCK_PACKAGE: .[remote]
      - uses: actions/cache/restore@v5
        with:
          path: .rock/ci/history.json
          key: rock-history-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: rock-history-
      - name: Take the plan
        uses: actions/download-artifact@v8
        with:
          pattern: rock-out-{plan,select-*}
          merge-multiple: true
          path: .rock/ci/out
      - name: Take the reports
        uses: actions/download-artifact@v8
        with:
          pattern: rock-report-*
          merge-multiple: true
          path: .rock/ci/reports
      - run: rock ci record
      - if: ${{ needs.result.result == 'success' && needs.plan.outputs.recorded == 'true' }}
        uses: actions/cache/save@v5
        with:
          path: .rock/ci/history.json
          key: rock-history-${{ github.run_id }}-${{ github.run_attempt }}
