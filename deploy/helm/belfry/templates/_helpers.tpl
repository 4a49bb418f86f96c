{{/* Short enough for the suffixes of pod names and revision labels. */}}
{{- define "belfry.name" -}}
{{- ternary .Release.Name (printf "%s-belfry" .Release.Name) (contains "belfry" .Release.Name) | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{- define "belfry.selector" -}}
app.kubernetes.io/name: belfry
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "belfry.labels" -}}
{{ include "belfry.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "belfry.secret" -}}
{{- .Values.existingSecret | default (include "belfry.name" .) -}}
{{- end -}}

{{- define "belfry.domain" -}}
{{- printf "%s-nodes.%s.svc" (include "belfry.name" .) .Release.Namespace -}}
{{- end -}}

{{- define "belfry.peers" -}}
{{- $peers := list -}}
{{- range until (int .Values.replicas) -}}
{{- $peers = append $peers (printf "%s-%d.%s:9379" (include "belfry.name" $) . (include "belfry.domain" $)) -}}
{{- end -}}
{{- join "," $peers -}}
{{- end -}}

{{- define "belfry.users" -}}
{{- merge (deepCopy .Values.users) (dict "metrics" (dict "password-file" "/secrets/metrics-password")) | toToml -}}
{{- end -}}
