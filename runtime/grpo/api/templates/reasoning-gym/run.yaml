# Trains a very small model on sums that Reasoning Gym generates. Runs on a CPU.
apiVersion: grpo.dev/v1alpha1
kind: GRPORun
metadata: {name: reasoning-gym}
spec:
  model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
  environments:
  - name: sums
    virtualEnv: {packages: [reasoning-gym==0.1.25]}   # it pins its own packages, so they are kept apart from the run's
    dataset:
      function: "gym.py:rows"
      args: {task: chain_sum, max_terms: 2, max_digits: 1, seed: 0, size: 256}
    evalDataset:
      function: "gym.py:rows"
      args: {task: chain_sum, max_terms: 2, max_digits: 1, seed: 1000, size: 64}
    rewards:
    - {builtin: exact_match, args: {pattern: '-?\d+'}}
  sampling: {groupSize: 8, maxTokens: 16}
  # With a GPU, remove `gpus: 0`, take a larger model and a harder task, and raise maxTokens and steps.
  training: {steps: 8, promptsPerStep: 4, learningRate: 2.0e-5, maxStaleness: 0, gpus: 0}
