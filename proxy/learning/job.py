"""What goes into the sandbox, and what comes out. Both travel as JSON."""

from dataclasses import dataclass, field
from pathlib import Path

from proxy.catalog.model_files import read_template_sources, read_tokenizer_config
from proxy.wire.jsonio import JsonObject


@dataclass(frozen=True)
class Job:
    templates: dict[str, str] = field(default_factory=dict)  # by variant; with none, the engine renders
    tokens: dict[str, str] = field(default_factory=dict)  # such as eos_token
    detected: str | None = None  # the built-in profile that the model's names and files suggest
    is_named: bool = True  # a name or the template suggests it, and not the model_type alone
    engine_prompt: str | None = None  # the engine's rendering of ASKED, which shows its default for thinking


@dataclass(frozen=True)
class TemplateFindings:
    profile: JsonObject | None  # with a profile file's keys, but no name; None if nothing reads back
    faults: list[str] = field(default_factory=list)  # why each profile that was tried first failed
    shows_calls: bool = False  # the template prints calls, so the profile was tried on them
    history: JsonObject = field(default_factory=dict)  # with no profile, the keys that fit histories
    is_kept: bool = False  # it does not read the calls back, but they have no other marker
    end_tokens: list[str] = field(default_factory=list)


class UnusableTemplate(Exception):
    """It is broken, endless or huge. The message says which, as a clause."""

    def __init__(self, message: str, must_not_run: bool = False) -> None:
        super().__init__(message)
        self.must_not_run = must_not_run  # it does not compile, or would use up the time or the memory


def job_for(folder: Path, override: Path | None = None) -> Job:
    """Raises UnusableTemplate."""
    try:
        sources = read_template_sources(folder, override)
        return Job(
            {name: source for name, (source, _) in sources.items()}, read_tokenizer_config(folder).named
        )
    except ValueError as error:
        raise UnusableTemplate(str(error)) from None
