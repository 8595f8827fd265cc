"""Prints the parameters of each name in names.json and of its public methods, as signatures.json has them."""

import importlib
import inspect
import json
from pathlib import Path


def parameters(function):
    """Each as NAME, NAME= if it is optional, and with a leading * if only a keyword can give it."""
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    return " ".join(
        "*" * (each.kind is each.KEYWORD_ONLY) + each.name + "=" * (each.default is not each.empty)
        for each in found
    )


def signatures():
    found = {}
    for module, names in json.loads(Path(__file__).with_name("names.json").read_text()).items():
        for name in names:
            value = getattr(importlib.import_module(module), name)
            found[f"{module}:{name}"] = parameters(value)
            for member, method in inspect.getmembers(value) if inspect.isclass(value) else ():
                if not member.startswith("_") and (
                    inspect.isfunction(method) or isinstance(method, property)
                ):
                    found[f"{module}:{name}.{member}"] = parameters(method)
    return found


if __name__ == "__main__":
    print(json.dumps(signatures(), indent=0))
