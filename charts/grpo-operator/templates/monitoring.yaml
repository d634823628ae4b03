{{- $labels := merge (include "grpo.labels" . | fromYaml) .Values.monitoring.labels }}
{{- if .Values.monitoring.podMonitors }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "grpo.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels:
      {{- include "grpo.selector" . | nindent 6 }}
  podMetricsEndpoints:
  # So that `namespace` is the run's, and not the operator's.
  - {port: metrics, honorLabels: true}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "grpo.name" . }}-runs
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson $labels }}
spec:
  namespaceSelector:
    {{- if .Values.watchNamespaces }}
    matchNames: {{ toJson .Values.watchNamespaces }}
    {{- else }}
    any: true
    {{- end }}
  selector:
    matchExpressions:
    - {key: grpo.dev/role, operator: Exists}
  podMetricsEndpoints:
  {{- range list "rollout" "env" "inference" "trainer" "scorer" "evaluator" }}
  # From the pod's label: vLLM's own metrics have none, and a run's code must not pass for another run's.
  - port: {{ . }}
    relabelings:
    - {sourceLabels: [__meta_kubernetes_pod_label_grpo_dev_run], targetLabel: run}
    - {replacement: {{ . }}, targetLabel: role}
    metricRelabelings:
    - {action: labeldrop, regex: exported_(run|role)}
  {{- end }}
{{- end }}
{{- if .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "grpo.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson $labels }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboards }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "grpo.name" . }}-dashboards
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "grpo.labels" . | nindent 4 }}
    grafana_dashboard: "1"
data:
  {{- (.Files.Glob "files/dashboards/*.json").AsConfig | nindent 2 }}
{{- end }}
