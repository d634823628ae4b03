#!/usr/bin/env bash
# Build the operator and CPU images where no image registry is reachable, as FOLDER/NAME.tar.
# Needs root, buildah, mmdebstrap and pip. A second call rebuilds only what changed.
set -euo pipefail
folder=$(realpath -m "${1:?usage: build-offline.sh FOLDER}")
cd "$(dirname "$0")/.."
mkdir -p "$folder"
base=localhost/grpo-base:bookworm-2

make_base() {
    local container
    mmdebstrap --quiet --variant=essential --include=python3,python3-venv,ca-certificates,libseccomp2,libstdc++6 bookworm "$folder/base.tar"
    container=$(buildah from scratch)
    buildah add --quiet "$container" "$folder/base.tar" /
    buildah config --env PATH=/usr/local/bin:/usr/bin:/bin --env PIP_NO_INDEX=1 --env PIP_FIND_LINKS=/wheels "$container"
    buildah commit --quiet --rm "$container" "$base"
    rm "$folder/base.tar"
}

{ buildah inspect --type image "$base" &>/dev/null || make_base; } &
making_base=$!
pins=$(cat images/*.txt | sha256sum | cut -c-12)
if [[ ! -f $folder/wheels/$pins ]]; then
    # atroposlib is in no image; a test has a pod install it from here.
    python3 -m pip download -qq --dest "$folder/wheels" -r images/operator.txt -r images/runtime.txt atroposlib==0.4.0
    touch "$folder/wheels/$pins"
fi
wait "$making_base"

build() {
    make -s -f cluster.mk images BUILDER=buildah IMAGES="$1" \
        BUILD_FLAGS="--quiet --layers --isolation chroot --build-arg BASE=$base -v $folder/wheels:/wheels:ro"
    local image
    image=localhost/grpo-$1:$(sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)
    rm -f "$folder/$1.tar"
    buildah push --quiet --disable-compression "$image" "docker-archive:$folder/$1.tar:$image"
}

build operator &
building_operator=$!
build runtime-cpu
wait "$building_operator"
