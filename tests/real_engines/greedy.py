"""Greedy answers that must be the same from SGLang's HTTP server and from the proxy over gRPC."""

import os
from pathlib import Path

from tests.real_engines.asking import ask, saying

HISTORY = [
    {"role": "system", "content": "Answer in few words."},
    {"role": "user", "content": "Is 東京 a city? 🙂"},
    {"role": "assistant", "content": "Yes."},
    {"role": "user", "content": "Name another one."},
]
CHATS = {
    "cut by the limit": {"max_tokens": 20},
    "ended by the model": {"messages": HISTORY, "max_tokens": 40},
    "a stop string inside a token": {"stop": ["ari"], "max_tokens": 20},
    "a stop token": {"extra_body": {"stop_token_ids": [4649]}},
    "a bias and a penalty": {"logit_bias": {"504": -100}, "frequency_penalty": 1.5},
    "characters that span tokens": saying("Oban 重试 🔥 é"),
}


def answers_file():
    return Path(os.environ["GREEDY_ANSWERS"])


def greedy_answers(client, stream):
    answers = {}
    for name, options in CHATS.items():
        reply = ask(client, stream, **options)
        answers[name] = _summary(reply, reply.choices[0].message.content)
    reply = client.completions.create(model="smol", prompt="One, two, three,", temperature=0, max_tokens=8)
    return {**answers, "a completion": _summary(reply, reply.choices[0].text)}


def _summary(reply, text):
    return [text, reply.choices[0].finish_reason, reply.usage.prompt_tokens, reply.usage.completion_tokens]
