# Teaches a very small model to write functions that pass their tests. Runs on a CPU, and needs bubblewrap.
apiVersion: grpo.dev/v1alpha1
kind: GRPORun
metadata: {name: code}
spec:
  model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
  environments:
  - name: functions
    dataset: {function: "tasks.py:rows", args: {smallest: 2, largest: 30}, limit: 256}
    evalDataset: {function: "tasks.py:rows", args: {smallest: 31, largest: 60}, limit: 32}
    rewards:
    - {builtin: code, args: {testsField: tests}}
  sampling: {groupSize: 8, maxTokens: 40}
  # With a GPU, remove `gpus: 0`, take a larger model, and raise maxTokens and steps.
  training: {steps: 8, promptsPerStep: 4, learningRate: 2.0e-5, maxStaleness: 0, gpus: 0}
