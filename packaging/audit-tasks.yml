# Audits the tasks that a pull request changes. Copy this to .github/workflows/, and set the three values under `env`.
#
# An audit runs the pull request's own scripts. So keep the `pull_request` trigger, never `pull_request_target`, give
# the job no secret and no right to write, and use a runner that is thrown away afterwards.
name: Audit tasks

on: pull_request

permissions:
  contents: read

concurrency:
  group: audit-tasks-${{ github.ref }}
  cancel-in-progress: true

env:
  TASKS: tasks # the folder that holds your tasks
  SEALRUN_GIT: "" # the URL that you install sealrun from
  SEALRUN_COMMIT: "" # the full id of the commit to install

jobs:
  audit:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - id: cache
        uses: actions/cache/restore@v4
        with:
          path: ~/sealrun
          key: sealrun-ubuntu-24.04-${{ runner.arch }}-${{ env.SEALRUN_COMMIT }}

      - name: Build sealrun
        if: steps.cache.outputs.cache-hit != 'true'
        run: |
          rustup toolchain install 1.95 --profile minimal
          cargo +1.95 install --locked --root ~/sealrun sealrun \
            --git "${SEALRUN_GIT:?set it in this workflow}" --rev "${SEALRUN_COMMIT:?set it in this workflow}"

      # Saved now, so that a flawed task does not cost the next run another build.
      - if: steps.cache.outputs.cache-hit != 'true'
        uses: actions/cache/save@v4
        with:
          path: ~/sealrun
          key: ${{ steps.cache.outputs.cache-primary-key }}

      # The runner's Docker brings a runc, and installing the package of that name would remove Docker.
      - name: Install what it needs
        run: |
          sudo apt-get update
          command -v runc || sudo apt-get install --yes runc
          sudo apt-get install --yes --no-remove buildah slirp4netns

      # HEAD is the pull request merged into its base, and HEAD^1 is that base.
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2
          persist-credentials: false

      - name: Check
        run: ~/sealrun/bin/sealrun check "$TASKS" --changed-since HEAD^1

      # Ubuntu 24.04 gives an ordinary user no namespaces.
      - name: Audit
        run: |
          trap 'sudo chown -hR "$(id -u)" "$RUNNER_TEMP/results"' EXIT
          mkdir "$RUNNER_TEMP/results"
          sudo ~/sealrun/bin/sealrun audit "$TASKS" --changed-since HEAD^1 --out "$RUNNER_TEMP/results/audit" \
            --junit "$RUNNER_TEMP/results/junit.xml" --sarif "$RUNNER_TEMP/results/audit.sarif"

      # In a tar, since agents leave file names that an artifact may not have.
      - name: Pack the findings and their reproducers
        if: ${{ !cancelled() }}
        run: if [ -d "$RUNNER_TEMP/results" ]; then tar -czf "$RUNNER_TEMP/audit.tar.gz" -C "$RUNNER_TEMP/results" .; fi

      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: audit
          path: ${{ runner.temp }}/audit.tar.gz
          if-no-files-found: ignore
          retention-days: 7
