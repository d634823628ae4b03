# GSM8K on four GPUs: a trainer sharded over two, and two vLLM replicas, synced over NCCL.
apiVersion: grpo.dev/v1alpha1
kind: GRPORun
metadata: {name: gsm8k-separate}
spec:
  model: {name: Qwen/Qwen2.5-3B-Instruct}
  environments:
  - name: gsm8k
    dataset: {path: openai/gsm8k, config: main, promptField: question}
    evalDataset: {path: openai/gsm8k, config: main, promptField: question, limit: 256}
    rewards:
    - {builtin: math}
  training: {gpus: 2, promptsPerStep: 64, stragglers: replace}
  weightSync: {keepCaches: true}
  inference: {gpus: 1, replicas: 2}
