name: e2e-kind-gpu
on:
  workflow_dispatch:
permissions:
  contents: read
concurrency: e2e-kind-gpu
jobs:
  e2e:
    runs-on: [self-hosted, linux]  # with a GPU, and the programs that e2e/kind.sh lists
    timeout-minutes: 90
    steps:
    - uses: actions/checkout@v4
    - run: make e2e-kind-gpu
