name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 4 * * 1"

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.9
            3.11
      - run: bash .ci/run
        env:
          # The weekly run takes the newest torch in place of the newest that we have tested.
          NEWEST_TORCH: ${{ github.event_name == 'schedule' && 'torch' || '' }}
