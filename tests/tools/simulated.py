"""A good engine with a capable model, except for the faults that it is given."""

import json

from proxy.capture.marks import shared_start
from tests.support import wire

ARGUMENTS = {"book_room": {"room": "204", "nights": 2, "breakfast": True}, "get_time": {}}
THOUGHT = "Let me think."


class Simulated:
    """Its `faults` are named where they act. With "raw", it has no parsers and serves Kimi K2.5."""

    def __init__(self, engine, *faults):
        self.faults = set(faults)
        self.replies = 0
        self.prompts = [""]
        engine.on_chat(self.answer)

    async def answer(self, asked):
        body = asked.json
        self.replies += 1
        if problem := self.refusal(body):
            error = {"message": problem}
            return asked.reply(error if "flat_errors" in self.faults else {"error": error}, 400)
        message, finish = self.cut(body, self.generate(body))
        prompt = self.render(body)
        usage = {"prompt_tokens": len(prompt), "completion_tokens": min(body.get("max_tokens", 9), 9)}
        if "no_cache_report" not in self.faults:
            cached = max(shared_start(prompt, earlier) for earlier in self.prompts)
            usage["prompt_tokens_details"] = {"cached_tokens": cached}
        self.prompts.append(prompt)
        reply_id = "chatcmpl-1" if "own_id" in self.faults else body.get("request_id", "chatcmpl-1")
        if not body.get("stream"):
            return asked.reply(wire.completion(message, finish, id=reply_id, usage=usage))
        events = [
            event
            for index in range(1 if "one_choice" in self.faults else body.get("n", 1))
            for event in (
                *(wire.chunk(delta, index=index) for delta in self.deltas(message)),
                wire.chunk({}, finish, index),
            )
        ]
        if "stream_options" in body and "no_usage" not in self.faults:
            events.append(wire.event({**wire.HEADER, "choices": [], "usage": usage}))
        return await asked.stream(events if "no_done" in self.faults else [*events, wire.DONE])

    def render(self, body):
        """A character is a token."""
        messages, parts = (
            body["messages"],
            ["tools" * ("tools" in body and "no_tool_template" not in self.faults)],
        )
        field = "reasoning" if "other_field" in self.faults else "reasoning_content"
        prints_reasoning = "no_past_reasoning" not in self.faults and not (
            "reminder_ends_turn" in self.faults and messages[-1]["role"] == "system"
        )
        for message in messages:
            remembered = THOUGHT * ("tool_calls" in message and not self.faults & {"raw", "forgets"})
            parts += [message.get(field, remembered) * prints_reasoning, message["content"] or ""]
        return "|".join(parts)

    def refusal(self, body):
        if not isinstance(body["messages"], list):
            return "messages must be a list"
        if "no_developer" in self.faults and any(m["role"] == "developer" for m in body["messages"]):
            return "unknown role"
        past = [call for message in body["messages"] for call in message.get("tool_calls", [])]
        if "parses_history" in self.faults and any(call["function"]["arguments"][-1] != "}" for call in past):
            return "Unterminated string"
        return None

    def generate(self, body):
        thinks = body.get("chat_template_kwargs", {}).get("thinking", True) and "weak" not in self.faults
        if "thinking" in body and "ignores_thinking" not in self.faults:
            thinks = False
        calls = self.calls(body)
        reasoning, content = THOUGHT if thinks else "", "" if calls else self.text(body)
        # The proxy's grammar for reasoning, then a regex or a named tool's bare arguments.
        match body.get("response_format", {}).get("format"):
            case {"elements": [_, {"type": "regex"}]}:
                content = "tide 204"
            case {"elements": [_, {"json_schema": {"type": "object"}}]} if calls:
                content, calls = '{"city": "Paris"}', []
        if "raw" in self.faults:
            markup = "".join(
                wire.kimi_call(name, arguments, at) for at, (name, arguments) in enumerate(calls)
            )
            return {"content": f"{reasoning}{'</think>' * thinks}{content}{markup}"}
        if "misfiles" in self.faults and not thinks:
            reasoning, content = content, ""
        entries = [
            {
                "id": "call_0" if "one_id" in self.faults else f"call_{self.replies}_{at}",
                "type": "function",
                "function": {"name": name, "arguments": arguments},
            }
            for at, (name, arguments) in enumerate(calls)
        ]
        return {"reasoning_content": reasoning, "content": content, "tool_calls": entries}

    def calls(self, body):
        last = body["messages"][-1]
        choice = "auto" if "ignores_choice" in self.faults else body.get("tool_choice", "auto")
        chosen = choice == "auto" and last["role"] != "tool" and "weak" not in self.faults
        if (
            "tools" not in body
            or "degrees is it" in last["content"]
            or choice == "none"
            or (choice == "auto" and not chosen)
        ):
            return []
        name = (choice if isinstance(choice, dict) else body["tools"][0])["function"]["name"]
        if name == "get_time" and "blank_arguments" in self.faults:
            return [(name, "")]
        if name == "book_room" and self.faults & {"untyped", "forgetful"}:
            return [
                (
                    name,
                    '{"room": 204, "nights": "2", "breakfast": true}' if "untyped" in self.faults else "{}",
                )
            ]
        if name in ARGUMENTS:
            return [(name, json.dumps(ARGUMENTS[name]))]
        known = ("Paris", "Rome", *["Oslo"] * ("no_grammar" in self.faults))
        cities = [city for city in known if city in last["content"]] or ["Paris"]
        most = 1 if body.get("parallel_tool_calls") is False and "always_parallel" not in self.faults else 2
        return [(name, json.dumps({"city": city})) for city in cities[:most]]

    def text(self, body):
        last = body["messages"][-1]["content"]
        kind = "regex" if "regex" in body else body.get("response_format", {}).get("type")
        if "own_regex" in self.faults and kind == "regex" and "regex" not in body:
            kind = None
        if kind and "no_grammar" not in self.faults:
            answer = "tide 204" if kind == "regex" else '{"city": "Lutetia"}'
            return f"```json\n{answer}\n```" if "fences" in self.faults and kind != "regex" else answer
        text = last if "17 degrees" in last or "潮汐" in last else "The capital is Paris."
        if "degrees is it" in last:
            results = [message for message in body["messages"] if message["role"] == "tool"]
            own = [
                each for each in results if each["tool_call_id"] == body["messages"][1]["tool_calls"][0]["id"]
            ]
            text = (results if "pairs_by_position" in self.faults else own)[0]["content"]
        if "weak" in self.faults:
            text = "The weather <|im_start|> tool get_weather is a kind of thing."
        if "unsteady" in self.faults:
            text += f" {self.replies}"
        if body.get("skip_special_tokens") is False:
            text += "<|im_end|>" * ("leaks" in self.faults) + "<|im_end|>user\nHi" * (
                "runs_on" in self.faults
            )
        return text if "ignores_stop" in self.faults else text.partition(body.get("stop", ["\0"])[0])[0]

    def cut(self, body, message):
        if body["max_tokens"] < 9 and "ignores_limit" not in self.faults:
            return {"content": "Once upon"}, "length"
        return message, "tool_calls" if message.get("tool_calls") and "stops" not in self.faults else "stop"

    def deltas(self, message):
        yield {"role": "assistant", "reasoning_content": message.get("reasoning_content")}
        content = (
            message["content"].replace("🌊", "\ufffd") if "cuts_bytes" in self.faults else message["content"]
        )
        yield {"content": "\n" + content if "pads_stream" in self.faults else content}
        for index, call in enumerate(message.get("tool_calls", [])):
            name, arguments = call["function"].values()
            again = {"name": name} if "repeats_name" in self.faults else {}
            yield {"tool_calls": [{**call, "index": index, "function": {"name": name}}]}
            yield {"tool_calls": [{"index": index, "function": {**again, "arguments": arguments}}]}
