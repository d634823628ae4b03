# Workload W3 stands for documents. The benchmark joins GSM8K's questions into prompts of `promptTokens`, each different.
apiVersion: grpo.dev/v1alpha1
kind: GRPORun
metadata: {name: w3, annotations: {promptTokens: "6000", stepTokens: "130000"}}
spec:
  model: {name: Qwen/Qwen2.5-1.5B-Instruct}
  environments:
  - name: w3
    dataset: {path: gsm8k/train.jsonl, promptField: question}
    rewards: [{function: "../../examples/compare/coin.py:coin_toss"}]
  sampling: {groupSize: 8, maxTokens: 256}
  training: {promptsPerStep: 16, learningRate: 1e-8, maxStaleness: 0, gpus: 1}
  inference: {maxModelLen: 6400}
  backoffLimit: 0
