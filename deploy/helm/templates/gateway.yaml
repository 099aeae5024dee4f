{{- $gateway := .Values.gateway }}
{{- $it := dict "root" $ "component" "gateway" }}
{{- $name := include "slicewise.name" $it }}
{{- $whole := printf "%s.%s" $name .Release.Namespace }}
{{- $hosts := concat (list $name $whole (print $whole ".svc") (print $whole ".svc.cluster.local")) $gateway.hosts }}
{{- $flags := dict "listen" (print .Values.listenHost ":7600") "allow-host" $hosts }}
{{- with $gateway.tlsSecret }}
{{- $flags = merge $flags (dict "tls-cert" "/etc/slicewise/tls/tls.crt" "tls-key" "/etc/slicewise/tls/tls.key") }}
{{- $_ := set $it "volumes" (list (dict "name" "tls" "secret" (dict "secretName" . "defaultMode" 288))) }}
{{- $_ = set $it "mounts" (list (dict "name" "tls" "mountPath" "/etc/slicewise/tls" "readOnly" true)) }}
{{- else }}
{{- $_ := set $flags "allow-plain-http" $gateway.allowPlainHttp }}
{{- end }}
{{- include "slicewise.deployment" (set $it "flags" (merge $flags $gateway.flags)) }}
---
apiVersion: v1
kind: Service
{{ include "slicewise.metadata" $it }}
spec:
  type: {{ $gateway.serviceType }}
  selector: {{- include "slicewise.labels" $it | nindent 4 }}
  ports:
    - {name: api, port: 7600, targetPort: api}
