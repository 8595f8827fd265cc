"""A scripted engine that takes SGLang's flags, loads slowly, and slowly streams a raw tool call.

FAMILY, kimi or qwen, picks the markup. It loads until the file $MODEL_DIR/$FAMILY exists, and like SGLang
handles SIGTERM only after that.
A request's max_tokens is the number of words of reasoning, half a second apart.
"""

import argparse
import json
import os
import signal
import socket
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

MODEL, FAMILY = "potter", os.environ["FAMILY"]
OPENING, CALL = {
    "kimi": (
        "",
        "<|tool_calls_section_begin|><|tool_call_begin|>functions.book_kiln:0"
        '<|tool_call_argument_begin|>{"hours": "6"}<|tool_call_end|><|tool_calls_section_end|>',
    ),
    "qwen": ("<think>\n", '<tool_call>\n{"name": "book_kiln", "arguments": {"hours": "6"}}\n</tool_call>'),
}[FAMILY]
PAGES = {
    "/ready": {},
    "/v1/models": {"object": "list", "data": [{"id": MODEL, "object": "model", "owned_by": "sglang"}]},
    "/model_info": {"model_path": MODEL},
    "/server_info": {"reasoning_parser": None, "tool_call_parser": None},
}


def reply(kind, **choice):
    choices = [{"index": 0, "finish_reason": None, **choice}]
    return {"id": socket.gethostname(), "object": kind, "created": 1, "model": MODEL, "choices": choices}


class Engine(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.send_json(200 if self.path in PAGES else 404, PAGES.get(self.path, {}))

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path != "/v1/chat/completions":
            self.send_json(404, {})
            return
        words = request.get("max_tokens") or request.get("max_completion_tokens") or 1
        ending = CALL if request.get("tools") else "Fired."
        pieces = [OPENING, *[f"{FAMILY} "] * words, f"</think>{ending}"]
        if not request.get("stream"):
            message = {"role": "assistant", "content": "".join(pieces)}
            self.send_json(200, reply("chat.completion", message=message, finish_reason="stop"))
            return
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("connection", "close")
        self.end_headers()
        for piece in pieces:
            self.send_event(delta={"content": piece})
            time.sleep(0.5)
        self.send_event(delta={}, finish_reason="stop")
        self.wfile.write(b"data: [DONE]\n\n")

    def send_json(self, status, value):
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def send_event(self, **choice):
        self.wfile.write(f"data: {json.dumps(reply('chat.completion.chunk', **choice))}\n\n".encode())

    def log_message(self, *_):
        pass


parser = argparse.ArgumentParser()
parser.add_argument("--host")
parser.add_argument("--port", type=int)
flags, _ = parser.parse_known_args()
print("loading", flush=True)
while not Path(os.environ["MODEL_DIR"], FAMILY).exists():
    time.sleep(1)
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))  # at once, so that an early signal cuts streams
print("serving", flush=True)
ThreadingHTTPServer.request_queue_size = 128
ThreadingHTTPServer((flags.host, flags.port), Engine).serve_forever()
