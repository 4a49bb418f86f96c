{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "belfry.name" . }}
  labels: {{- merge (include "belfry.labels" . | fromYaml) .Values.podMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "belfry.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      {{- if .Values.tls.secret }}
      scheme: https
      tlsConfig: {{- toYaml .Values.podMonitor.tlsConfig | nindent 8 }}
      {{- end }}
      basicAuth:
        username: {name: {{ include "belfry.name" . }}-users, key: metrics-user}
        password: {name: {{ include "belfry.secret" . }}, key: metrics-password}
{{- end }}
