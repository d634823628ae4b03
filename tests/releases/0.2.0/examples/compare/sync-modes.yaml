# Three weight-sync modes, on one GPU of 80 GB each.
apiVersion: grpo.dev/v1alpha1
kind: GRPOComparison
metadata: {name: sync}
everyStepChangesWeights: true
spec:
  model: {name: Qwen/Qwen2.5-3B-Instruct}
  environments:
  - name: gsm8k
    dataset: {path: openai/gsm8k, config: main, promptField: question}
    rewards: [{function: "coin.py:coin_toss"}]
  training: {steps: 10, maxStaleness: 0, gpus: 1, optimizer: adamw_8bit, gradientCheckpointing: true}
variants:
  checkpoint: {weightSync: {mode: checkpoint, restart: true}}
  shared: {weightSync: {mode: shared}}
  lora: {weightSync: {mode: lora}}
