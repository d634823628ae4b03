# Publishes the images and the chart for a tag. Needs the repository variables REGISTRY (host and path)
# and REGISTRY_USER, and the secret REGISTRY_PASSWORD.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
env:
  REGISTRY: ${{ vars.REGISTRY }}
  REGISTRY_USER: ${{ vars.REGISTRY_USER }}
jobs:
  images:
    runs-on: ${{ vars.RELEASE_RUNNER || 'ubuntu-24.04' }}  # the GPU image may need a larger disk
    strategy:
      matrix:
        image: [operator, runtime-cpu, runtime-gpu]
    env:
      IMAGES: ${{ matrix.image }}
      PIP_EXTRA_INDEX_URL: ${{ vars.TORCH_CPU_INDEX }}
      BUILD_FLAGS: --build-arg PIP_EXTRA_INDEX_URL
    steps:
    - uses: actions/checkout@v4
    - name: The tag is the project's version
      run: grep -qxF "version = \"${GITHUB_REF_NAME#v}\"" pyproject.toml
    - run: make images
    - run: docker login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$PASSWORD"
      env:
        PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
    - run: make push-images
  chart:
    needs: images
    runs-on: ubuntu-24.04
    steps:
    - uses: actions/checkout@v4
    - run: yq --inplace '.image.registry = strenv(REGISTRY)' charts/grpo-operator/values.yaml
    - run: helm package charts/grpo-operator
    - run: helm registry login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$PASSWORD"
      env:
        PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
    - run: helm push grpo-operator-*.tgz "oci://$REGISTRY/charts"
