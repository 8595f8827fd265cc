"""What a checkpoint's folder says about the model. Only data files are read."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from proxy.wire import jsonio
from proxy.wire.jsonio import JsonObject

DEFAULT_TEMPLATE, TOOL_TEMPLATE = "default", "tool_use"  # the variants that are used
LONGEST_TEMPLATE = 512 << 10  # characters; real ones have under a tenth of this

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_MOST_TEMPLATE_BYTES = 4 * LONGEST_TEMPLATE + 4  # enough to tell that a file is too long
_MEDIA_KEY = re.compile(r"vis(ion|ual)|image|img|video|audio|speech|media|modal|^mm_|^vit|_config$")
_TEXT_CONFIGS = ("quantization_config", "compression_config", "linear_attn_config")
_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")


@dataclass(frozen=True)
class ModelFiles:
    folder: Path | None = None
    eos_ids: tuple[int, ...] = ()
    model_type: str | None = None
    template: str | None = None  # its variants, joined
    text_only: bool = False  # False too when the files do not tell


def read_model_files(folder: Path) -> ModelFiles:
    """Each file is optional. Raises ValueError, naming the path, for anything unreadable."""
    if not os.path.isdir(folder):  # noqa: PTH112 - Path.is_dir raises when access is denied
        raise ValueError(f"{folder} is not a readable folder")
    config_path, generation_path = folder / "config.json", folder / "generation_config.json"
    config = read_object(config_path)
    eos_ids = [
        *_eos_ids(config, config_path),
        *_eos_ids(config.get("text_config"), config_path),
        *_eos_ids(read_object(generation_path), generation_path),
    ]
    model_type = config.get("model_type")
    # Every variant is searched for a family's signs, and bytes that are not UTF-8 hide none of those.
    templates = read_template_sources(folder, errors="replace").values()
    return ModelFiles(
        folder=folder,
        eos_ids=tuple(dict.fromkeys(eos_ids)),
        model_type=model_type if isinstance(model_type, str) else None,
        template="\n".join(source for source, _ in templates) or None,
        text_only=_is_text_only(config, folder),
    )


def find_model_folder(name: str) -> Path | None:
    """The local folder for a path or a hub id that an engine reported, if it holds a config.json."""
    try:
        folder = _cached_snapshot(name) or Path(name)
        # A relative path is relative to the engine's working folder, which is not ours.
        return folder if folder.is_absolute() and (folder / "config.json").is_file() else None
    except (OSError, ValueError):
        return None


def _cached_snapshot(name: str) -> Path | None:
    if not _HUB_ID.fullmatch(name):
        return None
    repository = _hub_cache() / f"models--{name.replace('/', '--')}"
    revision = repository / "refs" / "main"
    if revision.is_file():
        return repository / "snapshots" / revision.read_text().strip()
    pinned = list(repository.glob("snapshots/*"))  # a download by commit leaves no ref
    return pinned[0] if len(pinned) == 1 else None


def _hub_cache() -> Path:
    cache_home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    hub_home = os.environ.get("HF_HOME") or f"{cache_home}/huggingface"
    cache = os.environ.get("HF_HUB_CACHE") or f"{hub_home}/hub"
    return Path(os.path.expanduser(cache)).absolute()  # noqa: PTH111 - Path's raises for a user with no home


def _is_text_only(config: JsonObject, folder: Path) -> bool:
    """A plain language model with no sign of another encoder. In doubt, the engine is left to refuse."""
    names = config.get("architectures")
    if not isinstance(names, list) or not names or not all(str(n).endswith("ForCausalLM") for n in names):
        return False
    if any(_MEDIA_KEY.search(key) for key in config if key not in _TEXT_CONFIGS):
        return False
    return not any((folder / name).exists() for name in _PROCESSOR_FILES)


def _eos_ids(section: Any, path: Path) -> list[int]:
    ids = section.get("eos_token_id") if isinstance(section, dict) else None
    ids = [token for token in (ids if isinstance(ids, list) else [ids]) if token is not None]
    if any(type(token) is not int for token in ids):
        raise ValueError(f"{path}: eos_token_id must be an integer or a list of integers")
    return [token for token in ids if token >= 0]  # -1 stands for "none" in some checkpoints


def read_template_sources(
    folder: Path, override: Path | None = None, errors: str = "strict"
) -> dict[str, tuple[str, Path]]:
    """Each variant's source and file. A base model has none. Raises ValueError, naming the path."""
    if override is not None:
        if (source := _read_source(override, errors)) is None:
            raise ValueError(f"--chat-template: {override} does not exist")
        return {DEFAULT_TEMPLATE: (source, override)}
    found: dict[str, tuple[str, Path]] = {}
    for path in (folder / "chat_template.json", folder / "tokenizer_config.json"):  # later files win
        entry = read_object(path).get("chat_template")
        for variant in entry if isinstance(entry, list) else [{"name": DEFAULT_TEMPLATE, "template": entry}]:
            if isinstance(variant, dict) and isinstance(variant.get("template"), str):
                found[str(variant.get("name"))] = variant["template"], path
    files = {DEFAULT_TEMPLATE: "chat_template", TOOL_TEMPLATE: "additional_chat_templates/tool_use"}
    for name, file in files.items():
        if source := _read_source(path := folder / f"{file}.jinja", errors):
            found[name] = source, path
    return {name: found[name] for name in files if name in found}


def _read_source(path: Path, errors: str) -> str | None:
    data = read_bytes(path, _MOST_TEMPLATE_BYTES)
    if data is None:
        return None
    try:
        return data.decode("utf-8-sig", "ignore" if len(data) == _MOST_TEMPLATE_BYTES else errors)
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text") from None


@dataclass(frozen=True)
class TokenizerConfig:
    named: dict[str, str]  # such as eos_token; templates see these as variables
    added: dict[int, JsonObject]  # each has a `content`
    special: frozenset[str]  # what skip_special_tokens hides


def read_tokenizer_config(folder: Path) -> TokenizerConfig:
    path = folder / "tokenizer_config.json"
    document = read_object(folder / "special_tokens_map.json") | read_object(path)
    try:
        added = {int(key): token for key, token in (document.get("added_tokens_decoder") or {}).items()}
        special = {token["content"] for token in added.values() if token.get("special")}
        if not all(isinstance(token["content"], str) for token in added.values()):
            raise TypeError
    except (AttributeError, KeyError, TypeError, ValueError):
        raise ValueError(f"{path}: added_tokens_decoder must map ids to objects with a content") from None
    named = {
        key: text
        for key, token in document.items()
        if key.endswith("_token") and (text := _token_text(token))
    }
    for key in ("additional_special_tokens", "extra_special_tokens"):
        if isinstance(tokens := document.get(key), list):
            special.update(filter(None, map(_token_text, tokens)))
    return TokenizerConfig(named, added, frozenset(special | set(named.values())))


def _token_text(token: object) -> str | None:
    content = token.get("content") if isinstance(token, dict) else token
    return content if isinstance(content, str) else None


def read_object(path: Path) -> JsonObject:
    """Empty for a file that does not exist. Raises ValueError, naming the path."""
    data = read_bytes(path)
    if data is None:
        return {}
    try:
        document = jsonio.loads(data)
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise ValueError(f"{path} must hold a JSON object")
    return document


def read_bytes(path: Path, most_bytes: int = -1) -> bytes | None:
    """None for a file that does not exist. Raises ValueError, naming the path."""
    try:
        with path.open("rb") as file:
            return file.read(most_bytes)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error.strerror}") from None
