"""What the store keeps of a response, and the requests that refer to it.

RESPONSE  the response, as the client got it
INPUT     an object with the request's own `input`
OUTPUT    its output items, and the ids of the responses that it continues, oldest first
ITEM      one output item

A conversation is thus kept once, however many steps it has, and cannot be continued once a step is gone.
"""

from itertools import cycle
from typing import Any

from proxy.apis.blocks import new_id
from proxy.request.recall import INPUT, ITEM, MOST_KEYS, OUTPUT, RESPONSE, Keys, Recall
from proxy.wire import jsonio, large_json
from proxy.wire.errors import ApiError, bad_field
from proxy.wire.fields import optional
from proxy.wire.jsonio import JsonObject

_WHY = "It has expired, was deleted or was not stored, or it belongs to another API key."
_RESEND = "Send the whole conversation, with earlier output items, in `input`."
_OFF = "This server's store is off."


class Stored:
    """The store, for one reading of a request. With no `recall` it is off."""

    def __init__(self, body: JsonObject, recall: Recall | None) -> None:
        self._recall = recall
        self._earlier: list[str] = []
        self._items: dict[str, bytes | None] = {}
        self._referred_bytes = 0
        self.previous_id = optional(body, "previous_response_id", str) or None
        self._is_wanted = optional(body, "store", bool) is not False
        if recall:
            recall.may_keep = self._is_wanted
        self.keeps_response = False

    def earlier_items(self) -> list[Any]:
        """The input and output of each response that this one continues. Their instructions do not last."""
        recall, param = self._recall, "previous_response_id"
        if self.previous_id is None:
            return []
        if recall is None:
            message = f"`{param}` is not supported. {_OFF} {_RESEND}"
            raise ApiError(400, message, param=param, code="unsupported_parameter")
        last = self._steps(recall, [self.previous_id])
        before = last[1]["earlier"]
        if 2 * len(before) > MOST_KEYS:
            raise bad_field(param, f"continues more than {MOST_KEYS // 2} responses. {_RESEND[:-1]}")
        self._earlier = [*before, self.previous_id]
        items: list[Any] = []
        steps = (self._steps(recall, before) if before else []) + last
        for step, key in zip(steps, cycle(("input", "output"))):
            items += as_items(step.get(key))
        return items

    def item(self, reference: JsonObject, path: str, items: list[Any]) -> JsonObject:
        """The first reference among `items` fetches them all. Reasoning that is gone is left out."""
        recall, item_id = self._recall, reference.get("id")
        if type(item_id) is not str:
            raise bad_field(f"{path}id", "must be a string")
        if recall and not self._items:
            references = [each for each in items if type(each) is dict and is_reference(each)]
            ids = dict.fromkeys(each["id"] for each in references if type(each.get("id")) is str)
            if len(ids) > MOST_KEYS:
                raise bad_field("input", f"refers to more than {MOST_KEYS} items")
            keys = tuple(recall.key(ITEM, each) for each in ids)
            self._items = dict(zip(ids, recall.get("item", keys), strict=True))
        data = self._items.get(item_id)
        self._referred_bytes += len(data or b"")
        if recall and self._referred_bytes > recall.found_bytes + large_json.LARGE_BYTES:
            raise bad_field("input", "refers to the same items too many times")
        if item := parsed(data):
            return item
        if item_id.startswith("rs_"):
            return {"type": "reasoning"}
        advice = "Send the item itself, as clients do when `store` is false."
        message = f"The item that `{path[:-1]}` refers to was not found. {_WHY if recall else _OFF} {advice}"
        raise ApiError(404, message, param="input", code="item_not_found")

    def begin(self, body: JsonObject, chosen_id: str | None) -> str:
        """The response's id. One that the caller chose can be guessed, so nothing is stored under it."""
        recall = self._recall
        self._items.clear()  # the request has been read, and this lasts as long as its stream
        if recall is None or not self._is_wanted or (chosen_id and not body.get("store")):
            return chosen_id or new_id("resp")
        response_id = new_id("resp")
        # The client's bytes need no writing. But a later step's would repeat the tools each time.
        data = jsonio.dumps({"input": body.get("input")}) if self._earlier else recall.request
        self.keeps_response = len(recall.request) <= recall.most_entry_bytes
        if self.keeps_response:
            recall.keep(recall.key(INPUT, response_id), data)
        return response_id

    def keep_output(self, response: JsonObject, written: bytes) -> None:
        recall = self._recall
        if recall is None or not self._is_wanted:
            return
        for item in response["output"]:
            recall.keep(recall.key(ITEM, item["id"]), jsonio.dumps(item))
        if self.keeps_response:
            output = jsonio.dumps({"earlier": self._earlier, "output": response["output"]})
            recall.keep(recall.key(OUTPUT, response["id"]), output)
            recall.keep(recall.key(RESPONSE, response["id"]), written)

    def _steps(self, recall: Recall, ids: list[str]) -> list[JsonObject]:
        """The input and then the output of each."""
        keys = tuple(recall.key(kind, each) for each in ids for kind in (INPUT, OUTPUT))
        steps = [step for step in map(parsed, recall.get("response", keys)) if step is not None]
        if len(steps) < len(keys):
            message = f"The previous response, or one that it continues, was not found. {_WHY} {_RESEND}"
            raise ApiError(400, message, param="previous_response_id", code="previous_response_not_found")
        return steps


def not_found() -> ApiError:
    return ApiError(404, f"The response was not found. {_WHY}", code="response_not_found")


def keys_of(recall: Recall, response_id: str, output: bytes | None) -> Keys:
    """Every entry of a response, given its OUTPUT."""
    items = (parsed(output) or {}).get("output", ())
    own = (recall.key(kind, response_id) for kind in (RESPONSE, INPUT, OUTPUT))
    return *own, *(recall.key(ITEM, item["id"]) for item in items)


def parsed(entry: bytes | None) -> JsonObject | None:
    """A damaged entry is a miss."""
    try:
        value = large_json.loads(entry) if entry else None
    except ValueError:
        return None
    return value if type(value) is dict else None


def as_items(given: Any) -> list[Any]:
    return [{"role": "user", "content": given}] if type(given) is str else given or []


def is_reference(item: JsonObject) -> bool:
    kind = item.get("type")
    return kind == "item_reference" or (not kind and "id" in item and item.keys() <= {"id", "type"})
