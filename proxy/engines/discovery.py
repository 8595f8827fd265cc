"""Asks the engine what the settings left on `auto`. A setting always wins, and any answer may be junk."""

import asyncio
import fnmatch
import re
from dataclasses import dataclass, field, replace
from typing import Any

from proxy.catalog import dialects
from proxy.catalog.dialects import Dialect
from proxy.catalog.family import Family
from proxy.catalog.model_files import ModelFiles, find_model_folder, read_model_files
from proxy.catalog.profiles import GENERIC
from proxy.catalog.target import ALL_MEDIA, Target
from proxy.config import Config
from proxy.engines.profile_choice import EngineRender, Evidence, Fetch, choose_profile
from proxy.wire.jsonio import JsonObject

_MOST_LEARNED = 8  # models; a gateway may list hundreds, and the rest go by their names
_PARSER_KEYS = ("reasoning_parser", "tool_call_parser")
_REPORTED = "reported by the engine"
_PROBE_TOKENS = 16  # enough to get past a reasoning opener or a Harmony header
_PROBE_TOOL = {"type": "function", "function": {"name": "ping", "parameters": {"type": "object"}}}

_RELEASE = re.compile(r"v?(\d{1,6})\.(\d{1,6})(?:\.(\d{1,6}))?")

# Agents ask for these unless told otherwise. Open models, such as gpt-oss and gpt-2, are not among them.
_HOSTED_NAME = re.compile(
    r"(\w+\.(?=anthropic))?((anthropic|openai|google|x-?ai)[/.])?"
    r"((claude|chatgpt|codex|gemini)-|(gpt|grok)-([3-9]|\d\d)|o\d\b)[^:/]*(:\d+)?",
    re.IGNORECASE,
)
_NO_ADAPTER = re.compile(r"[^:]*")  # SGLang selects one as BASE:ADAPTER


@dataclass
class Listed:
    card: JsonObject
    aliases: list[str] = field(default_factory=list)  # other served names of the same checkpoint
    adapters: list[str] = field(default_factory=list)  # their names say nothing about the base's format


async def discover(config: Config, fetch: Fetch) -> Target:
    return await _Discovery(config, fetch).run()


