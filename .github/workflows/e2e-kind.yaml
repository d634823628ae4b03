name: e2e-kind
on:
  pull_request:
  push:
    branches: [main]
permissions:
  contents: read
jobs:
  e2e:
    runs-on: ubuntu-24.04  # has Docker, kind, kubectl and helm
    timeout-minutes: 45
    env:
      # Set this repository variable to an index of PyTorch's CPU builds; the CUDA build may fill the disk.
      PIP_EXTRA_INDEX_URL: ${{ vars.TORCH_CPU_INDEX }}
      BUILD_FLAGS: --build-arg PIP_EXTRA_INDEX_URL
    defaults:
      run:
        shell: bash -el {0}
    steps:
    - uses: actions/checkout@v4
    - uses: mamba-org/setup-micromamba@v2
      with:
        environment-name: e2e
        create-args: python=3.11 seaweedfs=4.18 prometheus
    - run: make e2e-kind
