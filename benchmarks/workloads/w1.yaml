# Workload W1 stands for short answers: each step samples 8 completions of up to 512 tokens for 32 GSM8K prompts.
# `python -m benchmarks versus-trl` replaces the model and the dataset's path with those that it is given.
apiVersion: grpo.dev/v1alpha1
kind: GRPORun
metadata: {name: w1, annotations: {stepTokens: "65000"}}
spec:
  model: {name: Qwen/Qwen2.5-1.5B-Instruct}
  environments:
  - name: w1
    dataset: {path: gsm8k/train.jsonl, promptField: question}
    rewards: [{function: "../../examples/compare/coin.py:coin_toss"}]
  sampling: {groupSize: 8, maxTokens: 512}
  # The learning rate is tiny because at a usual one a model with random weights soon stops ending its
  # answers, and each step would then have more tokens than the last.
  training: {promptsPerStep: 32, learningRate: 1e-8, maxStaleness: 0, gpus: 1}
  inference: {maxModelLen: 1024}
  backoffLimit: 0