@dataclass
class _Discovery:
    config: Config
    fetch: Fetch
    reasons: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    probed: tuple[bool, bool] | None = None  # the engine's parsers serve all its models

    async def run(self) -> Target:
        models = listed_models(await self.fetch("/v1/models", None))
        card = models[0].card
        dialect = self._choose_dialect(card)
        if not card and self.config.engine == "auto" and await is_trtllm_router(self.fetch):
            dialect, self.reasons["engine"] = dialects.TRTLLM, "it has /version and /cluster_info"
        info = await self._first_answer(dialect.model_info_paths)
        first = await self._describe(models[0], dialect, info, learns=True)
        others: dict[str, Target] = {}
        for count, model in enumerate(models[1:], 1):
            # --model-dir and the info routes describe the first model.
            other = _Discovery(
                replace(self.config, model_dir=None), self.fetch, dict(self.reasons), probed=self.probed
            )
            parsers = {key: info[key] for key in _PARSER_KEYS if key in info}
            target = await other._describe(model, dialect, parsers, learns=count < _MOST_LEARNED)
            self.probed = other.probed
            others |= dict.fromkeys([target.model or "", *model.aliases, *model.adapters], target)
        listed = frozenset(filter(None, [first.model, *models[0].aliases, *models[0].adapters, *others]))
        aliases = self._given_aliases(listed)
        if first.model and not others:
            if dialect.serves_any_name and card.get("owned_by") == dialect.owned_by:
                aliases.append((_NO_ADAPTER, first.model))  # so that the reply names the model that answered
            if not models[0].adapters:
                aliases.append((_HOSTED_NAME, first.model))
        return replace(
            first, others=others, listed=listed, aliases=tuple(aliases), warnings=tuple(self.warnings)
        )

    def _given_aliases(self, listed: frozenset[str]) -> list[tuple[re.Pattern[str], str]]:
        aliases = []
        for name, _, model in (alias.partition("=") for alias in self.config.model_alias):
            if name in listed:
                self.warnings.append(f"--model-alias does not apply to {name}, which the engine lists.")
            elif listed and model not in listed and model.partition(":")[0] not in listed:
                self.warnings.append(f"--model-alias leads to {model}, which the engine does not list.")
            aliases.append((re.compile(fnmatch.translate(re.sub(r"[\[?]", r"[\g<0>]", name))), model))
        return aliases

    async def _describe(self, listed: Listed, dialect: Dialect, info: JsonObject, learns: bool) -> Target:
        model = text_of(listed.card, "id") or text_of(info, "served_model_name")
        locations = _texts(info, "model_path", "tokenizer_path") + _texts(listed.card, "root", "id")
        files = await asyncio.to_thread(self._choose_files, locations)
        dialect = await refine(dialect, self.fetch, info, files.template)
        evidence = Evidence(
            names=[*filter(None, [model]), *locations, *listed.aliases],
            files=files,
            model_type=text_of(info, "model_type"),
            reported_template=text_of(info, "chat_template_tool_use") or text_of(info, "chat_template"),
            reported_tokens={
                key: token for key in ("bos_token", "eos_token") if (token := text_of(info, key))
            },
            engine=EngineRender(self.fetch, model) if dialect.tokenizes else None,
        )
        choice = await choose_profile(self.config, dialect, evidence, learns)
        self.reasons["profile"] = choice.reason
        self.warnings += choice.warnings
        splits_reasoning, parses_calls = await self._choose_parsers(dialect, choice.family, model, info)
        is_unknown = self.config.profile == "auto" and choice.family.name == GENERIC.name
        context = listed.card.get("max_model_len")
        return Target(
            dialect=dialect,
            family=choice.family,
            model=model,
            splits_reasoning=splits_reasoning,
            parses_calls=parses_calls,
            lacks_call_reader=is_unknown and not parses_calls and self.reasons["parsers"] == _REPORTED,
            eos_ids=files.eos_ids,
            model_dir=files.folder,
            context_length=context if type(context) is int and context > 0 else None,
            unreadable_media=set(ALL_MEDIA if files.text_only else ()),
            reasons=self.reasons,
            warnings=tuple(self.warnings),
            learned=choice.learned,
            has_other_owner=bool(listed.card) and listed.card.get("owned_by") != dialect.owned_by,
            template_fault=choice.template_fault,
        )

    def _choose_dialect(self, card: JsonObject) -> Dialect:
        owner = text_of(card, "owned_by")
        found = next((d for d in dialects.DIALECTS.values() if owner and d.owned_by == owner), None)
        if (chosen := self.config.engine) != "auto":
            self.reasons["engine"] = "set by --engine"
            if found and chosen not in (found.name, dialects.GENERIC.name):
                self.warnings.append(f"--engine is {chosen}, but the engine says that it is {found.name}.")
            return dialects.DIALECTS[chosen]
        self.reasons["engine"] = f"/v1/models names {owner if found else 'no known engine'} as the owner"
        return found or dialects.GENERIC

    def _choose_files(self, locations: list[str]) -> ModelFiles:
        folder = self.config.model_dir or next(filter(None, map(find_model_folder, locations)), None)
        if folder is None:
            self.reasons["model_dir"] = "the engine names no folder that is readable here"
            return ModelFiles()
        try:
            files = read_model_files(folder)
        except ValueError as error:
            self.reasons["model_dir"] = "its files are unreadable"
            self.warnings.append(f"No EOS ids are added, because {error}.")
            return ModelFiles()
        self.reasons["model_dir"] = "set by --model-dir" if self.config.model_dir else "named by the engine"
        return files

    async def _choose_parsers(
        self, dialect: Dialect, family: Family, model: str | None, info: JsonObject
    ) -> tuple[bool, bool]:
        """Whether the engine splits reasoning, and whether it parses calls."""
        reported = _reported_parsers(info)
        if (chosen := self.config.engine_parsers) != "auto":
            on = chosen == "on"
            self.reasons["parsers"] = "set by --engine-parsers"
            if reported and any(reported) != on:
                self.warnings.append(f"--engine-parsers is {chosen}, but the engine reports the opposite.")
            return on, on
        if reported := reported or _reported_parsers(await self._first_answer(dialect.launch_info_paths)):
            self.reasons["parsers"] = _REPORTED
            return reported
        if not family.has_markers:
            self.reasons["parsers"] = "calls are left to the engine, since the profile has no markup"
            return False, True
        if not family.reasons(True) and not dialect.tools_need_parser:
            self.reasons["parsers"] = "not asked, since the answer would change nothing"
            return False, False
        if self.probed:
            self.reasons["parsers"] = "as for the engine's other models"
        self.probed = self.probed or await self._probe_parsers(dialect, model)
        return self.probed

    async def _probe_parsers(self, dialect: Dialect, model: str | None) -> tuple[bool, bool]:
        thinking = {"thinking": True, "enable_thinking": True}
        message = await self._generate(model, max_tokens=_PROBE_TOKENS, chat_template_kwargs=thinking)
        if message is None:  # vLLM refuses every kwarg when it has a Mistral tokenizer
            message = await self._generate(model, max_tokens=_PROBE_TOKENS)
        if message is None:
            self.reasons["parsers"] = "assumed off"
            self.warnings.append("A probe of the engine's parsers failed. Set --engine-parsers.")
            return False, False
        self.reasons["parsers"] = "shown by a probe generation"
        splits_reasoning = bool(_texts(message, "reasoning_content", "reasoning"))
        if not dialect.tools_need_parser:  # no cheap request tells, and parsers are launched together
            return splits_reasoning, splits_reasoning
        accepted = await self._generate(model, max_tokens=1, tools=[_PROBE_TOOL], tool_choice="auto")
        return splits_reasoning, accepted is not None

    async def _generate(self, model: str | None, **fields: Any) -> JsonObject | None:
        body = {"model": model or "default", "messages": [{"role": "user", "content": "What is 17 * 23?"}]}
        reply = await self.fetch("/v1/chat/completions", body | fields)
        message = _first_entry(reply, "choices").get("message")
        return message if isinstance(message, dict) else None

    async def _first_answer(self, paths: tuple[str, ...]) -> JsonObject:
        for path in paths:
            if isinstance(answer := await self.fetch(path, None), dict):
                return answer
        return {}


