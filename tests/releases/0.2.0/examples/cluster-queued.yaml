# A trainer and two vLLM replicas with a GPU each, admitted together by Kueue. The outputs go to S3,
# with the AWS_* variables in the Secret `s3`, and the run is removed a day after it ends.
apiVersion: grpo.dev/v1alpha1
kind: GRPORun
metadata: {name: queued}
spec:
  model: {name: Qwen/Qwen2.5-1.5B-Instruct}
  environments:
  - name: math
    dataset: {path: /data/gsm8k/train.jsonl, promptField: question, answerField: answer}
    rewards:
    - {builtin: math}
  training: {stragglers: replace}
  weightSync: {keepCaches: true}
  inference: {replicas: 2, gpus: 1}
  env: {replicas: 2}
  queueName: research
  activeDeadlineSeconds: 86400
  ttlSecondsAfterFinished: 86400
  output: {url: "s3://my-bucket/runs/queued"}
  pods:
    env:
      volumes:
      - {name: data, persistentVolumeClaim: {claimName: datasets, readOnly: true}}
      volumeMounts:
      - {name: data, mountPath: /data, readOnly: true}
    inference:
      runtimeClassName: nvidia
    trainer:
      runtimeClassName: nvidia
      envFrom:
      - secretRef: {name: s3}
