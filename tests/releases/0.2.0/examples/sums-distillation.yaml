# A very small model learns sums from a larger one of its family. Runs on a laptop's CPU.
apiVersion: grpo.dev/v1alpha1
kind: GRPORun
metadata: {name: sums-distillation}
spec:
  model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
  environments:
  - name: sums
    systemPrompt: Answer briefly.
    dataset: {function: "sums.py:rows"}
    evalDataset: {function: "sums.py:rows", args: {held_out: true}}
    # With a weight of 0, the reward would only be reported, and the teacher alone would train.
    rewards: [{builtin: math, weight: 1}]
  algorithm:
    teacher: {name: HuggingFaceTB/SmolLM2-360M-Instruct}
  sampling: {groupSize: 4, maxTokens: 20}
  training: {steps: 12, promptsPerStep: 8, learningRate: 2e-5, maxStaleness: 0, gpus: 0}
  evaluation: {everySteps: 4}
