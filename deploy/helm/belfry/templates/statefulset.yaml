{{- $name := include "belfry.name" . }}
{{- include "belfry.checkMemoryLimit" . }}
{{- $tls := .Values.tls }}
{{- $scheme := ternary "HTTP" "HTTPS" (empty $tls.secret) }}
{{- $settings := dict
  "peer" "0.0.0.0:9379"
  "advertise" (printf "$(POD_NAME).%s:9379" (include "belfry.domain" .))
  "peers" "$(PEERS)"
  "cluster-secret-file" "/secrets/cluster-secret"
  "password-file" "/secrets/password"
  "users-file" "/users/users.toml" }}
{{- $secrets := dict "secrets" (include "belfry.secret" .) "users" (printf "%s-users" $name) }}
{{- if $tls.secret }}
{{- $_ := set $secrets "tls" $tls.secret }}
{{- $_ := merge $settings (dict "tls-cert" "/tls/tls.crt" "tls-key" "/tls/tls.key") }}
{{- end }}
{{- if $tls.verifyClients }}
{{- $_ := required "tls.verifyClients needs tls.secret" $tls.secret }}
{{- $_ := set $settings "tls-client-ca" "/tls/ca.crt" }}
{{- end }}
{{- if $tls.peerSecret }}
{{- $_ := set $secrets "peer-tls" $tls.peerSecret }}
{{- $_ := merge $settings (dict "peer-tls-cert" "/peer-tls/tls.crt" "peer-tls-key" "/peer-tls/tls.key" "peer-tls-ca" "/peer-tls/ca.crt") }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "belfry.labels" . | nindent 4 }}
spec:
  serviceName: {{ $name }}-nodes
  replicas: {{ .Values.replicas }}
  # The founders have to be up together. Updates still go one pod at a time, and wait for /readyz
  # alone: with this policy Kubernetes ignores minReadySeconds.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "belfry.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "belfry.labels" . | nindent 8 }}
      annotations: {{- toYaml .Values.podAnnotations | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      imagePullSecrets: {{- toYaml .Values.image.pullSecrets | nindent 8 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        fsGroup: 65534
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: belfry
          image: "{{ required "set image.repository to where you pushed the image" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          # Flags, so that a misspelt setting stops the node instead of being ignored.
          args:
            - serve
            {{- range $key, $value := mergeOverwrite $settings .Values.settings }}
            {{- if kindIs "slice" $value }}{{ $value = join "," $value }}{{ else if kindIs "float64" $value }}{{ $value = toJson $value }}{{ end }}
            - {{ printf "--%s=%v" $key $value | quote }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: PEERS
              valueFrom: {configMapKeyRef: {name: {{ $name }}-peers, key: peers}}
            # For `kubectl exec POD -- belfry cluster status`.
            - {name: BELFRY_CLIENT_PASSWORD_FILE, value: /secrets/password}
          ports:
            - {name: resp, containerPort: 6379}
            - {name: resp-cluster, containerPort: 16379}
            - {name: resp-sentinel, containerPort: 26379}
            - {name: grpc, containerPort: 7379}
            - {name: http, containerPort: 8379}
            - {name: peer, containerPort: 9379}
          startupProbe:
            httpGet: {port: http, path: /healthz, scheme: {{ $scheme }}}
            timeoutSeconds: 3
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {port: http, path: /healthz, scheme: {{ $scheme }}}
            timeoutSeconds: 3
          readinessProbe:
            httpGet: {port: http, path: /readyz, scheme: {{ $scheme }}}
            timeoutSeconds: 3
            periodSeconds: 2
          lifecycle:
            # Lets the Service stop sending new connections first.
            preStop: {sleep: {seconds: 3}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            {{- range $folder, $_ := $secrets }}
            - {name: {{ $folder }}, mountPath: /{{ $folder }}, readOnly: true}
            {{- end }}
      volumes:
        {{- range $folder, $secret := $secrets }}
        - name: {{ $folder }}
          secret: {secretName: {{ $secret | quote }}, defaultMode: 0440}
        {{- end }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      affinity:
        {{- if .Values.affinity }}
        {{- toYaml .Values.affinity | nindent 8 }}
        {{- else }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
            - weight: 100
              podAffinityTerm:
                topologyKey: {{ . }}
                labelSelector:
                  matchLabels: {{- include "belfry.selector" $ | nindent 20 }}
            {{- end }}
        {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.storage.size }}
