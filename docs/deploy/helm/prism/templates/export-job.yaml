{{- if .Values.export.out }}
apiVersion: batch/v1
kind: Job
metadata:
  # A job can't be changed, so one with other values gets another name.
  name: {{ include "prism.name" . | trunc 40 | trimSuffix "-" }}-export-{{ toJson .Values | sha256sum | trunc 8 }}
spec:
  completionMode: Indexed
  completions: {{ .Values.export.shards }}
  parallelism: {{ .Values.export.shards }}
  backoffLimit: {{ mul .Values.export.shards 6 }}
  template:
    spec:
      restartPolicy: Never
      {{- include "prism.pod" . | nindent 6 }}
      containers:
        - name: export
          {{- include "prism.container" . | nindent 10 }}
          args:
            - export
            - --config=/etc/prism/prism.yaml
            - --log-format=json
            - {{ printf "--out=%s" .Values.export.out | quote }}
            - --shard=$(JOB_COMPLETION_INDEX)/{{ .Values.export.shards }}
            {{- /* Helm reads a number in a file as a float. */}}
            - --from={{ int64 .Values.export.from }}
            {{- with .Values.export.to }}
            - --to={{ int64 . }}
            {{- end }}
            {{- with .Values.export.blocksPerFile }}
            - --blocks-per-file={{ int64 . }}
            {{- end }}
            {{- with .Values.export.network }}
            - {{ printf "--network=%v" . | quote }}
            {{- end }}
{{- end }}
