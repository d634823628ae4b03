# Workload W1. versus_trl.py fills in the model and the data.
apiVersion: grpo.dev/v1alpha1
kind: GRPORun
metadata: {name: w1}
spec:
  model: {name: Qwen/Qwen2.5-1.5B-Instruct}
  environments:
  - name: w1
    dataset: {path: gsm8k/train.jsonl, promptField: question}
    rewards: [{function: "../examples/compare/coin.py:coin_toss"}]
  sampling: {groupSize: 8, maxTokens: 512}
  # At a usual learning rate, made-up weights unlearn to stop, and the workload would grow with each step.
  training: {promptsPerStep: 32, learningRate: 1e-8, maxStaleness: 0, gpus: 1}
  inference: {maxModelLen: 1024}
  backoffLimit: 0
