apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "prism.metadata" . | nindent 2 }}
data:
  {{- if not (kindIs "string" .Values.config) }}
  {{- fail "`config` is the text of prism.yaml; give it with --set-file config=prism.yaml" }}
  {{- end }}
  {{- merge (dict "prism.yaml" .Values.config) .Values.files | toYaml | nindent 2 }}
