"""Reads from an engine's error that it refuses media, and plans the request that leaves that media out."""

import re
from dataclasses import dataclass, replace
from typing import Literal

import structlog

from proxy.catalog.target import ALL_MEDIA, Target
from proxy.rewrites import Prepared
from proxy.wire import jsonio
from proxy.wire.engine_errors import CONTEXT_LENGTH_EXCEEDED
from proxy.wire.errors import ApiError

log = structlog.get_logger()

MEDIA_REFUSED = "media_refused"

_TEXT_ONLY = re.compile(
    r"only (supports?|accepts?|takes) text|(supports?|accepts?|takes) only text|text.only model|is text.only"
    r"|not an? (multi.?modal|vision)|not support multi.?modal"
    r"|multi.?modal( \w+)? (is |are )?(not (supported|enabled)|disabled)",
    re.IGNORECASE,
)
_KIND = r"(?:input_)?(image|vision|audio|video|file)(?:s|_url)?"
_NOT_THIS_KIND = re.compile(
    rf"\b{_KIND}\W*(?:inputs? |content )?(?:is |are )?(?:not supported|unsupported|only supported by)"
    rf"|(?:not|n't) (?:support|accept) {_KIND}(?: inputs?| content| understanding|\W*$|[.,;])"
    rf"|at most 0 {_KIND}"
    rf"|(?:unknown|unsupported) (?:modality|variant|(?:content |part |content part )type)\W+{_KIND}\b(?!/)",
    re.IGNORECASE,
)
_ONLY_IN_ONE_PLACE = re.compile(r"\brole\b|(tool|system|assistant)\W+messages?", re.IGNORECASE)
# The last is a text-only template's failure on content that is an array.
_ABOUT_MEDIA = re.compile(
    r"image|vision|audio|video|\bfile\b|modal|\bmedia|content.?part|concatenate str", re.IGNORECASE
)
_UNDECODABLE = re.compile(
    r"(identify|decode|load(ing)?|invalid|truncated) (image|audio|video)", re.IGNORECASE
)


@dataclass(slots=True)
class RefusedMedia:
    """What one request's attempts leave out. Each refusal leaves out more, so the attempts end."""

    kinds: frozenset[str] = frozenset()
    withheld: Literal["none", "earlier", "all"] = "none"

    def applied_to(self, target: Target) -> Target:
        if not self.kinds and self.withheld == "none":
            return target
        kinds = target.unreadable_media | self.kinds
        others = {name: self.applied_to(other) for name, other in target.others.items()}
        return replace(target, unreadable_media=kinds, withheld_media=self.withheld, others=others)

    def learn(self, error: ApiError, prepared: Prepared, target: Target | None) -> bool:
        """For an error before any output. Says whether another attempt would send less."""
        is_refusal = error.status in (400, 415, 422, 500, 501) and error.code != CONTEXT_LENGTH_EXCEEDED
        if not prepared.media or not is_refusal or not (error.from_engine or error.code == "invalid_image"):
            return False
        kinds, words = _unreadable_kinds(error.message)
        if any(kind in kinds for kind, _ in prepared.media):
            self.kinds |= kinds
            # An error may quote the request, and one client's words must not blind the model for all.
            if target and words.lower().encode() not in jsonio.dumps(prepared.body).lower():
                _remember(kinds, target.for_model(prepared.body.get("model")))
            return True
        if not (_ABOUT_MEDIA if error.status < 500 else _UNDECODABLE).search(error.message):
            return False
        # A damaged file, or too many. The error does not say which, so the oldest go first.
        places = {place for _, place in prepared.media}
        if places == {"newest"}:
            return False
        self.withheld = "earlier" if "earlier" in places else "all"
        return True


def _unreadable_kinds(message: str) -> tuple[frozenset[str], str]:
    """The kinds that the model takes nowhere, and the words that say so."""
    if _ONLY_IN_ONE_PLACE.search(message):
        return frozenset(), ""
    if found := _TEXT_ONLY.search(message):
        return ALL_MEDIA, found[0]
    if found := _NOT_THIS_KIND.search(message):
        kind = found[found.lastindex or 0].lower()
        return frozenset({"image" if kind == "vision" else kind}), found[0]
    return frozenset(), ""


def _remember(kinds: frozenset[str], target: Target) -> None:
    """It lasts as long as the target, which is found anew when the engine restarts."""
    if not kinds <= target.unreadable_media:
        target.unreadable_media.update(kinds)
        log.warning("media_refused", engine=target.dialect.name, kinds=sorted(kinds))
