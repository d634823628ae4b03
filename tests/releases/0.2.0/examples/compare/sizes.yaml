# Ten steps of larger models, in layouts that fit GPUs of 80 GB by `grpo validate`'s estimate.
apiVersion: grpo.dev/v1alpha1
kind: GRPOComparison
metadata: {name: sizes}
everyStepChangesWeights: true
spec:
  environments:
  - name: gsm8k
    dataset: {path: openai/gsm8k, config: main, promptField: question}
    rewards: [{function: "coin.py:coin_toss"}]
  training: {steps: 10, optimizer: adamw_8bit, gradientCheckpointing: true}
  inference: {gpus: 1, maxModelLen: 8192}
variants:
  qwen-4b:
    model: {name: Qwen/Qwen3-4B-Instruct-2507}
    training: {gpus: 1}
  hermes-8b:
    model: {name: NousResearch/Hermes-3-Llama-3.1-8B}
    training: {gpus: 2}
  nemotron-14b:
    model: {name: nvidia/Nemotron-Cascade-14B-Thinking}
    training: {gpus: 8}
    inference: {maxModelLen: 32768}
  devstral-24b:
    model: {name: mistralai/Devstral-Small-2-24B-Instruct-2512}
    training: {gpus: 8}
    inference: {maxModelLen: 16384}
