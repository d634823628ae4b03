# GSM8K on one GPU, which the trainer and vLLM share.
apiVersion: grpo.dev/v1alpha1
kind: GRPORun
metadata: {name: gsm8k}
spec:
  model: {name: Qwen/Qwen2.5-1.5B-Instruct}
  environments:
  - name: gsm8k
    dataset: {path: openai/gsm8k, config: main, promptField: question}
    evalDataset: {path: openai/gsm8k, config: main, promptField: question, limit: 256}
    rewards:
    - {builtin: math}
  training: {stragglers: replace}
  weightSync: {keepCaches: true}
