"""The settings and profile files as they were when they last applied, kept for the next start.

Key files and certificates are not kept: one that was revoked must not come back.
"""

import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from proxy.wire.operator_input import SettingsError

_VERSION = 1

Texts = dict[str, str]  # of files, by path


@dataclass(frozen=True)
class LastGood:
    texts: Texts
    # For each setting that has a key, the files as they were at its last rotation, which may be later.
    keys: dict[str, Texts]

    def save(self, path: Path) -> None:
        """Raises OSError. It is private, since a settings file may hold a key."""
        part = Path(f"{path}.part")
        with os.fdopen(os.open(part, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
            json.dump({"tokenmend_last_good": _VERSION, **asdict(self)}, file)
        part.replace(path)


def read_last_good(path: Path | None) -> LastGood | None:
    """Raises SettingsError for any other file, which the next save would replace."""
    if path is None or not os.path.lexists(path):
        return None
    with suppress(OSError, ValueError, TypeError, KeyError):
        if not (text := path.read_text()):
            return None
        if (saved := json.loads(text))["tokenmend_last_good"] == _VERSION:
            return LastGood(dict(saved["texts"]), dict(saved["keys"]))
    raise SettingsError(
        f"last-good: {path} is not a file that this release has saved; remove it, or name another"
    )
