"""`tokenmend profiles`"""

import argparse
import json
import os
import re
from dataclasses import replace
from pathlib import Path

from proxy.catalog.model_files import read_model_files
from proxy.catalog.profile_file import declared_in, kinds_of, when_it_reasons
from proxy.catalog.profiles import FAMILIES, Profiles, identify, load_profiles
from proxy.config.sources import Sources
from proxy.learning.job import TemplateFindings, UnusableTemplate, job_for
from proxy.learning.sandbox import learn_in_sandbox
from proxy.wire.jsonio import JsonObject
from proxy.wire.operator_input import SettingsError

_HEADINGS = ("PROFILE", "REASONS", "STARTS IN", "CALLS", "CALL MARKER", "SOURCE")
_VARIABLE = "TOKENMEND_PROFILE_FILE"

_LONGEST_STEM = 56  # of a name, which leaves room for a suffix


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--profile-file",
        action="append",
        metavar="FILE",
        help=f"Check and list this file's family too. Repeat it for more. Default: ${_VARIABLE}.",
    )
    parser.add_argument(
        "--derive",
        type=Path,
        metavar="DIR",
        help="Print the profile that this model folder's chat template shows, as a file for --profile-file.",
    )
    parser.add_argument("--name", help="The name of the derived profile. Default: the folder's.")


def run(arguments: argparse.Namespace) -> int:
    if arguments.derive:
        print(derived_profile(arguments.derive, arguments.name), end="")
        return 0
    if arguments.name:
        raise SettingsError("--name needs --derive")
    flags = {"profile_file": arguments.profile_file} if arguments.profile_file else {}
    environment = {name: value for name, value in os.environ.items() if name == _VARIABLE}
    print(_table(load_profiles(Sources(flags, environment).values().get("profile_file", ()))))
    return 0


def _table(profiles: Profiles) -> str:
    rows = [_HEADINGS]
    for name, family in profiles.families.items():
        source = str(profiles.declared[name].path) if name in profiles.declared else "built in"
        start = "reasoning" if family.starts_in_reasoning(None) else "content"
        calls, marker = ", ".join(kinds_of(family)) or "-", family.calls.openers[0] if family.calls else "-"
        rows.append((name, when_it_reasons(family) or "-", start, calls, marker, source))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def derived_profile(folder: Path, name: str | None) -> str:
    """The text of a profile file. Raises SettingsError."""
    name = _default_name(folder) if name is None else name
    declared_in(Path("--name"), {"name": name}, FAMILIES)
    try:
        findings = _learn(folder)
    except (UnusableTemplate, OSError, ValueError) as error:
        raise SettingsError(f"--derive: {error}") from None
    if findings.profile is None:
        faults = "; ".join(findings.faults)
        raise SettingsError(f"--derive: no profile reads back the chat template in {folder}: {faults}")
    proof = "It reads back the calls that the template prints"
    if findings.is_kept or not findings.shows_calls:
        proof = "Its calls have no other marker" if findings.is_kept else "It prints no call"
    return (
        f"# Derived from a chat template. {proof}.\n{_toml({'version': 1, 'name': name, **findings.profile})}"
    )


def _learn(folder: Path) -> TemplateFindings:
    files, job = read_model_files(folder), job_for(folder)
    if not job.templates:
        raise ValueError(f"{folder} has no chat template, in chat_template.jinja or tokenizer_config.json")
    found = identify([str(folder.resolve())], files.model_type, files.template)
    is_named = identify([str(folder.resolve())], None, files.template) is not None
    return learn_in_sandbox(replace(job, detected=found[0] if found else None, is_named=is_named))


def _default_name(folder: Path) -> str:
    stem = re.sub(r"[^a-z0-9.]+", "-", folder.resolve().name.lower()).strip(".-")[:_LONGEST_STEM] or "model"
    return f"{stem}-derived" if stem in (*FAMILIES, "auto") else stem


def _toml(table: JsonObject) -> str:
    """Strings, booleans, whole numbers and arrays of them are spelled in TOML as in JSON."""
    lines = [
        f"{key} = {json.dumps(value, ensure_ascii=False)}\n"
        for key, value in table.items()
        if not isinstance(value, dict)
    ]
    lines += [f"\n[{key}]\n{_toml(value)}" for key, value in table.items() if isinstance(value, dict)]
    return "".join(lines)
