"""Ask the engine what the settings left on `auto`. A setting always wins, and any answer may be junk."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from proxy.catalog import dialects
from proxy.catalog.dialects import Dialect
from proxy.catalog.families import GENERIC
from proxy.catalog.family import Family
from proxy.catalog.model_files import ModelFiles, find_model_folder, read_model_files
from proxy.catalog.profiles import load_profiles
from proxy.catalog.target import Target
from proxy.config import Config
from proxy.wire.jsonio import JsonObject

# GET when the body is None, else POST. It returns the JSON of a 200, else None, and raises when the engine
# is unreachable or wants a key.
Fetch = Callable[[str, JsonObject | None], Awaitable[Any]]

_PROBE_TOKENS = 16  # enough to get past a reasoning opener or a Harmony header
_PROBE_TOOL = {"type": "function", "function": {"name": "ping", "parameters": {"type": "object"}}}


async def discover(config: Config, fetch: Fetch) -> Target:
    return await _Discovery(config, fetch).run()


@dataclass
class _Discovery:
    config: Config
    fetch: Fetch
    reasons: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    async def run(self) -> Target:
        card = _first_entry(await self.fetch("/v1/models", None), "data")
        dialect = self._choose_dialect(card)
        info = await self._first_answer(dialect.model_info_paths)
        model = _text(card, "id") or _text(info, "served_model_name")
        locations = _texts(info, "model_path", "tokenizer_path") + _texts(card, "root", "id")
        files = self._choose_files(locations)
        family = self._choose_family([model, *locations] if model else locations, info, files)
        splits_reasoning, parses_calls = await self._choose_parsers(dialect, family, model, info)
        return Target(
            dialect=dialect,
            family=family,
            model=model,
            splits_reasoning=splits_reasoning,
            parses_calls=parses_calls,
            eos_ids=files.eos_ids,
            model_dir=files.folder,
            reasons=self.reasons,
            warnings=tuple(self.warnings),
        )

    def _choose_dialect(self, card: JsonObject) -> Dialect:
        owner = _text(card, "owned_by")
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

    def _choose_family(self, names: list[str], info: JsonObject, files: ModelFiles) -> Family:
        profiles = load_profiles(self.config.profile_file)
        found = profiles.detect(
            [*names, str(files.folder)] if files.folder else names,
            files.model_type or _text(info, "model_type"),
            files.template or _text(info, "chat_template"),
        )
        if self.config.profile != "auto":
            chosen = profiles.families[self.config.profile]
            self.reasons["profile"] = "set by --profile"
            if found and profiles.contradicts(chosen, found[0]):
                self.warnings.append(
                    f"--profile is {chosen.name}, but the model looks like {found[0].name} ({found[1]})."
                    " Reasoning and tool calls may be lost or garbled: remove --profile, or correct it."
                )
            return chosen
        if found is None:
            self.warnings.append(
                "The model is of no known family, so its markup is not parsed. Set --profile."
            )
        family, self.reasons["profile"] = found or (GENERIC, "no family matches the model")
        return family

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
            self.reasons["parsers"] = "reported by the engine"
            return reported
        if not family.has_markers:
            self.reasons["parsers"] = "calls are left to the engine, since the profile has no markup"
            return False, True
        if not family.reasons(True) and not dialect.tools_need_parser:
            self.reasons["parsers"] = "not asked, since the answer would change nothing"
            return False, False
        return await self._probe_parsers(dialect, model)

    async def _probe_parsers(self, dialect: Dialect, model: str | None) -> tuple[bool, bool]:
        thinking = {"thinking": True, "enable_thinking": True}
        message = await self._generate(model, max_tokens=_PROBE_TOKENS, chat_template_kwargs=thinking)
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


def _text(source: JsonObject, key: str) -> str | None:
    value = source.get(key)
    return value if value and isinstance(value, str) else None


def _texts(source: JsonObject, *keys: str) -> list[str]:
    return [text for key in keys if (text := _text(source, key))]
