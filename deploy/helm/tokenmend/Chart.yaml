apiVersion: v2
name: tokenmend
description: An inference engine with the tokenmend sidecar in front of it
type: application
version: 0.1.0
appVersion: 0.1.0
dependencies:
  - name: tokenmend-sidecar
    version: 0.1.0
    alias: sidecar
