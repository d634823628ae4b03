# Workload W2 stands for reasoning. It is W1 with a limit of 4,096 tokens, for a model whose answers average 1,200.
apiVersion: grpo.dev/v1alpha1
kind: GRPORun
metadata: {name: w2, annotations: {stepTokens: "310000"}}
spec:
  model: {name: Qwen/Qwen2.5-1.5B-Instruct}
  environments:
  - name: w2
    dataset: {path: gsm8k/train.jsonl, promptField: question}
    rewards: [{function: "../../examples/compare/coin.py:coin_toss"}]
  sampling: {groupSize: 8, maxTokens: 4096}
  training: {promptsPerStep: 32, learningRate: 1e-8, maxStaleness: 0, gpus: 1}
  inference: {maxModelLen: 4608}
  backoffLimit: 0
