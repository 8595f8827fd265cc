nodes: 2
gpusPerNode: 8
engineImage: lmsysorg/sglang:v1.0.1
claimName: weights

tokenmend:
  image: {repository: registry.example.com/tokenmend}
  model: {volumeName: model}
  liveSettings: true
  settings: {engine: sglang}
