name: nightly

on:
  schedule:
    - cron: "17 3 * * *"
  pull_request:
  workflow_dispatch:

permissions:
  actions: read # to list the caches
  contents: read

# Two simultaneous runs would each save a history that lacks the other's record.
concurrency: rocwise-nightly-${{ github.ref }}

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      DVC_NO_ANALYTICS: "1"
    defaults:
      run:
        working-directory: .
    steps:
      - uses: actions/checkout@v7
        with:
          # A pull request is checked out as a merge, whose first parent is the target branch.
          fetch-depth: 2
          persist-credentials: false
      - name: Set up Python
        uses: actions/setup-python@v7
        with:
          python-version: "3.15"
      - name: Install
        # A missing wheel is an error, not a long compilation. The antlr4 runtime is pure Python.
        # For a cloud remote, add its plug-in and version to this command, such as dvc-s3==X.Y.Z.
        run: |
          python -m pip install --only-binary :all: --no-binary antlr4-python3-runtime \
            -c constraints.txt .
      - name: Fetch the history
        id: restore
        uses: actions/cache/restore@v6
        with:
          path: reports/history.jsonl
          key: rocwise-history-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: rocwise-history-
      - name: Verify the history
        # The cache action reports a failed download as a miss, so ask whether a cache exists.
        id: history
        if: github.event_name != 'pull_request'
        env:
          GH_TOKEN: ${{ github.token }}
          RESTORED_KEY: ${{ steps.restore.outputs.cache-matched-key }}
        run: |
          count_caches() {
            gh api --method GET "repos/$GITHUB_REPOSITORY/actions/caches" \
              -f key=rocwise-history- -f ref="$GITHUB_REF" --jq .total_count
          }
          if [ -n "$RESTORED_KEY" ] || [ "$(count_caches)" = 0 ]; then
            echo "complete=true" >> "$GITHUB_OUTPUT"
          else
            echo "::warning::The history was not restored, so this run will not be added to it."
          fi
      - name: Reproduce and check
        env:
          BASE: ${{ github.event_name == 'pull_request' && 'HEAD^1' || '' }}
          # A cloud remote's secrets go here. They need only read it.
          # AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          # AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
        run: |
          rocwise nightly ${BASE:+--base "$BASE"} \
            --history reports/history.jsonl --summary "$GITHUB_STEP_SUMMARY"
      - name: Keep the history
        if: always() && steps.history.outputs.complete == 'true'
        uses: actions/cache/save@v6
        with:
          path: reports/history.jsonl
          key: rocwise-history-${{ github.run_id }}-${{ github.run_attempt }}
      - name: Keep the report
        if: always()
        uses: actions/upload-artifact@v7
        with:
          name: report
          path: reports
