"""One model's profile: the setting, else what its chat template proves, else what its names say."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from proxy.catalog.dialects import Dialect
from proxy.catalog.family import Family
from proxy.catalog.model_files import DEFAULT_TEMPLATE, LONGEST_TEMPLATE, ModelFiles, read_tokenizer_config
from proxy.catalog.profiles import GENERIC
from proxy.config import Config
from proxy.learning.job import Job, TemplateFindings, UnusableTemplate, job_for
from proxy.learning.probes import ASKED, QUESTION, Refused, chat_body
from proxy.learning.sandbox import WALL_SECS, learn_in_sandbox
from proxy.wire.jsonio import JsonObject

# GET when the body is None, else POST. It returns the JSON of a 200, else None, and raises when the engine
# is unreachable or wants a key.
Fetch = Callable[[str, JsonObject | None], Awaitable[Any]]

_UNPARSED = "so its markup is not parsed. Set --profile."


class EngineRender:
    """A Render for a thread. Make it on the loop, where its requests run."""

    def __init__(self, fetch: Fetch, model: str | None) -> None:
        self._fetch = fetch
        self._model = {"model": model} if model else {}
        self._loop = asyncio.get_running_loop()

    def __call__(
        self, messages: list[JsonObject], tools: list[JsonObject], options: JsonObject
    ) -> str | Refused:
        asking = asyncio.run_coroutine_threadsafe(self.ask(messages, tools, options), self._loop)
        return asking.result(WALL_SECS)

    async def ask(
        self, messages: list[JsonObject], tools: list[JsonObject], options: JsonObject
    ) -> str | Refused:
        counted = await self._fetch("/tokenize", self._model | chat_body(messages, tools, options))
        tokens = counted.get("tokens") if isinstance(counted, dict) else None
        if not isinstance(tokens, list):
            return Refused("/tokenize refused it")
        decoded = await self._fetch(
            "/detokenize", {**self._model, "tokens": tokens, "skip_special_tokens": False}
        )
        # SGLang's key, and vLLM's.
        text = decoded.get("text", decoded.get("prompt")) if isinstance(decoded, dict) else None
        return text if isinstance(text, str) else Refused("/detokenize gave no text")


@dataclass(frozen=True)
class Evidence:
    """What is known of a model."""

    names: list[str]
    files: ModelFiles
    model_type: str | None = None  # as the engine reports it
    reported_template: str | None = None  # llama.cpp's /props holds it
    reported_tokens: dict[str, str] = field(default_factory=dict)
    engine: EngineRender | None = None


@dataclass(frozen=True)
class Choice:
    family: Family
    reason: str
    warnings: tuple[str, ...] = ()
    learned: JsonObject | None = None  # as in Target
    template_fault: str | None = None


async def choose_profile(config: Config, dialect: Dialect, evidence: Evidence, learns: bool) -> Choice:
    choice = _by_signs(config, evidence)
    is_users = config.profile != "auto" or choice.family.name in config.profiles.declared
    shows_default = False
    end_tokens = await asyncio.to_thread(_end_tokens, evidence)
    if learns:
        try:
            job = await _job(config, replace(evidence, engine=None) if is_users else evidence)
            if not is_users and choice.family is not GENERIC:
                is_named = _detect(config, evidence, model_type=None) is not None
                job = replace(job, detected=choice.family.name, is_named=is_named)
            # A given profile takes only the end tokens, and over gRPC the proof that the template is safe.
            if job.templates or job.engine_prompt:
                findings = await asyncio.to_thread(learn_in_sandbox, job, evidence.engine)
                choice = choice if is_users else _by_findings(config, choice, findings, job)
                shows_default, end_tokens = job.engine_prompt is not None, findings.end_tokens + end_tokens
        except (UnusableTemplate, OSError) as error:
            warning = f"Nothing was learned from the chat template, because {error}."
            fault = str(error) if isinstance(error, UnusableTemplate) and error.must_not_run else None
            choice = replace(choice, warnings=(warning, *choice.warnings), template_fault=fault)
    choice = _with_end_tokens(config, choice, end_tokens)
    return choice if shows_default else _with_engine_default(config, dialect, choice)


def _detect(config: Config, evidence: Evidence, model_type: str | None) -> tuple[Family, str] | None:
    files = evidence.files
    template = files.template or evidence.reported_template
    return config.profiles.detect(
        [*evidence.names, str(files.folder)] if files.folder else evidence.names,
        model_type,
        template if template and len(template) <= LONGEST_TEMPLATE else None,
    )


def _by_signs(config: Config, evidence: Evidence) -> Choice:
    found = _detect(config, evidence, evidence.files.model_type or evidence.model_type)
    if config.profile == "auto":
        unknown = f"The model is of no known family, {_UNPARSED}"
        return Choice(*found) if found else Choice(GENERIC, "no family matches the model", (unknown,))
    chosen = Choice(config.profiles.families[config.profile], "set by --profile")
    if found and config.profiles.contradicts(chosen.family, found[0]):
        warning = (
            f"--profile is {chosen.family.name}, but the model looks like {found[0].name} ({found[1]})."
            " Reasoning and tool calls may be lost or garbled: remove --profile, or correct it."
        )
        return replace(chosen, warnings=(warning,))
    return chosen


async def _job(config: Config, evidence: Evidence) -> Job:
    """Raises UnusableTemplate."""
    job = Job()
    if folder := evidence.files.folder:
        job = await asyncio.to_thread(job_for, folder, config.chat_template if config.speaks_grpc else None)
    if not job.templates and evidence.reported_template:
        job = Job({DEFAULT_TEMPLATE: evidence.reported_template}, evidence.reported_tokens)
    prompt = await evidence.engine.ask([ASKED], [], {}) if evidence.engine else None
    is_rendered = isinstance(prompt, str) and QUESTION in prompt
    return replace(job, engine_prompt=str(prompt) if is_rendered else None)


def _by_findings(config: Config, guess: Choice, findings: TemplateFindings, job: Job) -> Choice:
    source = "the chat template" if job.templates else "the engine's rendering of the chat template"
    faults = "; ".join(findings.faults)
    if findings.profile is None:
        warning = f"No profile reads back {source} ({faults}), {_UNPARSED}"
        learned = {"extends": GENERIC.name, **findings.history} if findings.history else None
        family = config.profiles.learned(learned) if learned else GENERIC
        return Choice(family, f"no profile reads back {source}: {faults}", (warning,), learned)
    family = config.profiles.learned(findings.profile)
    if family.name == job.detected:
        proof = "it reads back" if findings.shows_calls else "output starts as in"
        proof = "no other marker for calls is in" if findings.is_kept else proof
        reason = f"{guess.reason}; {proof} {source}"
    else:
        reason = f"it reads back {source}" if "extends" in findings.profile else f"derived from {source}"
        reason += f" ({faults})" if faults else ""
    warnings: tuple[str, ...] = ()
    if not (family.calls or family.channels):
        warnings = ("The chat template prints no tool call, so calls are not parsed. Set --profile.",)
    return Choice(family, reason, warnings, findings.profile)


def _with_engine_default(config: Config, dialect: Dialect, choice: Choice) -> Choice:
    """Some engines render a family with code of their own, and choose whether it thinks unasked."""
    thinks = dialect.thinks.get(choice.family.name)
    if thinks in (None, choice.family.thinks) or config.speaks_grpc:
        return choice
    return _amended(config, choice, {"thinks": thinks})


def _end_tokens(evidence: Evidence) -> list[str]:
    """As the tokenizer's files and the engine name them."""
    tokens, files = [evidence.reported_tokens.get("eos_token", "")], evidence.files
    if files.folder:
        with suppress(ValueError):  # reading the template reports it
            known = read_tokenizer_config(files.folder)
            tokens.append(known.named.get("eos_token", ""))
            tokens += [known.added[each]["content"] for each in files.eos_ids if each in known.added]
    return [token.strip() for token in tokens if token.strip()]


def _with_end_tokens(config: Config, choice: Choice, tokens: list[str]) -> Choice:
    """A family with markers is detokenized with its special tokens, so an engine may print these."""
    family = choice.family
    known = (*family.leaks, *(family.reasoning or ()), *family.closers)
    added = [token for token in dict.fromkeys(tokens) if token not in known]
    if not added or not family.has_markers or family.channels:
        return choice
    return _amended(config, choice, {"leaks": [*family.leaks, *added]})


def _amended(config: Config, choice: Choice, keys: JsonObject) -> Choice:
    learned = (choice.learned or {"extends": choice.family.name}) | keys
    return replace(choice, family=config.profiles.learned(learned), learned=learned)
