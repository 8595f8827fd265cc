{{ include "tokenmend-sidecar.configMap" .Subcharts.sidecar }}
