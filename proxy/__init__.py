"""tokenmend: a sidecar that fits requests to an inference engine and repairs its replies."""

from proxy import old_paths

__version__ = "0.1.0"

old_paths.install()
