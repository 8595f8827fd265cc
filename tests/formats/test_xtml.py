import re

import pytest

from proxy.events import CallFragment, Reasoning, Text
from tests.formats.expecting import check


def tags(text):
    """`[a]` and `[/a]` stand for K3's tags."""
    return re.sub(
        r"\[(/?)( ?[a-z][^\]]*)\]", lambda m: f"<|{'close' if m[1] else 'open'}|>{m[2]}<|sep|>", text
    )


CALL = tags('[tools][call tool="run" index="7"][argument key="n" type="number"]1[/argument][/call][/tools]')
RUN = [("run", {"n": 1})]


@pytest.mark.parametrize(
    "text",
    [
        "[think]Hm.[/think][response]Four.[/response][/message]<|end_of_msg|>",
        "[think][think]Hm.[/think][response]Four.",
        "\n[think]Hm.[/think]\n[response]Four.[/response]\n[/message]\n",
        "Hm.[/ think ][ response ]Four.[/ response ][/ message ]",
        "Hm.[response]Four.[/response]",
        "Hm.[/think]Four.[/message]",
        "Hm.[/think][response]Fo[/response][response]ur.[EOS]",
    ],
)
def test_framing_goes(text):
    check("kimi-k3", tags(text), "Four.", "Hm.", tools={})
    check("kimi-k3", [Reasoning(tags(text))], "Four.", "Hm.", engine_splits_reasoning=True)
    check("kimi-k3", tags(text), "Four.", include_reasoning=False)
    check("kimi-k3", tags(text), "<think>Hm.</think>Four.", separate_reasoning=False)


@pytest.mark.parametrize("tail", ["<", "<|", "<|close|>", "<|close|>respon", "<|open|>tools<|se"])
@pytest.mark.parametrize("finish", ["stop", "length"])
def test_an_unfinished_marker_returns_to_its_channel(tail, finish):
    text = f"value {tail}"
    check("kimi-k3", text, reasoning=text, finish=finish)
    check("kimi-k3", text, text, finish=finish, thinking=False)
    check("kimi-k3", text, finish=finish, include_reasoning=False)
    check("kimi-k3", [Reasoning(text), Text("Four.")], "Four.", text, finish=finish)


def test_an_answer_that_never_closes_think():
    check("kimi-k3", tags("Four.[/response][/message]"), reasoning="Four.")
    answer = '{"s": "' + tags("[/think][/response]") + '"}'
    check("kimi-k3", answer + tags("[/response][/message]"), answer, constraint="json")


@pytest.mark.parametrize(
    ("body", "arguments"),
    [
        ('[argument type="number" key="n"]1[/argument]', {"n": 1}),
        ('\n[ argument  key="n" type="number" ]1[/ argument ]\n', {"n": 1}),
        ('[argument key="x"]1[/argument]', {"x": "1"}),
        ('[argument key="x" type="array"][1,[/argument]', {"x": "[1,"}),
        ('[argument key="x" type="null"]null[/argument]', {"x": None}),
        ('[argument key="s" type="number"]1.10[/argument]', {"s": "1.10"}),
        ('[argument key="&amp;quot;" type="string"][/argument]', {"&quot;": ""}),
        (
            '[argument key="s" type="string"]a[/response][/call]b[/argument]',
            {"s": tags("a[/response][/call]b")},
        ),
        ('[json type="object"]{"n": 1}[/json]', {"n": 1}),
    ],
)
def test_arguments(body, arguments):
    text = tags(f'[/response]\n[tools]\n[call index="1" tool="run"]{body}[/call]\n[/tools]\n[/message]')
    check("kimi-k3", text, calls=[("run", arguments)], thinking=False)


def test_calls_stay_text_when_none_is_allowed():
    text = tags("Hm.[/think][response]Wait.[/response]") + CALL + tags("[/message]")
    check("kimi-k3", text, "Wait." + CALL, "Hm.", tool_choice="none")


def test_behind_the_engines_parsers():
    parsed = CallFragment(0, "a", "run", '{"n": 1}')
    check("kimi-k3", [Reasoning("Hm." + CALL)], reasoning="Hm.", calls=RUN)
    check("kimi-k3", [Reasoning(tags("Four.[/response]"))], "Four.", thinking=False)
    around = [Text(tags("Wait.[/response][tools]")), parsed, Text(tags("[/tools][/message]"))]
    check("kimi-k3", around, "Wait.", calls=RUN, engine_splits_reasoning=True)
    check("kimi-k3", [Text(CALL), parsed], calls=RUN, engine_splits_reasoning=True)


def test_the_prompts_tail_decides_the_start():
    check("kimi-k3", "Four.", "Four.", prompt_tail=tags("[response]"))
    check("kimi-k3", "Hm.", reasoning="Hm.", thinking=False, prompt_tail=tags("[think]"))
