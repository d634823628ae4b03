apiVersion: grpo.dev/v1alpha1
kind: GRPORun
metadata:
  name: full
spec:
  model:
    name: model
  environments:
  - name: digits
    dataset:
      path: train.jsonl
    evalDataset:
      path: test.jsonl
    rewards:
    - function: rewards.py:digits
    - function: rewards.py:short
      weight: 0.5
  seed: 7
  sampling:
    groupSize: 4
    maxTokens: 8
  training:
    steps: 4
    promptsPerStep: 2
    learningRate: 0.01
    gpus: 0
    maxStaleness: 1
    schedule: cosine
    warmupSteps: 1
  evaluation:
    everySteps: 2
    passAt:
    - 1
  env:
    processes: 4
