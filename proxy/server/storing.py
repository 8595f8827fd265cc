"""The server's use of the store: when a request's entries are saved, and the routes of a stored response."""

import asyncio
import re
from typing import Any

from aiohttp import web

from proxy.apis.responses import stored
from proxy.request.recall import OUTPUT, RESPONSE, Keys, Recall, Sought, Values
from proxy.request.record import Record
from proxy.request.written import Written
from proxy.rewrites.draft import Draft
from proxy.rewrites.stored_reasoning import keep_reasoning
from proxy.server.bodies import json_response
from proxy.server.response_writer import ResponseWriter
from proxy.store import Store
from proxy.telemetry.metrics.board import Sheet
from proxy.telemetry.metrics.series import STORE_LOOKUPS
from proxy.wire import jsonio
from proxy.wire.errors import ApiError

_RESPONSE_PATH = re.compile(r"/v1/responses/([^/]+)")


class StoreUse:
    """One request's. Nothing is saved until the engine has accepted it."""

    __slots__ = ("_sheet", "_store", "recall", "saving")

    def __init__(self, store: Store, sheet: Sheet, recall: Recall) -> None:
        self._store = store
        self.recall = recall
        self._sheet = sheet
        self.saving: asyncio.Future[Any] | None = None

    async def fetch(self, sought: Sought, keys: Keys) -> Values:
        self.recall.add(sought, keys, values := await self._store.get(keys))
        return values

    def watch(self, draft: Draft, writer: ResponseWriter) -> None:
        """Before each attempt's first data."""
        recall, turn = self.recall, draft.turn
        writer.before_end = self._save_reply
        if recall.conversation and not turn.mends_calls:
            turn.written = turn.written or Written(draft.options.max_held_chars, ())
            recall.attempts.append(turn.written)

    def save(self) -> None:
        if task := self._store.save(self.recall):
            self.saving = asyncio.gather(task, self.saving) if self.saving else task

    def _save_reply(self) -> asyncio.Future[object] | None:
        """The reply's last bytes wait for this, since the next step may go straight to another replica."""
        if self.recall.conversation:
            keep_reasoning(self.recall)
        self.save()
        return self.saving

    def close(self) -> None:
        """A trace may outlive the request, and it holds the recall."""
        recall = self.recall
        for labels, count in recall.lookups.items():
            self._sheet.add((STORE_LOOKUPS.name, *labels), count)
        recall.let_go()
        recall.unsaved.clear()


class StoreAccess:
    def __init__(self, store: Store, sheet: Sheet, max_body_bytes: int) -> None:
        self._store = store
        self._sheet = sheet
        self._max_body_bytes = max_body_bytes

    def begin(self, request: web.BaseRequest, body: bytes = b"") -> StoreUse:
        recall = self._store.recall(request.headers, self._max_body_bytes)
        recall.request = body
        return StoreUse(self._store, self._sheet, recall)

    async def answer(self, request: web.BaseRequest, record: Record) -> web.Response | None:
        """Gives or deletes a response. None for any other route."""
        if request.method not in ("GET", "DELETE") or not (path := _RESPONSE_PATH.fullmatch(record.path)):
            return None
        record.api, record.path = "stored_response", "/v1/responses/{id}"
        if request.query.get("stream", "").lower() == "true":
            message = "A stored response cannot be streamed: leave `stream` out."
            raise ApiError(400, message, param="stream", code="unsupported_parameter")
        use, response_id = self.begin(request), path[1]
        recall = use.recall
        try:
            key = recall.key(RESPONSE if request.method == "GET" else OUTPUT, response_id)
            (entry,) = await use.fetch("response", (key,))
            if request.method == "DELETE":  # even on a miss, since its entries are not all lost at once
                await self._store.delete(stored.keys_of(recall, response_id, entry))
                entry = entry and jsonio.dumps({"id": response_id, "object": "response", "deleted": True})
        finally:
            use.close()
        if entry is None:
            raise stored.not_found()
        record.status = 200
        return json_response(200, entry)
