{{/* Each of these takes a dict: root, group (an entry of `workers`), role, and what it says. */}}

{{- define "retry.name" -}}
{{- $name := printf "%s-%s-%s" .root.Release.Name .group.namespace .role -}}
{{- $allowed := regexReplaceAll "[^a-z0-9-]" (lower $name) "-" -}}
{{- $most := .most | default 63 | int -}}
{{- if and (eq $name $allowed) (le (len $name) $most) -}}
{{- $name -}}
{{- else -}}
{{- printf "%s-%s" (trunc (int (sub $most 9)) $allowed) (sha256sum $name | trunc 8) -}}
{{- end -}}
{{- end -}}

{{- define "retry.labels" -}}
app.kubernetes.io/name: kafka-retry
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ include "retry.name" . | quote }}
{{- end -}}

{{- define "retry.toml" -}}
{{- $ours := dict "namespace" .group.namespace "drain" (printf "%ds" (int (.group.drainSeconds | default 20))) -}}
{{- $all := mergeOverwrite (deepCopy .root.Values.settings) (deepCopy (.group.settings | default dict)) $ours -}}
{{- include "retry.integers" $all -}}
{{- toToml $all -}}
{{- end -}}

{{/* Helm reads every number as a float, which Kafka would refuse. This changes a dict in place. */}}
{{- define "retry.integers" -}}
{{- $table := . -}}
{{- range $key, $value := $table -}}
{{- if kindIs "map" $value -}}
{{- include "retry.integers" $value -}}
{{- else if kindIs "float64" $value -}}
{{- if eq (floor $value) $value -}}
{{- $_ := set $table $key (int64 $value) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{/* Also takes: args, own (the role's values), and optionally env. */}}
{{- define "retry.container" -}}
image: {{ .own.image | default .root.Values.image | quote }}
command: [kafka-retry]
args: {{ toJson .args }}
env:
  - {name: KAFKA_RETRY_CONFIG, value: /etc/kafka-retry/config/kafka-retry.toml}
  - {name: KAFKA_RETRY_METRICS_HOST, value: 0.0.0.0}
  - {name: KAFKA_RETRY_METRICS_PORT, value: "9464"}
  {{- if .root.Values.encryptionSecret }}
  - {name: KAFKA_RETRY_ENCRYPTION_KEYS, value: "file:/etc/kafka-retry/encryption/keys"}
  {{- end }}
  {{- range .env }}
  - {{ toJson . }}
  {{- end }}
{{- with concat .root.Values.envSecrets (.own.envSecrets | default list) }}
envFrom:
  {{- range . }}
  - secretRef: {name: {{ quote . }}}
  {{- end }}
{{- end }}
resources: {{ .own.resources | default .root.Values.resources | toJson }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
volumeMounts:
  - {name: config, mountPath: /etc/kafka-retry/config, readOnly: true}
  - {name: tmp, mountPath: /tmp}
  {{- if .root.Values.encryptionSecret }}
  - {name: encryption, mountPath: /etc/kafka-retry/encryption, readOnly: true}
  {{- end }}
  {{- if .root.Values.tlsSecret }}
  - {name: tls, mountPath: /etc/kafka-retry/tls, readOnly: true}
  {{- end }}
{{- end -}}

{{/* Also takes: config, the name of its ConfigMap. */}}
{{- define "retry.pod" -}}
enableServiceLinks: false
automountServiceAccountToken: false
{{- with .root.Values.serviceAccountName }}
serviceAccountName: {{ quote . }}
{{- end }}
{{- with .root.Values.imagePullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
volumes:
  - {name: config, configMap: {name: {{ quote .config }}}}
  - {name: tmp, emptyDir: {}}
  {{- with .root.Values.encryptionSecret }}
  - {name: encryption, secret: {secretName: {{ quote . }}}}
  {{- end }}
  {{- with .root.Values.tlsSecret }}
  - {name: tls, secret: {secretName: {{ quote . }}}}
  {{- end }}
{{- end -}}

{{/* A Deployment and its disruption budget. It takes what a container does, and replicas. */}}
{{- define "retry.deployment" -}}
{{- $config := include "retry.name" (dict "root" .root "group" .group "role" "config") }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "retry.name" . }}
  labels: {{- include "retry.labels" . | nindent 4 }}
spec:
  {{- if not .own.keda }}
  replicas: {{ .replicas }}
  {{- end }}
  selector:
    matchLabels: {{- include "retry.labels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "retry.labels" . | nindent 8 }}
        kafka-retry/metrics: "true"
      annotations:
        checksum/config: {{ include "retry.toml" . | sha256sum | quote }}
    spec:
      # A worker exits by itself 8 s after its drain at the latest.
      terminationGracePeriodSeconds: {{ add (.group.drainSeconds | default 20) 15 }}
      {{- include "retry.pod" (dict "root" .root "config" $config) | nindent 6 }}
      containers:
        - name: {{ .role }}
          {{- include "retry.container" . | nindent 10 }}
          ports:
            - {name: metrics, containerPort: 9464}
            {{- if eq .role "dashboard" }}
            - {name: http, containerPort: 8080}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {{ eq .role "dashboard" | ternary "{path: /healthz, port: http}" "{path: /readyz, port: metrics}" }}
            periodSeconds: 5
            timeoutSeconds: 5
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "retry.name" . }}
  labels: {{- include "retry.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "retry.labels" . | nindent 6 }}
{{ end -}}
