#!/usr/bin/env bash
# Create a kind cluster, run e2e/ on it and delete it: `make e2e-kind` and `make e2e-kind-gpu`.
# Needs Docker, kind, kubectl, helm, prometheus and weed. With GPUs it also needs nvkind on a host prepared for it,
# and NVIDIA's chart repository added to helm as `nvidia`.
set -euo pipefail
cd "$(dirname "$0")/.."
name=grpo-e2e
images=(operator runtime-cpu)
KUBECONFIG=$(mktemp)
export KUBECONFIG
trap 'kind delete cluster --name "$name"; rm -f "$KUBECONFIG"' EXIT

if [[ ${1:?usage: kind.sh cpu|gpu} == gpu ]]; then
    images+=(runtime-gpu)
    # Its exit code is unreliable, so the waits below decide.
    nvkind cluster create --name "$name" || true
    kubectl wait nodes --all --for=condition=Ready --timeout=5m
    kubectl create namespace gpu-operator
    kubectl label namespace gpu-operator pod-security.kubernetes.io/enforce=privileged
    helm install gpu-operator nvidia/gpu-operator --version v26.3.1 --namespace gpu-operator --wait \
        --set driver.enabled=false,toolkit.enabled=false,nfd.enabled=true,cdi.enabled=true
    kubectl wait "node/$name-worker" --for='jsonpath={.status.allocatable.nvidia\.com/gpu}' --timeout=15m
    export E2E_GPU=1
else
    kind create cluster --name "$name" --wait 5m
fi

make images BUILDER=docker REGISTRY=localhost IMAGES="${images[*]}"
for image in "${images[@]}"; do
    kind load docker-image --name "$name" "localhost/grpo-$image:$VERSION"
done
make e2e REGISTRY=localhost
