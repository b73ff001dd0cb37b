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
    timeout-minutes: 30
    permissions:
      contents: read
      actions: read
    outputs:
      jobs: ${{ steps.plan.outputs.jobs }}
      trusted: ${{ steps.plan.outputs.trusted }}
      recorded: ${{ steps.plan.outputs.recorded }}
      build-1: ${{ steps.plan.outputs.build-1 }}
      build-2: ${{ steps.plan.outputs.build-2 }}
      test: ${{ steps.plan.outputs.test }}
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 2
          submodules: recursive
      - name: Install rock
        run: |
          : "${ROCK_PACKAGE:?say how to install rock: set package in [ci], or this repository variable}"
          python3 -m venv "$RUNNER_TEMP/rock"
          "$RUNNER_TEMP/rock/bin/pip" install --quiet "$ROCK_PACKAGE"
          mkdir -p "$RUNNER_TEMP/rock-bin"
          ln -sf "$RUNNER_TEMP/rock/bin/rock" "$RUNNER_TEMP/rock-bin/rock"
          echo "$RUNNER_TEMP/rock-bin" >> "$GITHUB_PATH"
        env:
          ROCK_PACKAGE: rock-build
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
      - uses: actions/upload-artifact@v7
        with:
          name: rock-out-plan
          path: .rock/ci/out
          overwrite: true
          include-hidden-files: true
          if-no-files-found: ignore
  build-1:
    needs:
      - plan
    if: ${{ !cancelled() && needs.plan.result == 'success' && needs.plan.outputs.build-1 != '[]' && !contains(needs.*.result, 'failure') && !contains(needs.*.result, 'cancelled') }}
    strategy:
      fail-fast: false
      matrix:
        job: ${{ fromJSON(needs.plan.outputs.build-1) }}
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
          submodules: recursive
      - name: Install rock
        run: |
          : "${ROCK_PACKAGE:?say how to install rock: set package in [ci], or this repository variable}"
          python3 -m venv "$RUNNER_TEMP/rock"
          "$RUNNER_TEMP/rock/bin/pip" install --quiet "$ROCK_PACKAGE"
          mkdir -p "$RUNNER_TEMP/rock-bin"
          ln -sf "$RUNNER_TEMP/rock/bin/rock" "$RUNNER_TEMP/rock-bin/rock"
          echo "$RUNNER_TEMP/rock-bin" >> "$GITHUB_PATH"
        env:
          ROCK_PACKAGE: rock-build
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
  build-2:
    needs:
      - plan
      - build-1
    if: ${{ !cancelled() && needs.plan.result == 'success' && needs.plan.outputs.build-2 != '[]' && !contains(needs.*.result, 'failure') && !contains(needs.*.result, 'cancelled') }}
    strategy:
      fail-fast: false
      matrix:
        job: ${{ fromJSON(needs.plan.outputs.build-2) }}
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
          submodules: recursive
      - name: Install rock
        run: |
          : "${ROCK_PACKAGE:?say how to install rock: set package in [ci], or this repository variable}"
          python3 -m venv "$RUNNER_TEMP/rock"
          "$RUNNER_TEMP/rock/bin/pip" install --quiet "$ROCK_PACKAGE"
          mkdir -p "$RUNNER_TEMP/rock-bin"
          ln -sf "$RUNNER_TEMP/rock/bin/rock" "$RUNNER_TEMP/rock-bin/rock"
          echo "$RUNNER_TEMP/rock-bin" >> "$GITHUB_PATH"
        env:
          ROCK_PACKAGE: rock-build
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
  test:
    needs:
      - plan
      - build-1
      - build-2
    if: ${{ !cancelled() && needs.plan.result == 'success' && needs.plan.outputs.test != '[]' && !contains(needs.*.result, 'failure') && !contains(needs.*.result, 'cancelled') }}
    strategy:
      fail-fast: false
      matrix:
        job: ${{ fromJSON(needs.plan.outputs.test) }}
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
          submodules: recursive
      - name: Install rock
        run: |
          : "${ROCK_PACKAGE:?say how to install rock: set package in [ci], or this repository variable}"
          python3 -m venv "$RUNNER_TEMP/rock"
          "$RUNNER_TEMP/rock/bin/pip" install --quiet "$ROCK_PACKAGE"
          mkdir -p "$RUNNER_TEMP/rock-bin"
          ln -sf "$RUNNER_TEMP/rock/bin/rock" "$RUNNER_TEMP/rock-bin/rock"
          echo "$RUNNER_TEMP/rock-bin" >> "$GITHUB_PATH"
        env:
          ROCK_PACKAGE: rock-build
      - name: Take the plan and earlier outputs
        uses: actions/download-artifact@v8
        with:
          pattern: ${{ fromJSON(needs.plan.outputs.jobs)[matrix.job].takes }}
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
      - build-1
      - build-2
      - test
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
            build-1=${{ needs.build-1.result }},${{ needs.plan.outputs.build-1 == '[]' }}
            build-2=${{ needs.build-2.result }},${{ needs.plan.outputs.build-2 == '[]' }}
            test=${{ needs.test.result }},${{ needs.plan.outputs.test == '[]' }}
  record:
    needs:
      - plan
      - result
    if: ${{ !cancelled() && needs.result.result == 'success' && needs.plan.outputs.recorded == 'true' }}
    runs-on:
      - ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
          submodules: recursive
      - name: Install rock
        run: |
          : "${ROCK_PACKAGE:?say how to install rock: set package in [ci], or this repository variable}"
          python3 -m venv "$RUNNER_TEMP/rock"
          "$RUNNER_TEMP/rock/bin/pip" install --quiet "$ROCK_PACKAGE"
          mkdir -p "$RUNNER_TEMP/rock-bin"
          ln -sf "$RUNNER_TEMP/rock/bin/rock" "$RUNNER_TEMP/rock-bin/rock"
          echo "$RUNNER_TEMP/rock-bin" >> "$GITHUB_PATH"
        env:
          ROCK_PACKAGE: rock-build
      - uses: actions/cache/restore@v5
        with:
          path: .rock/ci/history.json
          key: rock-history-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: rock-history-
      - name: Take the plan
        uses: actions/download-artifact@v8
        with:
          pattern: rock-out-plan
          merge-multiple: true
          path: .rock/ci/out
      - name: Take the reports
        uses: actions/download-artifact@v8
        with:
          pattern: rock-report-*
          merge-multiple: true
          path: .rock/ci/reports
      - run: rock ci record
      - uses: actions/cache/save@v5
        with:
          path: .rock/ci/history.json
          key: rock-history-${{ github.run_id }}-${{ github.run_attempt }}
