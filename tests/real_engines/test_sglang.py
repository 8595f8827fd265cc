"""With nothing but --upstream, the proxy is as good an OpenAI server as the engine."""

import json
import os
import re

import openai
import pytest

from tests.command import eventually, status_of
from tests.real_engines.asking import ask, both_ways


def test_discovery_is_logged(sidecar):
    chosen = eventually(lambda: [line for line in sidecar.records() if "profile" in line])[0]
    assert (chosen["engine"], chosen["profile"]) == ("sglang", "generic")
    assert os.environ["MODEL_DIR"] in json.dumps(chosen)


def test_models_are_relayed(client):
    assert [model.id for model in client.models.list()] == ["smol"]


@both_ways
def test_text_and_usage_are_the_engines(client, direct, stream):
    ours, theirs = ask(client, stream), ask(direct)
    assert "Paris" in ours.choices[0].message.content
    assert ours.choices[0].message.content == theirs.choices[0].message.content
    assert ours.choices[0].finish_reason == theirs.choices[0].finish_reason
    assert ours.usage.prompt_tokens == theirs.usage.prompt_tokens
    assert ours.usage.completion_tokens == theirs.usage.completion_tokens


@both_ways
def test_several_choices(client, direct, stream):
    expected = ask(direct, max_tokens=4).choices[0].message.content
    choices = ask(client, stream, n=2, max_tokens=4).choices
    assert [(c.index, c.message.content, c.finish_reason) for c in choices] == [
        (0, expected, "length"),
        (1, expected, "length"),
    ]


@both_ways
def test_logprobs(client, stream):
    (choice,) = ask(client, stream, logprobs=True, top_logprobs=2, max_tokens=4).choices
    assert "".join(entry.token for entry in choice.logprobs.content) == choice.message.content
    assert [len(entry.top_logprobs) for entry in choice.logprobs.content] == [2] * 4


@pytest.mark.filterwarnings("ignore:deprecated")  # the client says so of this whole API
def test_completions(client, direct):
    request = {"model": "smol", "prompt": "One, two, three,", "temperature": 0, "max_tokens": 6}
    expected = direct.completions.create(**request).choices[0].text
    assert expected
    assert client.completions.create(**request).choices[0].text == expected
    assert "".join(c.choices[0].text for c in client.completions.create(**request, stream=True)) == expected


@both_ways
def test_the_request_id_is_in_the_reply_and_both_logs(client, sidecar, engine_log, stream):
    request_id = f"trace-{stream}"
    assert ask(client, stream, extra_body={"request_id": request_id}).id == request_id
    eventually(lambda: re.search(rf"rid='[^']*{request_id}", engine_log.read_text()))
    eventually(lambda: any(request_id in line.values() for line in sidecar.records()))
    assert "France" not in sidecar.log.read_text()


@both_ways
def test_regex(client, stream):
    reply = ask(client, stream, max_tokens=20, response_format={"type": "regex", "pattern": "tide [0-9]{3}"})
    assert re.fullmatch("tide [0-9]{3}", reply.choices[0].message.content)


@both_ways
def test_json_schema(client, stream):
    properties = {"city": {"enum": ["Oban"]}}
    schema = {"type": "object", "properties": properties, "required": ["city"], "additionalProperties": False}
    response_format = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    reply = ask(client, stream, max_tokens=30, response_format=response_format)
    assert json.loads(reply.choices[0].message.content) == {"city": "Oban"}


def test_an_admin_route_is_refused(sidecar, engine_url, engine_log):
    assert status_of(f"{sidecar.url}/flush_cache", b"") in (403, 404)
    assert "/flush_cache" not in engine_log.read_text()
    status_of(f"{engine_url}/flush_cache", b"")
    eventually(lambda: "/flush_cache" in engine_log.read_text())


@both_ways
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"temperature": -1}, "temperature"),
        ({"messages": [{"role": "user", "content": "tide " * 3000}]}, "context length"),
    ],
    ids=["bad value", "long prompt"],
)
def test_an_engine_error_keeps_its_status_and_cause(client, stream, options, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        ask(client, stream, **options)
