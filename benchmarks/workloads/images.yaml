# This workload has a vision-language model describe pictures. The benchmark draws them as the `shapes` example does.
apiVersion: grpo.dev/v1alpha1
kind: GRPORun
metadata: {name: images, annotations: {pictures: "1024"}}
spec:
  model: {name: HuggingFaceTB/SmolVLM-256M-Instruct}
  environments:
  - name: images
    dataset: {path: prompts.jsonl, promptField: question}
    rewards: [{function: "../../examples/compare/coin.py:coin_toss"}]
  images: {maxPixels: 262144}   # as in the example, one tile of 512 by 512
  sampling: {groupSize: 8, maxTokens: 256}
  training: {promptsPerStep: 16, learningRate: 1e-8, maxStaleness: 0, gpus: 1}
  inference: {maxModelLen: 512}
  backoffLimit: 0
