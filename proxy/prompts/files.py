"""A tokenizer's data files, from a folder, the engine's archive or the hub, and what they say of tokens.

A model with only SentencePiece's tokenizer.model or Mistral's tekken.json does not load.
"""

import atexit
import io
import shutil
import tempfile
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from proxy.catalog.model_files import read_object
from proxy.wire.jsonio import JsonObject

TOKENIZER_JSON = "tokenizer.json"
TIKTOKEN_MODEL = "tiktoken.model"

_DATA_FILES = (
    TOKENIZER_JSON,
    TIKTOKEN_MODEL,
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/tool_use.jinja",
    "config.json",
    "generation_config.json",
    "preprocessor_config.json",
)
_MAX_UNPACKED_BYTES = 256 << 20  # the largest tokenizers are an eighth of this


def has_tokenizer(folder: Path) -> bool:
    try:
        return (folder / TOKENIZER_JSON).is_file() or (folder / TIKTOKEN_MODEL).is_file()
    except OSError:
        return False


def unpack_archive(data: bytes) -> Path:
    """The zip from GetTokenizer, in a temporary folder that lasts until exit. Raises ValueError."""
    try:
        folder = Path(tempfile.mkdtemp(prefix="tokenmend-"))
    except OSError:
        raise ValueError("no temporary folder for the tokenizer: mount one, or set --model-dir") from None
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            _unpack(archive, folder)
    except (zipfile.BadZipFile, zlib.error, ValueError, OSError, EOFError, RuntimeError) as error:
        shutil.rmtree(folder, ignore_errors=True)
        raise ValueError(f"the engine's tokenizer archive cannot be unpacked: {error}") from None
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def _unpack(archive: zipfile.ZipFile, folder: Path) -> None:
    # Paths to write come from our own list, never from the archive.
    entries = {PurePosixPath(entry.filename).as_posix(): entry for entry in archive.infolist()}
    wanted = {name: entries[name] for name in _DATA_FILES if name in entries}
    # zipfile inflates in small steps, up to the declared size. Other methods have no such limit.
    if any(
        entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for entry in wanted.values()
    ):
        raise ValueError("it is neither stored nor deflated")
    if sum(entry.file_size for entry in wanted.values()) > _MAX_UNPACKED_BYTES:
        raise ValueError(f"it holds more than {_MAX_UNPACKED_BYTES >> 20} MiB")
    for name, entry in wanted.items():
        path = folder / name
        path.parent.mkdir(exist_ok=True)
        with archive.open(entry) as source, path.open("wb") as target:
            shutil.copyfileobj(source, target)


def download(hub_id: str) -> Path:
    """A model's data files, in the Hugging Face cache. It blocks. Raises ValueError."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars()
    try:
        return Path(snapshot_download(hub_id, allow_patterns=list(_DATA_FILES)))
    except Exception as error:  # the client lets its HTTP library's errors through, and that library varies
        # Only the kind is named: the text may hold a signed URL.
        raise ValueError(f"the tokenizer of {hub_id} cannot be downloaded ({type(error).__name__})") from None


def read_text(path: Path) -> str | None:
    """None for a file that does not exist. Raises ValueError, naming the path."""
    try:
        return path.read_text(encoding="utf-8")
    except FileNotFoundError:
        return None
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error.strerror}") from None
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
        key: text for key, token in document.items() if key.endswith("_token") and (text := _text(token))
    }
    for key in ("additional_special_tokens", "extra_special_tokens"):
        if isinstance(tokens := document.get(key), list):
            special.update(filter(None, map(_text, tokens)))
    return TokenizerConfig(named, added, frozenset(special | set(named.values())))


def _text(token: object) -> str | None:
    content = token.get("content") if isinstance(token, dict) else token
    return content if isinstance(content, str) else None
