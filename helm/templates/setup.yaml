{{- range $group := ternary .Values.workers list .Values.setup.enabled }}
{{- $it := dict "root" $ "group" $group "role" "setup" "own" $.Values.setup }}
{{- $name := include "retry.name" $it }}
---
# The hook runs before the release's own ConfigMap exists.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "retry.labels" $it | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation
data:
  kafka-retry.toml: {{ include "retry.toml" $it | quote }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  labels: {{- include "retry.labels" $it | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3
  template:
    spec:
      restartPolicy: Never
      {{- include "retry.pod" (dict "root" $ "config" $name) | nindent 6 }}
      containers:
        - name: topics
          {{- include "retry.container" (merge (dict "args" (list "topics" (ternary "create" "check" $.Values.setup.topics))) $it) | nindent 10 }}
        {{- if or $.Values.sink.enabled $group.relay }}
        - name: migrate
          {{- include "retry.container" (merge (dict "args" (list "migrate")) $it) | nindent 10 }}
        {{- end }}
{{- end }}
