apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "prism.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "prism.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "prism.selector" . | nindent 8 }}
      annotations:
        # prism reads its config once, so a change has to replace the pods.
        checksum/config: {{ include (print .Template.BasePath "/configmap.yaml") . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "prism.pod" . | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "prism.selector" . | nindent 14 }}
      containers:
        - name: prism
          {{- include "prism.container" . | nindent 10 }}
          args: [run, --config, /etc/prism/prism.yaml, --log-format, json]
          env:
            - { name: PRISM_API_LISTEN, value: "0.0.0.0:3000" }
            # Named, so that a pod without it doesn't start a database of its own.
            - name: DATABASE_URL
              valueFrom:
                secretKeyRef: { name: {{ .Values.secretName | quote }}, key: DATABASE_URL }
          ports:
            - { name: http, containerPort: 3000 }
          # prism listens once it has migrated.
          startupProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 2
            failureThreshold: 900
          livenessProbe:
            httpGet: { path: /health, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /ready, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
