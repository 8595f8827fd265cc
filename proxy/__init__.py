"""tokenmend: a sidecar that fits requests to an inference engine and repairs its replies."""

__version__ = "0.1.0"
