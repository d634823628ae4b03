# Teaches a very small model to add two numbers and give just the answer. Runs on a laptop's CPU.
apiVersion: grpo.dev/v1alpha1
kind: GRPORun
metadata: {name: quickstart}
spec:
  model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
  environments:
  - name: sums
    systemPrompt: Answer briefly.
    dataset: {path: train.jsonl, promptField: question, answerField: answer}
    evalDataset: {path: test.jsonl, promptField: question, answerField: answer}
    rewards:
    - {builtin: math, weight: 0.5}
    - {function: "rewards.py:right_and_done", weight: 0.5}
  sampling: {groupSize: 8, maxTokens: 12}
  training: {steps: 12, promptsPerStep: 4, learningRate: 2e-5, maxStaleness: 0, gpus: 0}
  files:
    rewards.py: |
      import re

      def right_and_done(completions, completion_ids, solution, **columns):
          """The reply ends on the right number, before it runs out of tokens."""
          return [
              float(len(ids) < 12 and bool(re.search(rf"\b{answer}\W*$", text)))
              for text, ids, answer in zip(completions, completion_ids, solution)
          ]
    # No sum in test.jsonl is in train.jsonl, in either order.
    test.jsonl: |
      {"question": "What is 3 + 3?", "answer": 6}
      {"question": "What is 8 + 9?", "answer": 17}
      {"question": "What is 13 + 12?", "answer": 25}
      {"question": "What is 3 + 2?", "answer": 5}
      {"question": "What is 9 + 10?", "answer": 19}
      {"question": "What is 14 + 13?", "answer": 27}
      {"question": "What is 12 + 7?", "answer": 19}
      {"question": "What is 4 + 10?", "answer": 14}
      {"question": "What is 6 + 10?", "answer": 16}
      {"question": "What is 11 + 2?", "answer": 13}
      {"question": "What is 3 + 1?", "answer": 4}
      {"question": "What is 9 + 4?", "answer": 13}
      {"question": "What is 2 + 12?", "answer": 14}
      {"question": "What is 1 + 9?", "answer": 10}
      {"question": "What is 4 + 3?", "answer": 7}
      {"question": "What is 4 + 8?", "answer": 12}
      {"question": "What is 2 + 9?", "answer": 11}
      {"question": "What is 10 + 2?", "answer": 12}
      {"question": "What is 2 + 3?", "answer": 5}
      {"question": "What is 6 + 4?", "answer": 10}
      {"question": "What is 1 + 11?", "answer": 12}
      {"question": "What is 15 + 9?", "answer": 24}
      {"question": "What is 4 + 1?", "answer": 5}
      {"question": "What is 5 + 4?", "answer": 9}
      {"question": "What is 8 + 5?", "answer": 13}
      {"question": "What is 4 + 9?", "answer": 13}
      {"question": "What is 8 + 7?", "answer": 15}
      {"question": "What is 8 + 8?", "answer": 16}
      {"question": "What is 8 + 6?", "answer": 14}
      {"question": "What is 14 + 6?", "answer": 20}
      {"question": "What is 12 + 4?", "answer": 16}
      {"question": "What is 6 + 8?", "answer": 14}
      {"question": "What is 2 + 11?", "answer": 13}
      {"question": "What is 3 + 11?", "answer": 14}
      {"question": "What is 13 + 14?", "answer": 27}
      {"question": "What is 7 + 12?", "answer": 19}
      {"question": "What is 10 + 10?", "answer": 20}
      {"question": "What is 1 + 3?", "answer": 4}
      {"question": "What is 7 + 8?", "answer": 15}
      {"question": "What is 14 + 10?", "answer": 24}
      {"question": "What is 8 + 4?", "answer": 12}
      {"question": "What is 5 + 10?", "answer": 15}
      {"question": "What is 1 + 4?", "answer": 5}
      {"question": "What is 10 + 14?", "answer": 24}
      {"question": "What is 7 + 7?", "answer": 14}
      {"question": "What is 10 + 9?", "answer": 19}
      {"question": "What is 10 + 15?", "answer": 25}
      {"question": "What is 2 + 10?", "answer": 12}
      {"question": "What is 9 + 2?", "answer": 11}
      {"question": "What is 15 + 10?", "answer": 25}
      {"question": "What is 10 + 4?", "answer": 14}
      {"question": "What is 12 + 2?", "answer": 14}
      {"question": "What is 4 + 6?", "answer": 10}
      {"question": "What is 5 + 8?", "answer": 13}
      {"question": "What is 3 + 4?", "answer": 7}
      {"question": "What is 6 + 14?", "answer": 20}
      {"question": "What is 11 + 3?", "answer": 14}
      {"question": "What is 10 + 6?", "answer": 16}
      {"question": "What is 13 + 11?", "answer": 24}
      {"question": "What is 9 + 1?", "answer": 10}
      {"question": "What is 9 + 8?", "answer": 17}
      {"question": "What is 12 + 13?", "answer": 25}
      {"question": "What is 11 + 13?", "answer": 24}
      {"question": "What is 4 + 5?", "answer": 9}
    train.jsonl: |
      {"question": "What is 7 + 14?", "answer": 21}
      {"question": "What is 12 + 8?", "answer": 20}
      {"question": "What is 14 + 4?", "answer": 18}
      {"question": "What is 4 + 15?", "answer": 19}
      {"question": "What is 12 + 10?", "answer": 22}
      {"question": "What is 15 + 15?", "answer": 30}
      {"question": "What is 10 + 3?", "answer": 13}
      {"question": "What is 13 + 6?", "answer": 19}
      {"question": "What is 7 + 13?", "answer": 20}
      {"question": "What is 7 + 2?", "answer": 9}
      {"question": "What is 5 + 5?", "answer": 10}
      {"question": "What is 6 + 7?", "answer": 13}
      {"question": "What is 13 + 10?", "answer": 23}
      {"question": "What is 15 + 5?", "answer": 20}
      {"question": "What is 2 + 6?", "answer": 8}
      {"question": "What is 9 + 6?", "answer": 15}
      {"question": "What is 2 + 15?", "answer": 17}
      {"question": "What is 3 + 12?", "answer": 15}
      {"question": "What is 10 + 8?", "answer": 18}
      {"question": "What is 15 + 1?", "answer": 16}
      {"question": "What is 11 + 8?", "answer": 19}
      {"question": "What is 2 + 7?", "answer": 9}
      {"question": "What is 7 + 11?", "answer": 18}
      {"question": "What is 8 + 10?", "answer": 18}
      {"question": "What is 5 + 7?", "answer": 12}
      {"question": "What is 12 + 12?", "answer": 24}
      {"question": "What is 10 + 11?", "answer": 21}
      {"question": "What is 15 + 6?", "answer": 21}
      {"question": "What is 9 + 11?", "answer": 20}
      {"question": "What is 15 + 4?", "answer": 19}
      {"question": "What is 3 + 8?", "answer": 11}
      {"question": "What is 13 + 4?", "answer": 17}
      {"question": "What is 1 + 14?", "answer": 15}
      {"question": "What is 14 + 3?", "answer": 17}
      {"question": "What is 14 + 5?", "answer": 19}
      {"question": "What is 14 + 8?", "answer": 22}
      {"question": "What is 6 + 15?", "answer": 21}
      {"question": "What is 15 + 8?", "answer": 23}
      {"question": "What is 5 + 15?", "answer": 20}
      {"question": "What is 10 + 13?", "answer": 23}
      {"question": "What is 13 + 5?", "answer": 18}
      {"question": "What is 2 + 14?", "answer": 16}
      {"question": "What is 1 + 15?", "answer": 16}
      {"question": "What is 12 + 14?", "answer": 26}
      {"question": "What is 3 + 9?", "answer": 12}
      {"question": "What is 11 + 4?", "answer": 15}
      {"question": "What is 13 + 15?", "answer": 28}
      {"question": "What is 4 + 7?", "answer": 11}
      {"question": "What is 14 + 11?", "answer": 25}
      {"question": "What is 15 + 12?", "answer": 27}
      {"question": "What is 6 + 3?", "answer": 9}
      {"question": "What is 13 + 9?", "answer": 22}
      {"question": "What is 3 + 5?", "answer": 8}
      {"question": "What is 9 + 3?", "answer": 12}
      {"question": "What is 5 + 13?", "answer": 18}
      {"question": "What is 13 + 2?", "answer": 15}
      {"question": "What is 13 + 13?", "answer": 26}
      {"question": "What is 12 + 15?", "answer": 27}
      {"question": "What is 15 + 14?", "answer": 29}
      {"question": "What is 6 + 5?", "answer": 11}
      {"question": "What is 11 + 7?", "answer": 18}
      {"question": "What is 1 + 5?", "answer": 6}
      {"question": "What is 9 + 9?", "answer": 18}
      {"question": "What is 7 + 9?", "answer": 16}
      {"question": "What is 12 + 3?", "answer": 15}
      {"question": "What is 9 + 7?", "answer": 16}
      {"question": "What is 14 + 12?", "answer": 26}
      {"question": "What is 1 + 1?", "answer": 2}
      {"question": "What is 6 + 9?", "answer": 15}
      {"question": "What is 6 + 1?", "answer": 7}
      {"question": "What is 1 + 2?", "answer": 3}
      {"question": "What is 13 + 3?", "answer": 16}
      {"question": "What is 5 + 2?", "answer": 7}
      {"question": "What is 7 + 6?", "answer": 13}
      {"question": "What is 12 + 1?", "answer": 13}
      {"question": "What is 8 + 1?", "answer": 9}
      {"question": "What is 10 + 7?", "answer": 17}
      {"question": "What is 1 + 10?", "answer": 11}
      {"question": "What is 8 + 12?", "answer": 20}
      {"question": "What is 6 + 13?", "answer": 19}
      {"question": "What is 4 + 4?", "answer": 8}
      {"question": "What is 12 + 9?", "answer": 21}
      {"question": "What is 14 + 2?", "answer": 16}
      {"question": "What is 14 + 9?", "answer": 23}
      {"question": "What is 6 + 12?", "answer": 18}
      {"question": "What is 11 + 14?", "answer": 25}
      {"question": "What is 8 + 2?", "answer": 10}
      {"question": "What is 11 + 10?", "answer": 21}
      {"question": "What is 7 + 5?", "answer": 12}
      {"question": "What is 9 + 13?", "answer": 22}
      {"question": "What is 5 + 11?", "answer": 16}
      {"question": "What is 13 + 7?", "answer": 20}
      {"question": "What is 5 + 14?", "answer": 19}
      {"question": "What is 1 + 13?", "answer": 14}
      {"question": "What is 15 + 2?", "answer": 17}
      {"question": "What is 4 + 2?", "answer": 6}
