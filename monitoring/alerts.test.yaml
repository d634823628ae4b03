# For `promtool test rules`. In each test the run `bad` must raise the alert, and no other may.
rule_files: [../charts/grpo-operator/files/alerts.yaml]
tests:
- interval: 1m
  input_series:
  - {series: 'grpo_run_state{namespace="a", run="bad", state="Running"}', values: 1x90}
  - {series: 'grpo_steps_total{namespace="a", run="bad"}', values: 0+1x9 9x80}
  - {series: 'grpo_run_state{namespace="a", run="good", state="Running"}', values: 1x90}
  - {series: 'grpo_steps_total{namespace="a", run="good"}', values: 0+1x90}
  - {series: 'grpo_run_state{namespace="a", run="paused", state="Suspended"}', values: 1x90}
  alert_rule_test:
  - {alertname: GRPORunStalled, eval_time: 4m, exp_alerts: []}
  - alertname: GRPORunStalled
    eval_time: 80m
    exp_alerts:
    - exp_labels: {namespace: a, run: bad, severity: critical}
      exp_annotations: {summary: bad holds its pods and has trained no step for 30 minutes or more}
- interval: 1m
  input_series:
  - {series: 'grpo_alarm{namespace="a", run="bad", type="SamplerDrift"}', values: 0x9 1x20}
  - {series: 'grpo_alarm{namespace="a", run="good", type="NotLearning"}', values: 1x30}
  - {series: 'grpo_sync_failed_proofs_total{namespace="a", run="good"}', values: 0x30}
  alert_rule_test:
  - {alertname: GRPOSamplerDrift, eval_time: 4m, exp_alerts: []}
  - alertname: GRPOSamplerDrift
    eval_time: 20m
    exp_alerts:
    - exp_labels: {namespace: a, run: bad, severity: critical}
      exp_annotations: {summary: A sampler of bad does not compute what its trainer does}
- interval: 1m
  input_series:
  - {series: 'grpo_step_seconds_total{namespace="a", run="bad", phase="wait"}', values: 0+55x40}
  - {series: 'grpo_step_seconds_total{namespace="a", run="bad", phase="train"}', values: 0+5x40}
  - {series: 'grpo_step_seconds_total{namespace="a", run="good", phase="wait"}', values: 0+42x40}
  - {series: 'grpo_step_seconds_total{namespace="a", run="good", phase="train"}', values: 0+18x40}
  alert_rule_test:
  - {alertname: GRPOTrainerStarved, eval_time: 4m, exp_alerts: []}
  - alertname: GRPOTrainerStarved
    eval_time: 30m
    exp_alerts:
    - exp_labels: {namespace: a, run: bad, severity: warning}
      exp_annotations: {summary: The trainer of bad mostly waits for samples}
- interval: 1m
  input_series:
  - {series: 'grpo_reward{namespace="a", run="bad"}', values: 0+0.02x40 0.1x50}
  - {series: 'grpo_reward{namespace="a", run="good"}', values: 0+0.02x40 0.7x50}
  - {series: 'grpo_reward{namespace="a", run="negative"}', values: -2+0.02x90}
  alert_rule_test:
  - {alertname: GRPORewardCollapsed, eval_time: 4m, exp_alerts: []}
  - alertname: GRPORewardCollapsed
    eval_time: 80m
    exp_alerts:
    - exp_labels: {namespace: a, run: bad, severity: warning}
      exp_annotations: {summary: The reward of bad has fallen by half of its best}
- interval: 1m
  input_series:
  - {series: 'grpo_host_memory_bytes{namespace="a", run="bad", pod="p", role="trainer"}', values: 10x9 50x20}
  - {series: 'grpo_host_memory_bytes{namespace="a", run="bad", pod="p", role="inference"}', values: 45x30}
  - {series: 'grpo_host_memory_limit_bytes{namespace="a", run="bad", pod="p"}', values: 100x30}
  - {series: 'grpo_gpu_memory_bytes{namespace="a", run="good", pod="q"}', values: 70x30}
  - {series: 'grpo_gpu_memory_limit_bytes{namespace="a", run="good", pod="q"}', values: 80x30}
  alert_rule_test:
  - {alertname: GRPOMemoryNearLimit, eval_time: 4m, exp_alerts: []}
  - alertname: GRPOMemoryNearLimit
    eval_time: 20m
    exp_alerts:
    - exp_labels: {namespace: a, run: bad, severity: warning, pod: p}
      exp_annotations: {summary: p is close to running out of memory}
