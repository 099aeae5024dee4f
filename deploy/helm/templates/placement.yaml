{{- $key := dict "root" $ "component" "environment-key" }}
{{- $secret := .Values.placement.keySecret | default (include "slicewise.name" $key) }}
{{- if not .Values.placement.keySecret }}
{{- $made := lookup "v1" "Secret" .Release.Namespace $secret }}
apiVersion: v1
kind: Secret
{{ include "slicewise.metadata" $key }}
  annotations: {helm.sh/resource-policy: keep}
# Another key would fail every waiting job.
immutable: true
data:
  environment.key: {{ dig "data" "environment.key" (randBytes 32 | b64enc) $made | quote }}
{{- end }}
{{- range .Values.pools }}
{{- $it := dict "root" $ "component" "placement" "pool" .name }}
{{- $_ := set $it "flags" (merge (dict "key-file" "/etc/slicewise/key/environment.key") (.placementFlags | default dict)) }}
{{- $_ = set $it "volumes" (list (dict "name" "key" "secret" (dict "secretName" $secret "defaultMode" 288))) }}
{{- $_ = set $it "mounts" (list (dict "name" "key" "mountPath" "/etc/slicewise/key" "readOnly" true)) }}
---
{{ include "slicewise.deployment" $it }}
{{- end }}
