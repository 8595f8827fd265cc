"""Reads from an engine's error, made before any output, what a further attempt should leave out.

An error may quote the request, or be about one file or one history. So it changes that request alone, and
only two facts are remembered of an engine: a field that the proxy added and the engine does not know, and
media that it also refuses in a probe of the proxy's own.
"""

import re
from dataclasses import replace
from typing import NamedTuple

import structlog

from proxy.catalog.target import ALL_MEDIA, Target
from proxy.request.changes import ENGINES_CHOICE, Changes
from proxy.rewrites.draft import Draft
from proxy.rewrites.fields import read_limit
from proxy.rewrites.optional_fields import KWARGS, STRICT, optional_fields
from proxy.wire.engine_errors import CONTEXT_LENGTH_EXCEEDED, read_sizes
from proxy.wire.errors import ApiError
from proxy.wire.jsonio import JsonObject

log = structlog.get_logger()

_BAD_REQUEST = (400, 422)
_WORD = re.compile(r"\w+")
_UNKNOWN = re.compile(
    r"extra_forbidden|extra (inputs|fields)|additional propert|unrecogni[sz]ed|not referenced"
    r"|(unknown|unexpected) (field|param|key|arg)",
    re.IGNORECASE,
)
_ABOUT_GRAMMAR = re.compile(
    r"grammar|structural.?tag|structured.output|response_format|guided.decoding|json.schema", re.IGNORECASE
)
_ABOUT_CONTEXT = re.compile(
    r"context|max_(model|seq)_len|max_total_tokens|maximum model length|supports at most|`inputs` tokens",
    re.IGNORECASE,
)
_NAMES_LIMIT = r"\bmax_(completion_|new_|output_)?tokens\b"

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
# 56 by 56 white pixels, since some vision towers refuse a picture that is smaller than a patch.
_PLAIN_PNG = (
    "iVBORw0KGgoAAAANSUhEUgAAADgAAAA4AQAAAACA/QazAAAAFklEQVR42mP8"
    "z8DAwMDAwMQwSg9FGgAhHwFvTnfFwwAAAABJRU5ErkJggg=="
)


class Refusal(NamedTuple):
    error: ApiError
    engine_status: int  # 200 if the error was in the body of a success, and 0 if there was no response
    draft: Draft  # as it was sent


def is_final(refusal: Refusal) -> bool:
    """A decode worker's request cannot be repeated once the prefill worker's cache is used up or freed."""
    body = refusal.draft.body
    if type(transfer := body.get("kv_transfer_params")) is dict and transfer.get("do_remote_prefill"):
        return True  # vLLM frees it when it refuses, and another request may then get those blocks
    return refusal.engine_status == 200 and bool(body.get("disaggregated_params"))


def leave_media_out(refusal: Refusal) -> Changes | None:
    error, draft = refusal.error, refusal.draft
    if not _may_refuse_media(refusal):
        return None
    kinds = _unreadable_kinds(error.message) - draft.target.readable_media
    if any(kind in kinds for kind, _ in draft.media):
        return replace(draft.changes, unreadable_media=draft.changes.unreadable_media | kinds)
    if not (_ABOUT_MEDIA if error.status < 500 else _UNDECODABLE).search(error.message):
        return None
    # A damaged file, or too many. The error does not say which, so the oldest go first.
    places = {place for _, place in draft.media}
    if places == {"newest"}:
        return None
    return replace(draft.changes, withheld_media="earlier" if "earlier" in places else "all")


def image_probe(refusal: Refusal) -> JsonObject | None:
    """A plain request with a picture, if the error says that the model takes none and that is not known."""
    draft = refusal.draft
    if not _may_refuse_media(refusal) or "image" in draft.target.readable_media:
        return None
    if "image" not in _unreadable_kinds(refusal.error.message) & {kind for kind, _ in draft.media}:
        return None
    picture = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{_PLAIN_PNG}"}}
    content = [{"type": "text", "text": "What is this?"}, picture]
    return {
        "model": draft.target.model or draft.body.get("model"),
        "messages": [{"role": "user", "content": content}],
    }


def note_image_probe(target: Target, error: ApiError | None) -> None:
    """It lasts as long as the target, which is found anew when the engine restarts."""
    if error is None:
        target.readable_media.add("image")
    elif kinds := _unreadable_kinds(error.message) - target.unreadable_media:
        target.unreadable_media.update(kinds)
        log.warning("media_refused", engine=target.dialect.name, kinds=sorted(kinds))


def _may_refuse_media(refusal: Refusal) -> bool:
    error = refusal.error
    is_refusal = error.status in (400, 415, 422, 500, 501) and error.code != CONTEXT_LENGTH_EXCEEDED
    return bool(refusal.draft.media) and is_refusal and (error.from_engine or error.code == "invalid_image")


def _unreadable_kinds(message: str) -> frozenset[str]:
    """The kinds that, by these words, the model takes nowhere."""
    if _ONLY_IN_ONE_PLACE.search(message) or _UNDECODABLE.search(message):
        return frozenset()
    if _TEXT_ONLY.search(message):
        return ALL_MEDIA
    if found := _NOT_THIS_KIND.search(message):
        kind = found[found.lastindex or 0].lower()
        return frozenset({"image" if kind == "vision" else kind})
    return frozenset()


