"""Values as the page gets them: as text, since a browser rounds large numbers, and of bounded size."""

import json
from typing import Any

MOST_SHOWN_CHARS = 200_000  # a browser lays out more only slowly; the download has the rest


def pretty(value: Any, most: int = MOST_SHOWN_CHARS) -> str:
    compact = json.dumps(value, ensure_ascii=False)
    return shortened(compact if len(compact) <= 60 else json.dumps(value, ensure_ascii=False, indent=2), most)


def shortened(text: str, most: int = MOST_SHOWN_CHARS) -> str:
    extra, half = len(text) - most, most // 2
    return text if extra <= 0 else f"{text[:half]}\n… {extra} characters are not shown …\n{text[-half:]}"
