"""Whatever a release offered still imports from the path that it had then.

An old path gives the very module that now holds the code, so patching one patches the other.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

# Each module that has moved, and where it is now.
MODULES = {
    "apis.responses.custom_input": "apis.custom_input",
    "debug.answers": "capture.answers",
    "debug.capture": "capture.entries",
    "debug.capture_file": "capture.capture_file",
    "debug.cases": "capture.cases",
    "debug.columns": "capture.columns",
    "debug.flags": "config.flags",
    "debug.inspector": "capture.inspector",
    "debug.inspector.server": "capture.inspector.server",
    "debug.inspector.views": "capture.inspector.views",
    "debug.marks": "capture.marks",
    "debug.matching": "capture.matching",
    "debug.recorder": "capture.recorder",
    "debug.redaction": "capture.redaction",
    "debug.replay": "capture.replay",
    "debug.rerun": "capture.rerun",
    "debug.ring": "capture.ring",
    "debug.saved": "capture.saved",
    "engine_errors": "wire.engine_errors",
    "engines.dialects": "catalog.dialects",
    "engines.grpc.stops": "request.stops",
    "engines.model_files": "catalog.model_files",
    "engines.target": "catalog.target",
    "errors": "wire.errors",
    "events": "wire.events",
    "fixers.candidates": "fixers.constrained_answer",
    "fixers.drafts": "fixers.calls_in_reasoning",
    "fixers.echoes": "fixers.duplicate_calls",
    "fixers.fragments": "fixers.engine_calls",
    "fixers.roster": "fixers.call_list",
    "formats.catalog": "catalog.families",
    "formats.detection": "catalog.detection",
    "formats.envelopes": "formats.shapes.json",
    "formats.family": "catalog.family",
    "formats.profile_file": "catalog.profile_file",
    "formats.profiles": "catalog.profiles",
    "formats.pythonic": "formats.shapes.python",
    "formats.schema": "schemas.types",
    "formats.sections": "formats.shapes.named_json",
    "formats.tagged": "formats.shapes.tagged",
    "frames": "wire.frames",
    "guidance.check": "fixers.call_check",
    "guidance.keywords": "schemas.keywords",
    "guidance.rewrite": "rewrites.guided_calls",
    "guidance.survey": "schemas.survey",
    "guidance.validation": "schemas.validation",
    "jsonio": "wire.jsonio",
    "logs": "telemetry.logs",
    "metrics": "telemetry.metrics",
    "metrics.board": "telemetry.metrics.board",
    "metrics.exposition": "telemetry.metrics.exposition",
    "metrics.series": "telemetry.metrics.series",
    "record": "request.record",
    "rewrites.fields": "wire.fields",
    "server.courier": "server.engine_client",
    "server.dispatch": "server.api_handler",
    "server.gateway": "server.router",
    "server.generation": "server.repaired_exchange",
    "server.intake": "relay.intake",
    "server.observation": "server.observed_exchange",
    "server.outlet": "server.response_writer",
    "server.request_log": "telemetry.request_log",
    "server.sidecar": "server.app",
    "server.tracing": "capture.tracing",
    "settings.credentials": "config.credentials",
    "settings.manual": "config.manual",
    "settings.names": "config.names",
    "sse": "wire.sse",
    "trace": "capture.trace",
    "turn": "request.turn",
}

# By the module's present path: each name that it has lost, and the new name or "module:name".
NAMES = {
    "apis.responses.tools": {"INPUT_KEY": "rewrites.tool_forms:INPUT_KEY"},
    "capture.answers": {"Call": "AnsweredCall"},
    "capture.marks": {"Piece": "MarkedText"},
    "catalog.detection": {"identify": "catalog.families:identify"},
    "engines.grpc.plan": {"Call": "GenerateCall"},
    "engines.http.call": {"Call": "HttpCall"},
    "fixers.call_list": {"Roster": "CallList"},
    "fixers.calls_in_reasoning": {"DraftedCalls": "CallsInReasoning"},
    "fixers.duplicate_calls": {"Echoes": "DuplicateCalls"},
    "fixers.engine_calls": {"Fragments": "EngineCalls", "PlainFragments": "PlainEngineCalls"},
    "formats.json_document": {"Part": "DocumentToken"},
    "formats.shapes.json": {"EnvelopeCalls": "JsonCalls"},
    "formats.shapes.named_json": {"SectionCalls": "NamedJsonCalls"},
    "server.api_handler": {"Dispatcher": "ApiHandler", "Job": "ClientRequest"},
    "server.app": {"Sidecar": "App"},
    "server.engine_client": {"Courier": "EngineClient"},
    "server.exchange": {"Exchange": "RawExchange"},
    "server.observed_exchange": {"Observation": "ObservedExchange"},
    "server.repaired_exchange": {"Generation": "RepairedExchange"},
    "server.response_writer": {"Outlet": "ResponseWriter", "TracedOutlet": "TracedWriter"},
    "server.router": {"Gateway": "Router"},
}


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, _, module = name.partition(".")
        if package != "proxy":
            return None
        if module in MODULES:
            return ModuleSpec(name, _MovedLoader(name, ""))
        spec = PathFinder.find_spec(name, path) if module in NAMES else None
        if spec and spec.origin and type(spec.loader) is SourceFileLoader:
            spec.loader = _RenamingLoader(name, spec.origin)
        return spec


class _MovedLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        sys.modules[self.name] = import_module(f"proxy.{MODULES[self.name.removeprefix('proxy.')]}")


class _RenamingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        own = self.name.removeprefix("proxy.")

        def by_old_name(name: str) -> Any:
            if name not in NAMES[own]:
                raise AttributeError(f"module {self.name!r} has no attribute {name!r}")
            home, _, new_name = NAMES[own][name].rpartition(":")
            return getattr(import_module(f"proxy.{home or own}"), new_name)

        vars(module)["__getattr__"] = by_old_name
        super().exec_module(module)


def install() -> None:
    sys.meta_path.insert(0, _Finder())
