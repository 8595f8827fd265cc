"""Anthropic's Messages API."""

from functools import partial

from proxy.apis.base import Api, MakeEncoder
from proxy.apis.messages import request
from proxy.apis.messages.encoder import MessagesEncoder, error_body
from proxy.apis.translation import Translation
from proxy.catalog.target import Target
from proxy.request.changes import Changes
from proxy.request.options import Options
from proxy.rewrites.draft import Draft
from proxy.wire import jsonio
from proxy.wire.jsonio import JsonObject


def _begin(
    body: JsonObject,
    header_id: str | None,
    target: Target,
    config: Options,
    changes: Changes,
    *,
    counting: bool,
) -> tuple[Draft, MakeEncoder]:
    translation = Translation(body, request.OWN_FIELDS)
    fill = partial(request.read, body, translation, target, counting)
    draft = translation.prepare(fill, target, config, header_id, changes)
    draft.turn.answer_is_strict = True  # this API has no other kind of schema
    thinking = request.wants_thinking(body)
    shown = config.messages_reasoning == "always" if thinking is None else thinking
    return draft, partial(
        MessagesEncoder, draft, shows_reasoning=shown, omits_text=request.omits_thinking(body)
    )


_ID_HEADERS = ("x-request-id", "request-id")

MESSAGES = Api("messages", partial(_begin, counting=False), error_body, id_headers=_ID_HEADERS)
COUNT_TOKENS = Api(
    "count_tokens",
    partial(_begin, counting=True),
    error_body,
    id_headers=_ID_HEADERS,
    count_body=lambda count: jsonio.dumps({"input_tokens": count}),
)
