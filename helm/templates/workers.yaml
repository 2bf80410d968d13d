{{- $seen := dict }}
{{- range $group := .Values.workers }}
{{- if hasKey $seen $group.namespace }}{{ fail (printf "workers lists the namespace %s twice" $group.namespace) }}{{ end }}
{{- $_ := set $seen $group.namespace true }}
{{- $it := dict "root" $ "group" $group }}
{{- $config := merge (dict "role" "config") $it }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "retry.name" $config }}
  labels: {{- include "retry.labels" $config | nindent 4 }}
data:
  kafka-retry.toml: {{ include "retry.toml" $it | quote }}
{{- $worker := merge (dict "role" "worker" "own" $group "args" (compact (list "worker" $group.app)) "replicas" ($group.replicas | default 2)) $it }}
{{ include "retry.deployment" $worker }}
{{- if $.Values.sink.enabled }}
{{ include "retry.deployment" (merge (dict "role" "sink" "own" $.Values.sink "args" (list "sink") "replicas" $.Values.sink.replicas) $it) }}
{{- end }}
{{- if $group.relay }}
{{ include "retry.deployment" (merge (dict "role" "relay" "own" $.Values.relay "args" (list "relay") "replicas" $.Values.relay.replicas) $it) }}
{{- end }}
{{- with $group.keda }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  # KEDA puts keda-hpa- before it, and the result may have 63 characters.
  name: {{ include "retry.name" (merge (dict "most" 54) $worker) }}
  labels: {{- include "retry.labels" $worker | nindent 4 }}
spec:
  scaleTargetRef:
    name: {{ include "retry.name" $worker }}
  # Never zero, since it is the workers that measure the backlog.
  minReplicaCount: {{ $worker.replicas }}
  maxReplicaCount: {{ .maxReplicas }}
  triggers:
    # Not consumer lag, which on a delay topic counts tasks that are simply waiting.
    - type: prometheus
      metadata:
        serverAddress: {{ required "KEDA needs monitoring.prometheusUrl" $.Values.monitoring.prometheusUrl | quote }}
        query: {{ printf "sum(kafka_retry_backlog{namespace=%q,state=\"overdue\"})" $group.namespace | quote }}
        threshold: {{ .overduePerWorker | default 1000 | int | quote }}
    # The topics that handlers consume. More workers would not help one that has stopped.
    - type: prometheus
      metadata:
        serverAddress: {{ $.Values.monitoring.prometheusUrl | quote }}
        query: {{ printf "sum(kafka_retry_topic_lag{namespace=%q} unless on (handler) kafka_retry_stopped_partitions{namespace=%q} > 0) or vector(0)" $group.namespace $group.namespace | quote }}
        threshold: {{ .lagPerWorker | default 10000 | int | quote }}
{{- end }}
{{- end }}
