# Teaches a very small vision-language model to count the shapes in a picture. Runs on a CPU.
apiVersion: grpo.dev/v1alpha1
kind: GRPORun
metadata: {name: shapes}
spec:
  model: {name: HuggingFaceTB/SmolVLM-256M-Instruct}
  environments:
  - name: shapes
    dataset: {function: "shapes.py:rows", args: {seed: 0, size: 240}}
    evalDataset: {function: "shapes.py:rows", args: {seed: 1, size: 48}}
    rewards:
    - {builtin: exact_match, args: {pattern: '\d+'}}
  images: {maxPixels: 262144}   # one tile of 512 by 512; this model would otherwise enlarge a picture to 17 tiles
  sampling: {groupSize: 8, maxTokens: 6}
  # With a GPU, remove `gpus: 0`, and raise promptsPerStep and steps.
  training: {steps: 10, promptsPerStep: 4, learningRate: 1.0e-5, maxStaleness: 0, gpus: 0}
