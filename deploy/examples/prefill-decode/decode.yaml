# SGLang's decode workers. prefill.yaml has the command.
engine:
  extraArgs: [--disaggregation-mode=decode]
podLabels:
  serving-role: decode
