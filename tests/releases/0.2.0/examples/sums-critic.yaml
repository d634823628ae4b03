# PPO with a critic teaches a very small model sums, from one sample for each prompt. Runs on a laptop's CPU.
apiVersion: grpo.dev/v1alpha1
kind: GRPORun
metadata: {name: sums-critic}
spec:
  model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
  environments:
  - name: sums
    systemPrompt: Answer briefly.
    dataset: {function: "sums.py:rows"}
    evalDataset: {function: "sums.py:rows", args: {held_out: true}}
    rewards: [{builtin: math}]
  algorithm:
    advantage: critic
    critic: {warmupSteps: 2}
  sampling: {groupSize: 1, maxTokens: 20}
  training: {steps: 14, promptsPerStep: 32, learningRate: 2e-5, maxStaleness: 0, gpus: 0}
