# One GPU, shared by the trainer and vLLM. The data is on a claim of yours named `datasets`.
apiVersion: grpo.dev/v1alpha1
kind: GRPORun
metadata: {name: gsm8k}
spec:
  model: {name: Qwen/Qwen2.5-1.5B-Instruct}
  environments:
  - name: math
    dataset: {path: /data/gsm8k/train.jsonl, promptField: question, answerField: answer}
    evalDataset: {path: /data/gsm8k/test.jsonl, promptField: question, answerField: answer}
    rewards:
    - {builtin: math}
  training: {steps: 200, learningRate: 1e-6, gpus: 1, stragglers: replace}
  weightSync: {keepCaches: true}
  storage: {retain: true}
  pods:
    all:
      env:
      - name: HF_TOKEN
        valueFrom: {secretKeyRef: {name: hub, key: token, optional: true}}
    env:
      volumes:
      - {name: data, persistentVolumeClaim: {claimName: datasets, readOnly: true}}
      volumeMounts:
      - {name: data, mountPath: /data, readOnly: true}
    trainer:
      resources:
        requests: {cpu: 8, memory: 48Gi}
