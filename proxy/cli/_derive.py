"""`tokenmend profiles --derive`"""

import json
import re
from dataclasses import replace
from pathlib import Path

from proxy.catalog import families
from proxy.catalog.model_files import read_model_files
from proxy.catalog.profile_file import declared_in
from proxy.prompts.learning.job import Lesson, UnusableTemplate, job_for
from proxy.prompts.learning.sandbox import learn_in_sandbox
from proxy.settings.schema import SettingsError
from proxy.wire.jsonio import JsonObject

_LONGEST_STEM = 56  # of a name, which leaves room for a suffix


def derived_profile(folder: Path, name: str | None) -> str:
    """The text of a profile file. Raises SettingsError."""
    name = _default_name(folder) if name is None else name
    declared_in(Path("--name"), {"name": name}, families.FAMILIES)
    try:
        lesson = _learn(folder)
    except (UnusableTemplate, OSError, ValueError) as error:
        raise SettingsError(f"--derive: {error}") from None
    if lesson.profile is None:
        faults = "; ".join(lesson.faults)
        raise SettingsError(f"--derive: no profile reads back the chat template in {folder}: {faults}")
    proof = "It reads back the calls that the template prints" if lesson.shows_calls else "It prints no call"
    return (
        f"# Derived from a chat template. {proof}.\n{_toml({'version': 1, 'name': name, **lesson.profile})}"
    )


def _learn(folder: Path) -> Lesson:
    files, job = read_model_files(folder), job_for(folder)
    if not job.templates:
        raise ValueError(f"{folder} has no chat template, in chat_template.jinja or tokenizer_config.json")
    found = families.detect([str(folder.resolve())], files.model_type, files.template)
    return learn_in_sandbox(replace(job, detected=found[0].name if found else None))


def _default_name(folder: Path) -> str:
    stem = re.sub(r"[^a-z0-9.]+", "-", folder.resolve().name.lower()).strip(".-")[:_LONGEST_STEM] or "model"
    return f"{stem}-derived" if stem in (*families.FAMILIES, "auto") else stem


def _toml(table: JsonObject) -> str:
    """Strings, booleans and arrays of strings are spelled in TOML as in JSON."""
    lines = [
        f"{key} = {json.dumps(value, ensure_ascii=False)}\n"
        for key, value in table.items()
        if not isinstance(value, dict)
    ]
    lines += [f"\n[{key}]\n{_toml(value)}" for key, value in table.items() if isinstance(value, dict)]
    return "".join(lines)
