{{- $name := include "belfry.name" . }}
{{- if not .Values.existingSecret }}
{{- $stored := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "belfry.labels" . | nindent 4 }}
  annotations:
    # It outlives an uninstall, as the volumes do.
    helm.sh/resource-policy: keep
data:
  {{- range list "password" "cluster-secret" "metrics-password" }}
  {{ . }}: {{ get $stored . | default (randAlphaNum 43 | b64enc) | quote }}
  {{- end }}
---
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-users
  labels: {{- include "belfry.labels" . | nindent 4 }}
data:
  users.toml: {{ include "belfry.users" . | b64enc | quote }}
  metrics-user: {{ b64enc "metrics" }}
