# A very small model on GSM8K, on one GPU. It rarely gets the sums right, but learns to state an answer and stop.
# Put GSM8K's train.jsonl and test.jsonl (github.com/openai/grade-school-math, MIT licence) in gsm8k/ beside this file.
apiVersion: grpo.dev/v1alpha1
kind: GRPORun
metadata: {name: gsm8k-small}
spec:
  model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
  environments:
  - name: gsm8k
    systemPrompt: Solve the problem. End with "The answer is" and the number.
    dataset: {path: gsm8k/train.jsonl, promptField: question, answerField: answer}
    evalDataset: {path: gsm8k/test.jsonl, promptField: question, answerField: answer}
    rewards:
    - {builtin: math}
    - {function: "rewards.py:states_answer", weight: 0.5}
  sampling: {groupSize: 8, maxTokens: 256}
  training: {steps: 20, promptsPerStep: 32, learningRate: 1e-5, maxStaleness: 0}
  files:
    rewards.py: |
      import re

      def states_answer(completions, **columns):
          """A third each for ending on a number, for saying "answer is", and for ending on both."""
          steps = [r"\d\W*$", r"answer is", r"answer is:? \$?-?\d[\d,.]*\W*$"]
          return [sum(bool(re.search(step, text)) for step in steps) / 3 for text in completions]
