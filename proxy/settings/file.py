"""The TOML settings file."""

import json
import tomllib
from pathlib import Path
from typing import Any

from proxy.settings.schema import SettingsError

FORMAT_VERSION = 1


def read_toml(path: Path) -> dict[str, Any]:
    """The file's keys, less `version`."""
    try:
        document = tomllib.loads(_decode(path.read_bytes()))
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise SettingsError(f"{path} is not UTF-8 or UTF-16 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{path} is not valid TOML: {error}") from None
    version = str(document.pop("version", 1))
    if not version.isdecimal() or int(version) < 1:
        raise SettingsError(f"{path}: version is the file format's number; write version = {FORMAT_VERSION}")
    if int(version) > FORMAT_VERSION:
        raise SettingsError(
            f"{path} has format version {version}; this release reads {FORMAT_VERSION}, so upgrade tokenmend"
        )
    return document


def _decode(data: bytes) -> str:
    text = data.decode(json.detect_encoding(data))
    return text.replace("\r\n", "\n").replace("\r", "\n")
