{{- define "grpo.name" -}}
{{- if contains .Chart.Name .Release.Name }}{{ .Release.Name }}{{ else }}{{ .Release.Name }}-operator{{ end -}}
{{- end }}

{{- define "grpo.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "grpo.labels" -}}
{{ include "grpo.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes the context, the key under `image` and the image's name. */}}
{{- define "grpo.image" -}}
{{- $root := index . 0 }}
{{- $image := $root.Values.image }}
{{- get $image (index . 1) | default (printf "%s/%s:%s" $image.registry (index . 2) ($image.tag | default $root.Chart.AppVersion)) }}
{{- end }}

{{- define "grpo.settings" -}}
watchNamespaces: {{ toJson .Values.watchNamespaces }}
images:
  cpu: {{ include "grpo.image" (list . "runtimeCpu" "grpo-runtime-cpu") | quote }}
  gpu: {{ include "grpo.image" (list . "runtimeGpu" "grpo-runtime-gpu") | quote }}
podDefaults: {{ toJson .Values.podDefaults }}
userId: {{ toJson .Values.userId }}
operatorPeer:
  namespaceSelector:
    matchLabels:
      kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}
  podSelector:
    matchLabels:
      {{- include "grpo.selector" . | nindent 6 }}
monitoringPeers: {{ toJson .Values.monitoringPeers }}
{{- end }}
