{{- $ours := dict "app.kubernetes.io/instance" .Release.Name "kafka-retry/metrics" "true" }}
{{- with .Values.monitoring }}
{{- if .serviceMonitor }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $.Release.Name }}-metrics
  labels: {{ toJson $ours }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{ toJson $ours }}
  ports:
    - {name: metrics, port: 9464, targetPort: metrics}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $.Release.Name }}
  labels: {{ toJson .labels }}
spec:
  selector:
    matchLabels: {{ toJson $ours }}
  endpoints:
    - port: metrics
      honorLabels: true # or Kubernetes' `namespace` label would replace ours
{{- end }}
{{- if .alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $.Release.Name }}
  labels: {{ toJson .labels }}
spec: {{- $.Files.Get "files/alerts.yml" | replace "docs/runbook.md" .runbookUrl | nindent 2 }}
{{- end }}
{{- if .grafanaDashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $.Release.Name }}-grafana
  labels: {grafana_dashboard: "1"}
data:
  kafka-retry.json: {{ $.Files.Get "files/grafana.json" | quote }}
{{- end }}
{{- end }}
