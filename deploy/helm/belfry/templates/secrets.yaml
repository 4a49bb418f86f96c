{{- $name := include "belfry.name" . }}
{{- if not .Values.existingSecret }}
{{- /* With access to a cluster even an empty list has fields. Without it, every lookup is empty. */}}
{{- if not (lookup "v1" "Secret" .Release.Namespace "") }}
{{- fail "set existingSecret: this render cannot see the cluster, so it would replace the passwords and the cluster secret each time (with helm, --dry-run=server can see it)" }}
{{- end }}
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
