apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "belfry.name" . }}
  labels: {{- include "belfry.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "belfry.selector" . | nindent 6 }}
