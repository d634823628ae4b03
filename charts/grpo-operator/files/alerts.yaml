groups:
- name: grpo
  rules:
  - alert: GRPORunStalled
    expr: |
      max by (namespace, run) (grpo_run_state{state=~"Starting|Running|Restarting"})
      unless sum by (namespace, run) (increase(grpo_steps_total[30m])) > 0
    for: 30m
    labels: {severity: critical}
    annotations: {summary: "{{ $labels.run }} holds its pods and has trained no step for 30 minutes or more"}
  - alert: GRPOSamplerDrift
    expr: |
      max by (namespace, run) (grpo_alarm{type="SamplerDrift"}) > 0
      or sum by (namespace, run) (increase(grpo_sync_failed_proofs_total[15m])) > 0
    for: 5m
    labels: {severity: critical}
    annotations: {summary: "A sampler of {{ $labels.run }} does not compute what its trainer does"}
  - alert: GRPOTrainerStarved
    expr: |
      sum by (namespace, run) (rate(grpo_step_seconds_total{phase="wait"}[15m]))
      / sum by (namespace, run) (rate(grpo_step_seconds_total[15m])) > 0.85
    for: 15m
    labels: {severity: warning}
    annotations: {summary: "The trainer of {{ $labels.run }} mostly waits for samples"}
  - alert: GRPORewardCollapsed
    # Against the day's best, since rewards have no fixed scale.
    expr: |
      (max by (namespace, run) (max_over_time(grpo:reward:mean15m[1d])) - grpo:reward:mean15m)
      > 0.5 * max by (namespace, run) (abs(max_over_time(grpo:reward:mean15m[1d])))
    for: 15m
    labels: {severity: warning}
    annotations: {summary: "The reward of {{ $labels.run }} has fallen by half of its best"}
  # The comparison leaves out the NaN that a starting trainer reports.
  - record: grpo:reward:mean15m
    expr: avg by (namespace, run) (avg_over_time((grpo_reward == grpo_reward)[15m:1m]))
  - alert: GRPOMemoryNearLimit
    expr: |
      max by (namespace, run, pod) (grpo_gpu_memory_bytes / grpo_gpu_memory_limit_bytes) > 0.95
      or sum by (namespace, run, pod) (grpo_host_memory_bytes)
      / max by (namespace, run, pod) (grpo_host_memory_limit_bytes) > 0.9
    for: 5m
    labels: {severity: warning}
    annotations: {summary: "{{ $labels.pod }} is close to running out of memory"}
