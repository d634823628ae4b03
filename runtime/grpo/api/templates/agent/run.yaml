# Trains a very small model inside an agent that calls it through the openai client. Runs on a CPU.
apiVersion: grpo.dev/v1alpha1
kind: GRPORun
metadata: {name: agent}
spec:
  model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
  environments:
  - name: descriptions
    dataset: {path: train.csv}
    evalDataset: {path: test.csv}
    program: {function: "agent.py:solve"}
    maxTurns: 2
  env: {packages: [openai]}
  sampling: {groupSize: 8, maxTokens: 40}   # for both of an episode's calls together
  # With a GPU, remove `gpus: 0`, take a larger model, and raise maxTokens and steps.
  training: {steps: 8, promptsPerStep: 4, learningRate: 3.0e-5, maxStaleness: 0, gpus: 0}
