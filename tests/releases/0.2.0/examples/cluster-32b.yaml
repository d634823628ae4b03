# A 32B model, trained in full on two nodes of eight 80 GB GPUs, with four replicas of two GPUs each on a third.
# docs/many-nodes.md says what the cluster needs. The data is on a claim of yours named `datasets`.
apiVersion: grpo.dev/v1alpha1
kind: GRPORun
metadata: {name: qwen-32b}
spec:
  model: {name: Qwen/Qwen2.5-32B-Instruct}
  environments:
  - name: math
    dataset: {path: /data/gsm8k/train.jsonl, promptField: question, answerField: answer}
    evalDataset: {path: /data/gsm8k/test.jsonl, promptField: question, answerField: answer}
    rewards:
    - {builtin: math}
  sampling: {maxTokens: 4096}
  training: {gpus: 8, nodes: 2, promptsPerStep: 128, gradientCheckpointing: true}
  weightSync: {keepCaches: true}
  inference: {replicas: 4, gpus: 2}
  env: {replicas: 4}
  checkpoint: {everyMinutes: 60}
  # A storage class that offers ReadWriteMany, and a ReadWriteMany claim of yours for the download.
  storage: {className: shared, modelCacheClaim: models, retain: true}
  pods:
    all:
      env:
      - {name: NCCL_NET, value: IB}  # Without RDMA, remove this and the two `rdma/` limits.
    env:
      resources:
        requests: {cpu: 4, memory: 8Gi}
      volumes:
      - {name: data, persistentVolumeClaim: {claimName: datasets, readOnly: true}}
      volumeMounts:
      - {name: data, mountPath: /data, readOnly: true}
    inference:
      resources:
        requests: {cpu: 8}
        limits: {rdma/hca: 1}
    trainer:
      terminationGracePeriodSeconds: 600
      resources:
        requests: {cpu: 32}
        limits: {rdma/hca: 1}
