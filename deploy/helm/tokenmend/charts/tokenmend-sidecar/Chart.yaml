apiVersion: v2
name: tokenmend-sidecar
description: The tokenmend container, for a chart that owns an inference engine's pod
type: library
version: 0.1.0
appVersion: 0.1.0
