apiVersion: v2
name: tokenmend
description: An inference engine with the tokenmend sidecar in front of it
type: application
version: 0.2.0
appVersion: 0.2.0
dependencies:
  - name: tokenmend-sidecar
    version: 0.2.0
    alias: sidecar
