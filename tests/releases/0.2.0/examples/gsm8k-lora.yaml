# GSM8K with a LoRA adapter on one GPU. The KL term's reference is the model with the adapter off.
apiVersion: grpo.dev/v1alpha1
kind: GRPORun
metadata: {name: gsm8k-lora}
spec:
  model: {name: Qwen/Qwen2.5-7B-Instruct}
  environments:
  - name: gsm8k
    dataset: {path: openai/gsm8k, config: main, promptField: question}
    evalDataset: {path: openai/gsm8k, config: main, promptField: question, limit: 256}
    rewards:
    - {builtin: math}
  algorithm: {klCoef: 0.01}
  training: {lora: {rank: 16, alpha: 32}, gradientCheckpointing: true}
  weightSync: {mode: lora}
