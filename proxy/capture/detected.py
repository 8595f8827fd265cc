"""What discovery found, as a line that travels beside the capture lines to the inspector's process."""

from proxy.catalog.target import Target
from proxy.wire import jsonio
from proxy.wire.jsonio import JsonObject

START = b'{"detected":'


def line_of(target: Target) -> bytes:
    others = [other for name, other in target.others.items() if other.model == name]
    return jsonio.dumps({"detected": [_model(each) for each in (target, *others)]}) + b"\n"


def _model(target: Target) -> JsonObject:
    return {
        "model": target.model,
        "engine": target.dialect.name,
        "profile": target.family.name,
        "splits_reasoning": target.splits_reasoning,
        "parses_calls": target.parses_calls,
        "model_dir": target.model_dir and str(target.model_dir),
        "eos_ids": target.eos_ids,
        "refused_fields": sorted(target.unknown_fields),
        "unreadable_media": sorted(target.unreadable_media),
        "learned": target.learned and dict(target.learned),
        "reasons": dict(target.reasons),
        "warnings": target.warnings,
    }
