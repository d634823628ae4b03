# Teaches a very small model to ask a calculator, and to pass its result on. Runs on a CPU.
apiVersion: grpo.dev/v1alpha1
kind: GRPORun
metadata: {name: tools}
spec:
  model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
  environments:
  - name: products
    dataset: {path: train.csv}
    evalDataset: {path: test.csv}
    promptTemplate: "What is {{ a }} times {{ b }}?"
    tools: ["calculator.py:multiply"]
    chatTemplateFile: template.jinja   # leave this out for a model whose own template has tools
    maxTurns: 2
    rewards:
    - {builtin: exact_match, args: {pattern: '\d+'}, weight: 0.5}
    - {function: "calculator.py:asked_well", weight: 0.5}
  sampling: {groupSize: 8, maxTokens: 56}
  training: {steps: 6, promptsPerStep: 4, learningRate: 2.0e-5, maxStaleness: 0, gpus: 0}
