# Workload W4 stands for agents: six turns with a slow tool between them, for a model whose turns average 100 tokens.
# The benchmark joins GSM8K's questions into prompts of `promptTokens`.
apiVersion: grpo.dev/v1alpha1
kind: GRPORun
metadata: {name: w4, annotations: {promptTokens: "1000", stepTokens: "470000"}}
spec:
  model: {name: Qwen/Qwen2.5-1.5B-Instruct}
  environments:
  - name: w4
    dataset: {path: gsm8k/train.jsonl, promptField: question}
    agent: "slow_tool.py:SlowTool"
    maxTurns: 6
    rewards: [{function: "../../examples/compare/coin.py:coin_toss", input: text}]
  sampling: {groupSize: 8, maxTokens: 3072}
  training: {promptsPerStep: 32, learningRate: 1e-8, maxStaleness: 0, gpus: 1}
  inference: {maxModelLen: 4224}
  backoffLimit: 0
