"""OpenAI's Responses API."""

from functools import partial

from proxy.apis.base import Api, MakeEncoder
from proxy.apis.chat import error_body
from proxy.apis.responses import request
from proxy.apis.responses.encoder import ResponsesEncoder
from proxy.apis.responses.stored import Stored
from proxy.apis.responses.tools import Toolbox
from proxy.apis.translation import Translation
from proxy.catalog.target import Target
from proxy.request.changes import Changes
from proxy.request.options import Options
from proxy.rewrites.draft import Draft
from proxy.wire import jsonio
from proxy.wire.jsonio import JsonObject


def _begin(
    body: JsonObject, header_id: str | None, target: Target, config: Options, changes: Changes
) -> tuple[Draft, MakeEncoder]:
    translation = Translation(body, request.OWN_FIELDS)
    toolbox = Toolbox(translation)
    stored = Stored(body, changes.recall)
    fill = partial(request.read, body, translation, toolbox, stored)
    draft = translation.prepare(fill, target, config, header_id, changes)
    draft.turn.custom_tools = toolbox.custom_names()
    return draft, partial(ResponsesEncoder, body, toolbox, stored, draft)


RESPONSES = Api("responses", _begin, error_body)
INPUT_TOKENS = Api(
    "input_tokens",
    _begin,
    error_body,
    count_body=lambda count: jsonio.dumps({"object": "response.input_tokens", "input_tokens": count}),
)
