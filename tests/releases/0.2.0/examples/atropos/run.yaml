# The quickstart's task as a stock Atropos environment. Runs on a CPU.
apiVersion: grpo.dev/v1alpha1
kind: GRPORun
metadata: {name: atropos}
spec:
  model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
  environments:
  - name: sums
    atropos:
      script: sums.py
      config: {ensure_scores_are_not_same: false}   # so that the mean reward is over all groups
  env: {packages: [atroposlib==0.4.0]}
  sampling: {groupSize: 8, maxTokens: 12}
  training: {steps: 12, promptsPerStep: 4, learningRate: 2e-5, maxStaleness: 0, gpus: 0}
