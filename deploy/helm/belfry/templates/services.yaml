apiVersion: v1
kind: Service
metadata:
  name: {{ include "belfry.name" . }}
  labels: {{- include "belfry.labels" . | nindent 4 }}
  annotations: {{- toYaml .Values.service.annotations | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "belfry.selector" . | nindent 4 }}
  ports:
    - {name: resp, port: 6379, targetPort: resp}
    - {name: resp-cluster, port: 16379, targetPort: resp-cluster}
    - {name: resp-sentinel, port: 26379, targetPort: resp-sentinel}
    - {name: grpc, port: 7379, targetPort: grpc}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "belfry.name" . }}-nodes
  labels: {{- include "belfry.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # Nodes have to find each other in order to become ready.
  publishNotReadyAddresses: true
  selector: {{- include "belfry.selector" . | nindent 4 }}
  ports:
    - {name: peer, port: 9379, targetPort: peer}
    - {name: http, port: 8379, targetPort: http}
