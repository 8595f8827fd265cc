"""The real xgrammar, installed without its dependencies: compiling and matching text need no tensors."""

import importlib
import json
import sys
from unittest.mock import MagicMock

_UNUSED = ("torch", "transformers", "xgrammar.contrib")


def _import_xgrammar():
    importlib.import_module("tvm_ffi")  # first, since it would take the stand-in for the real torch
    absent = [name for name in _UNUSED if name not in sys.modules]
    sys.modules.update({name: MagicMock() for name in absent})
    try:
        return importlib.import_module("xgrammar")
    finally:
        for name in absent:
            del sys.modules[name]


xgrammar = _import_xgrammar()
_COMPILER = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo([]), max_threads=1, cache_enabled=False)


class Grammar:
    def __init__(self, response_format):
        self._compiled = _COMPILER.compile_structural_tag(json.dumps(response_format))

    def allows(self, text):
        """Whether a model could write this text and then stop."""
        matcher = self._matcher()
        return matcher.accept_string(text) and matcher.is_terminated()

    def _matcher(self):
        return xgrammar.GrammarMatcher(self._compiled, terminate_without_stop_token=True)
