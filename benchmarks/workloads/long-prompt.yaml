# This workload is one prompt of 32,000 tokens with 16 samples in each step. It shows memory rather than speed.
apiVersion: grpo.dev/v1alpha1
kind: GRPORun
metadata: {name: long-prompt, annotations: {promptTokens: "32000"}}
spec:
  model: {name: Qwen/Qwen2.5-1.5B-Instruct}
  environments:
  - name: long-prompt
    dataset: {path: gsm8k/train.jsonl, promptField: question}
    rewards: [{function: "../../examples/compare/coin.py:coin_toss"}]
  sampling: {groupSize: 16, maxTokens: 256}
  training:
    promptsPerStep: 1
    learningRate: 1e-8
    maxStaleness: 0
    gpus: 1
    microBatchTokens: 36864
    gradientCheckpointing: true
  inference: {maxModelLen: 32768}
  backoffLimit: 0
