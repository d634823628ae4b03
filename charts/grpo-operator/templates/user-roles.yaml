{{- if .Values.userRoles.create }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "grpo.name" . }}-viewer
  labels:
    {{- include "grpo.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: {{ quote .Values.userRoles.aggregate }}
rules:
- apiGroups: [grpo.dev]
  resources: [grporuns, grporuns/status]
  verbs: [get, list, watch]
---
# Whoever may create a run can run code beside every Secret and volume of the namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "grpo.name" . }}-editor
  labels:
    {{- include "grpo.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: {{ quote .Values.userRoles.aggregate }}
rules:
- apiGroups: [grpo.dev]
  resources: [grporuns]
  verbs: [get, list, watch, create, update, patch, delete, deletecollection]
- apiGroups: [grpo.dev]
  resources: [grporuns/scale]
  verbs: [get, update, patch]
---
# What `grpo download` and `grpo logs` need, and `grpo submit` for a bundle.
# RBAC cannot confine these rights to a run's pods.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "grpo.name" . }}-downloader
  labels:
    {{- include "grpo.labels" . | nindent 4 }}
rules:
- apiGroups: [grpo.dev]
  resources: [grporuns]
  verbs: [get]
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch, create, delete]
- apiGroups: [""]
  resources: [pods/log]
  verbs: [get]
- apiGroups: [""]
  resources: [pods/exec]
  verbs: [get, create]
{{- end }}