def _reported_parsers(info: JsonObject) -> tuple[bool, bool] | None:
    if "tool_call_parser" not in info:
        return None
    return bool(info.get("reasoning_parser")), bool(info["tool_call_parser"])


def _first_entry(answer: Any, key: str) -> JsonObject:
    entries = answer.get(key) if isinstance(answer, dict) else None
    return entries[0] if isinstance(entries, list) and entries and isinstance(entries[0], dict) else {}


def _texts(source: JsonObject, *keys: str) -> list[str]:
    return [text for key in keys if (text := text_of(source, key))]


def model_cards(listing: Any) -> list[JsonObject]:
    entries = listing.get("data") if isinstance(listing, dict) else None
    return [card for card in entries if isinstance(card, dict)] if isinstance(entries, list) else []


def listed_models(listing: Any) -> list[Listed]:
    """In the engine's order. With no usable entry, there is one model of which nothing is known."""
    cards = model_cards(listing)
    names = {text_of(card, "id") for card in cards} - {None}
    by_root: dict[str | None, Listed] = {}
    by_name: dict[str, Listed] = {}
    adapters = []
    for card in cards:
        name, parent = text_of(card, "id"), text_of(card, "parent")
        if name and parent in names and parent != name:
            adapters.append((name, parent))
        elif name or not by_root:
            model = by_root.setdefault(text_of(card, "root") or name, Listed(card))
            if name and model.card is not card:
                model.aliases.append(name)
            by_name[name or ""] = model
    for name, parent in adapters:
        if parent in by_name:
            by_name[name] = by_name[parent]
            by_name[parent].adapters.append(name)
    return list(by_root.values()) or [Listed(cards[0] if cards else {})]


def text_of(source: JsonObject, key: str) -> str | None:
    value = source.get(key)
    return value if value and isinstance(value, str) else None


async def is_trtllm_router(fetch: Fetch) -> bool:
    """`trtllm-serve disaggregated` may have no /v1/models. No other server has both of these routes."""
    return isinstance(await fetch("/cluster_info", None), dict) and await _release(fetch) is not None


async def refine(dialect: Dialect, fetch: Fetch, info: JsonObject, template: str | None) -> Dialect:
    """`info` is the engine's description of its model, and `template` the model's, if it is known."""
    if dialect is dialects.TRTLLM and (release := await _release(fetch)):
        return dialects.trtllm_release(release, template)
    if dialect is dialects.SGLANG and info.get("disaggregation_mode") in ("prefill", "decode"):
        return replace(dialect, alone_fields=dialects.SGLANG_WITHOUT_TRANSFER)
    return dialect


async def _release(fetch: Fetch) -> tuple[int, ...] | None:
    """A release candidate counts as its release."""
    answer = await fetch("/version", None)
    found = _RELEASE.match(str(answer.get("version"))) if isinstance(answer, dict) else None
    return tuple(int(number) for number in found.groups("0")) if found else None