def lower_limit(refusal: Refusal) -> Changes | None:
    limit = limit_that_fits(refusal.error, refusal.draft.body)
    return None if limit is None else replace(refusal.draft.changes, token_limit=limit)


def limit_that_fits(error: ApiError, body: JsonObject) -> int | None:
    """The limit to ask with instead. None when the prompt alone is too long, or the error is another."""
    limit = read_limit(body) or 0
    message = error.message
    if limit <= 1 or not error.from_engine or error.status not in (400, 413, 422):
        return None
    if not (_ABOUT_CONTEXT.search(message) and re.search(rf"{_NAMES_LIMIT}|\b{limit}\b", message)):
        return None
    context, prompt, _ = read_sizes(message)
    if prompt >= context > 0:
        return None
    room = context - prompt
    # vLLM stops counting at the first token too many, so one too many is no measure of the prompt.
    if context and prompt and room < limit - 1 and "at least" not in message:
        return room
    if "messages" in body:
        return ENGINES_CHOICE
    return min(limit, context or limit) // 2  # a plain completion's default is 16 tokens


def leave_field_out(refusal: Refusal) -> Changes | None:
    changes, name = refusal.draft.changes, refused_field(refusal)
    return replace(changes, refused_fields=changes.refused_fields | {name}) if name else None


def refused_field(refusal: Refusal) -> str | None:
    """The optional field that the error names."""
    error, draft = refusal.error, refusal.draft
    # A server in front of the engine may wrap its 400 in a 500.
    is_refusal = error.status in _BAD_REQUEST or (error.status == 500 and _UNKNOWN.search(error.message))
    if not (error.from_engine and is_refusal) or error.code == CONTEXT_LENGTH_EXCEEDED:
        return None
    if draft.sends_grammar and names_grammar(error):
        return None
    words = _WORD.findall(f"{error.param or ''} {error.message}")
    if "chat_template" in words and "chat_template" not in draft.body:
        words.append(KWARGS)  # vLLM's name for both, with a Mistral tokenizer
    return _first_named(words, optional_fields(draft))


def unknown_field(refusal: Refusal) -> str | None:
    """The field that the error names, if the proxy added it and the engine does not know it."""
    name = refused_field(refusal) if _UNKNOWN.search(refusal.error.message) else None
    return None if name in refusal.draft.given or name == STRICT else name


def remember_unknown(target: Target, names: list[str]) -> None:
    """Call it once the engine has taken the request without these fields."""
    for name in names:
        if name not in target.unknown_fields:
            target.unknown_fields.add(name)
            log.warning("field_refused", engine=target.dialect.name, field=name)


def _first_named(words: list[str], fields: list[str]) -> str | None:
    """A field if one is named, else a whole group of fields, such as the template's kwargs."""
    by_key = {name.rpartition(".")[2]: name for name in fields}
    groups = {name.partition(".")[0] for name in fields if name.count(".") == 1}
    named = [by_key[word] for word in words if word in by_key]
    named_groups = [word for word in words if word in groups]
    # A key such as `thinking` or `store` may be prose, unless its group is named too.
    certain = [
        name for name in named if "_" in name.rpartition(".")[2] or name.partition(".")[0] in named_groups
    ]
    return next(iter(certain or named_groups or named), None)


def ask_without_stream(refusal: Refusal) -> Changes | None:
    """TensorRT-LLM cuts a stream that fails, and says why only in a reply that is not streamed."""
    draft = refusal.draft
    was_cut = refusal.engine_status == 200 and refusal.error.code == "engine_reply_broken"
    if not (was_cut and draft.body.get("stream") and draft.target.dialect.cuts_failed_streams):
        return None
    return replace(draft.changes, without_stream=True)


def leave_grammar_out(refusal: Refusal) -> Changes | None:
    error, status, draft = refusal
    if not draft.sends_grammar or not error.from_engine or error.code == CONTEXT_LENGTH_EXCEEDED:
        return None
    if names_grammar(error):
        # Without a stream, a server error may have come at any point of the generation.
        may_be_ours = error.status in _BAD_REQUEST or (draft.engine_streams and status == 200)
    else:
        may_be_ours = status in _BAD_REQUEST and error.param is None
    return replace(draft.changes, without_grammar=True) if may_be_ours else None


def fit_forced_call(refusal: Refusal) -> Changes | None:
    """The engine could make no grammar of the tools' own schemas, so the proxy makes one of fitted ones."""
    error, _, draft = refusal
    is_engines = draft.turn.forces_call and draft.body.get("tool_choice") not in ("auto", "none")
    is_refused = error.from_engine and error.status in _BAD_REQUEST and names_grammar(error)
    return replace(draft.changes, fits_forced_call=True) if is_engines and is_refused else None


def names_grammar(error: ApiError) -> bool:
    return _ABOUT_GRAMMAR.search(f"{error.param} {error.message}") is not None
