# The transformers engine against vLLM, each on the trainer's GPU.
apiVersion: grpo.dev/v1alpha1
kind: GRPOComparison
metadata: {name: engines}
everyStepChangesWeights: true
spec:
  model: {name: Qwen/Qwen2.5-1.5B-Instruct}
  environments:
  - name: gsm8k
    dataset: {path: openai/gsm8k, config: main, promptField: question}
    evalDataset: {path: openai/gsm8k, config: main, promptField: question, limit: 64}
    rewards: [{function: "coin.py:coin_toss"}]
  algorithm: {loss: gspo}
  sampling: {groupSize: 8, maxTokens: 512}
  training: {steps: 10, promptsPerStep: 32, maxStaleness: 0, gpus: 1}
variants:
  transformers: {inference: {engine: transformers}}
  vllm: {inference: {engine: vllm}}
