# Teaches a very small model to answer in a given number of words, with a reward of your own. Runs on a CPU.
apiVersion: grpo.dev/v1alpha1
kind: GRPORun
metadata: {name: custom}
spec:
  model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
  environments:
  - name: descriptions
    dataset: {path: train.csv}
    evalDataset: {path: test.csv}
    rewards:
    # The modules that rewards.py imports, such as counting.py, are found by themselves.
    - {function: "rewards.py:right_length"}
  sampling: {groupSize: 8, maxTokens: 20}
  # With a GPU, remove `gpus: 0`, take a larger model, and raise maxTokens and steps.
  training: {steps: 8, promptsPerStep: 4, learningRate: 3.0e-5, maxStaleness: 0, gpus: 0}
