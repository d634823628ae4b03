# Teaches SmolLM2-1.7B GSM8K on one GPU, from Parquet files in verl's layout. `python prepare.py` writes those.
apiVersion: grpo.dev/v1alpha1
kind: GRPORun
metadata: {name: gsm8k-verl}
spec:
  model: {name: HuggingFaceTB/SmolLM2-1.7B-Instruct}
  environments:
  - name: gsm8k
    dataset: {path: train.parquet, answerField: reward_model.ground_truth}
    evalDataset: {path: test.parquet, answerField: reward_model.ground_truth}
    rewards:
    - {builtin: math}
  sampling: {groupSize: 8, maxTokens: 384}
  training: {steps: 100, promptsPerStep: 64, learningRate: 3e-6, warmupSteps: 3}
  evaluation: {everySteps: 25}
  checkpoint: {everySteps: 100}
