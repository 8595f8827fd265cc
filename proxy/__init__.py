"""tokenmend: a sidecar that fits requests to an inference engine and repairs its replies.

`repair` and `Repairer` do the repairs without a server; see docs/library.md.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"
__all__ = ["Options", "Repaired", "Repairer", "ToolCall", "__version__", "repair"]

if TYPE_CHECKING:
    from proxy.library import Repaired, Repairer, ToolCall, repair
    from proxy.request.options import Options
else:

    def __getattr__(name: str) -> object:
        """Loads the library on first use, so that the command does not pay for it."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("proxy.library"), name)
