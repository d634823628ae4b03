apiVersion: grpo.dev/v1alpha1
kind: GRPOComparison
metadata:
  name: comparison
base: full.yaml
spec:
  training:
    steps: 1
    maxStaleness: 0
    warmupSteps: 0
variants:
  dapo: null
  gspo:
    algorithm:
      loss: gspo
