# RLOO with a small entropy bonus teaches a very small model sums. Runs on a laptop's CPU.
# For REINFORCE++, add `--set algorithm.advantage=reinforce_plus_plus`, or its form that ends in `_baseline`.
apiVersion: grpo.dev/v1alpha1
kind: GRPORun
metadata: {name: sums-rloo}
spec:
  model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
  environments:
  - name: sums
    systemPrompt: Answer briefly.
    dataset: {function: "sums.py:rows"}
    evalDataset: {function: "sums.py:rows", args: {held_out: true}}
    rewards: [{builtin: math}]
  algorithm: {advantage: rloo, entropyCoef: 0.001}
  sampling: {groupSize: 8, maxTokens: 20}
  training: {steps: 12, promptsPerStep: 4, learningRate: 2e-5, maxStaleness: 0, gpus: 0}
