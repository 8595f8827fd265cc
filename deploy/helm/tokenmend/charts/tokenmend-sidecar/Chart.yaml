apiVersion: v2
name: tokenmend-sidecar
description: The tokenmend container, for a chart that owns an inference engine's pod
type: library
version: 0.2.0
appVersion: 0.2.0
