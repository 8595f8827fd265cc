"""Streams tool calls back to back, never retries, and prints how each ended: the model's family, or a fault.

python streams.py HOST:PORT KEY CLIENTS REQUESTS. Every second client keeps its connection, as the SDKs do.
They stop early once the file /tmp/stop exists.
"""

import http.client
import json
import select
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

address, key, clients, requests = *sys.argv[1:3], *map(int, sys.argv[3:])
HEADERS = {"content-type": "application/json", "authorization": f"Bearer {key}"}
SCHEMA = {"type": "object", "properties": {"hours": {"type": "integer"}}}
REQUEST = {
    "model": "potter",
    "stream": True,
    "messages": [{"role": "user", "content": "Book the kiln."}],
    "tools": [{"type": "function", "function": {"name": "book_kiln", "parameters": SCHEMA}}],
}


def ask(connection, length):
    if connection.sock and select.select([connection.sock], [], [], 0)[0]:
        connection.close()  # the server has closed it, which a pool checks too
    body = json.dumps(REQUEST | {"max_tokens": length})
    connection.request("POST", "/v1/chat/completions", body, HEADERS)
    response = connection.getresponse()
    lines = response.read().decode().splitlines()
    if response.status != 200:
        print(time.ctime(), *lines, file=sys.stderr)
        return f"HTTP {response.status}"
    events = [json.loads(line[6:]) for line in lines if line.startswith("data: {")]
    if errors := [event["error"].get("code") for event in events if "error" in event]:
        print(time.ctime(), *lines[-4:], file=sys.stderr)
        return f"error event {errors[0]}"
    deltas = [choice["delta"] for event in events for choice in event["choices"]]
    reasoning = "".join(delta.get("reasoning_content") or "" for delta in deltas)
    calls = [call["function"] for delta in deltas for call in delta.get("tool_calls") or []]
    arguments = json.loads("".join(call.get("arguments", "") for call in calls) or "null")
    content, words = "".join(delta.get("content") or "" for delta in deltas), reasoning.split()
    is_right = len(words) == length and arguments == {"hours": 6} and not content.strip()
    return words[0] if is_right and lines[-2:] == ["data: [DONE]", ""] else f"wrong: {content!r}"


def client(number):
    connection = http.client.HTTPConnection(address, timeout=120)
    for _ in range(requests):
        try:
            outcome = ask(connection, 2 + 6 * number)
        except (OSError, http.client.HTTPException) as error:
            outcome = type(error).__name__
            connection.close()
            time.sleep(1)
        print(f"{outcome}\n", end="", flush=True)
        if number % 2 == 0:
            connection.close()
        if Path("/tmp/stop").exists():
            break


with ThreadPoolExecutor(clients) as pool:
    list(pool.map(client, range(clients)))
