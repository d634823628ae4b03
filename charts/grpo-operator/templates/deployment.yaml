apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "grpo.name" . }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "grpo.labels" . | nindent 4 }}
spec:
  # There is no leader election, so two operators must not run at once.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      {{- include "grpo.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "grpo.labels" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: {{ include "grpo.name" . }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      priorityClassName: {{ quote .Values.priorityClassName }}
      securityContext:
        runAsNonRoot: true
        {{- with .Values.userId }}
        runAsUser: {{ int . }}
        runAsGroup: {{ int . }}
        {{- end }}
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: operator
        image: {{ include "grpo.image" (list . "operator" "grpo-operator") | quote }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        env:
        - name: GRPO_OPERATOR_SETTINGS
          {{- /* Kubernetes would expand $(NAME) here. */}}
          value: {{ include "grpo.settings" . | fromYaml | toJson | replace "$" "$$" | quote }}
        - name: POD_IP
          valueFrom: {fieldRef: {fieldPath: status.podIP}}
        ports:
        - {name: health, containerPort: 8080}
        - {name: metrics, containerPort: 8081}
        startupProbe:
          httpGet: {path: /healthz, port: health}
          periodSeconds: 1
          failureThreshold: 120
        livenessProbe:
          httpGet: {path: /healthz, port: health}
          periodSeconds: 20
          timeoutSeconds: 10
        resources: {{ toJson .Values.resources }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
