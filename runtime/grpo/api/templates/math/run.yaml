# Teaches a very small model to add two numbers. Runs on a CPU.
apiVersion: grpo.dev/v1alpha1
kind: GRPORun
metadata: {name: math}
spec:
  model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
  environments:
  - name: sums
    systemPrompt: Answer briefly.
    # Put your own rows in these files. The rows of evalDataset are never trained on.
    dataset: {path: train.jsonl, promptField: question, answerField: answer}
    evalDataset: {path: test.jsonl, promptField: question, answerField: answer}
    rewards:
    - {builtin: math, weight: 0.5}   # 1 if the final answer equals the row's, in whatever form
    # To `math`, "8 + 9" is a form of 17. This one wants the number itself, so remove it for other kinds of answer.
    - {builtin: exact_match, args: {pattern: '\d+'}, weight: 0.5}
  sampling: {groupSize: 8, maxTokens: 12}
  # With a GPU, remove `gpus: 0`, take a larger model, and raise maxTokens and steps.
  training: {steps: 10, promptsPerStep: 4, learningRate: 2.0e-5, maxStaleness: 0, gpus: 0}
