{{/* Kept out of the pod template, so that scaling restarts no pod. */ -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "belfry.name" . }}-peers
  labels: {{- include "belfry.labels" . | nindent 4 }}
data:
  peers: {{ include "belfry.peers" . | quote }}
