{{/* The bytes in a size of belfry's (512MiB, 1GB) or of Kubernetes's (512Mi, 1G). */}}
{{- define "belfry.bytes" -}}
{{- $text := ternary (toJson .) (toString .) (kindIs "float64" .) | lower | nospace -}}
{{- if not (regexMatch "^[0-9]+([.][0-9]+)?([kmgt]i?)?b?$" $text) -}}
{{- fail (printf "%v is not a size such as 512Mi or 512MiB" .) -}}
{{- end -}}
{{- $units := dict "" 1 "k" 1e3 "m" 1e6 "g" 1e9 "t" 1e12 "ki" 1024 "mi" 1048576 "gi" 1073741824 "ti" 1099511627776 -}}
{{- mulf (regexFind "[0-9.]+" $text) (get $units (regexFind "[kmgt]i?" $text)) | int64 -}}
{{- end -}}

{{/* What a node may hold. While it installs a snapshot it has the old keys and the new, and gRPC
responses may take max-total-backlog once more. */}}
{{- define "belfry.memory" -}}
{{- $bytes := 0 -}}
{{- $defaults := dict "max-keyspace" "1GiB" "max-total-input" "256MiB" "max-total-backlog" "256MiB" "replay-bytes" "64MiB" "watch-history" "64MiB" -}}
{{- range $setting, $default := $defaults -}}
{{- $size := include "belfry.bytes" (get $.Values.settings $setting | default $default) -}}
{{- $bytes = add $bytes (mul $size (ternary 2 1 (has $setting (list "max-keyspace" "max-total-backlog")))) -}}
{{- end -}}
{{- $bytes -}}
{{- end -}}

{{/* A node that is killed during an install would try it again and again, and never catch up. */}}
{{- define "belfry.checkMemoryLimit" -}}
{{- with dig "limits" "memory" "" (.Values.resources | default dict) -}}
{{- $needed := include "belfry.memory" $ | int64 -}}
{{- if lt (include "belfry.bytes" . | int64) $needed -}}
{{- fail (printf "resources.limits.memory is %v, but twice max-keyspace and the buffers come to %dMi: raise the limit or lower those settings" . (div (add $needed 1048575) 1048576)) -}}
{{- end -}}
{{- end -}}
{{- end -}}
