{{- if and .Values.dashboard.enabled .Values.workers }}
{{- $own := .Values.dashboard }}
{{- $args := list "serve" "--host" "0.0.0.0" "--port" "8080" }}
{{- range rest .Values.workers }}{{ $args = concat $args (list "--also" .namespace) }}{{ end }}
{{- if $own.readOnly }}{{ $args = append $args "--read-only" }}{{ end }}
{{- $secret := dict "name" (required "the dashboard needs dashboard.tokenSecret" $own.tokenSecret) "key" "token" }}
{{- $token := dict "name" "KAFKA_RETRY_TOKEN" "valueFrom" (dict "secretKeyRef" $secret) }}
{{- /* One replica, because a bulk action's progress lives in its process. */}}
{{- $it := dict "root" $ "group" (first .Values.workers) "role" "dashboard" "own" $own "args" $args "env" (list $token) "replicas" 1 }}
{{ include "retry.deployment" $it }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-dashboard
  labels: {{- include "retry.labels" $it | nindent 4 }}
spec:
  selector: {{- include "retry.labels" $it | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: http}
{{- with $own.ingress }}
{{- if .enabled }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ $.Release.Name }}-dashboard
  labels: {{- include "retry.labels" $it | nindent 4 }}
  annotations: {{ toJson .annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if .tlsSecret }}
  tls:
    - {hosts: [{{ quote .host }}], secretName: {{ quote .tlsSecret }}}
  {{- end }}
  rules:
    - host: {{ required "the ingress needs a host" .host | quote }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ $.Release.Name }}-dashboard, port: {name: http}}
{{- end }}
{{- end }}
{{- end }}
