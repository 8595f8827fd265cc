"""A tokenizer's data files, from a folder, the engine's archive or the hub.

A model with only SentencePiece's tokenizer.model or Mistral's tekken.json does not load.
"""

import atexit
import io
import shutil
import tempfile
import zipfile
import zlib
from pathlib import Path, PurePosixPath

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
    wanted = [each for each in archive.infolist() if PurePosixPath(each.filename).as_posix() in _DATA_FILES]
    # zipfile inflates in small steps, up to the declared size. Other methods have no such limit.
    if any(each.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for each in wanted):
        raise ValueError("it is neither stored nor deflated")
    if sum(each.file_size for each in wanted) > _MAX_UNPACKED_BYTES:
        raise ValueError(f"it holds more than {_MAX_UNPACKED_BYTES >> 20} MiB")
    archive.extractall(folder, wanted)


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
