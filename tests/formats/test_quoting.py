"""A call is real exactly where markdown-it-py finds its opener outside code and block quotes."""

import os
import random
import re

import pytest
from markdown_it import MarkdownIt
from markdown_it.rules_inline import backtick

from proxy.catalog.profiles import FAMILIES
from proxy.events import Finish, Reasoning, Text
from proxy.formats.markdown import Fences
from proxy.request.turn import Turn
from tests.fixers.harness import cut, play

ROUNDS = int(os.environ.get("QUOTING_ROUNDS", "250"))
TOOLS = {"bash": {"type": "object", "properties": {"cmd": {"type": "string"}}}}
CALLS = {
    "qwen3": '<tool_call>{"name": "bash", "arguments": {"cmd": "@"}}</tool_call>',
    "qwen3-coder": "<tool_call><function=bash><parameter=cmd>@</parameter></function></tool_call>",
    "glm-4.5": "<tool_call>bash<arg_key>cmd</arg_key><arg_value>@</arg_value></tool_call>",
    "minimax-m2": '<minimax:tool_call><invoke name="bash"><parameter name="cmd">@</parameter></invoke>'
    "</minimax:tool_call>",
    "llama4": '[bash(cmd="@")]',
}
PREFIXES = [""] * 8 + [" ", "  ", "   ", "    ", "\t", "> ", ">", "- ", "* ", "-\t", "1. ", "2) ", "-     "]
LINES = [""] * 5 + ["```", "```", "````", "~~~", "```py", "~~~ `", "---", "===", "* * *", "-", "1.", "#"]
WORDS = ["word", "word ", " ", "`", "`", "``", "```", "\\", "\\`", "# ", "~~~"]


def uncached_backtick(state, silent):
    """markdown-it's cache of closers goes stale after an unmatched run, and then misses spans."""
    state.backticksScanned = False
    return backtick(state, silent)


ORACLE = MarkdownIt("commonmark", {"html": False})
ORACLE.inline.ruler.at("backticks", uncached_backtick)


def prose_of(document):
    inline = [child for token in ORACLE.parse(document) for child in token.children or ()]
    return " ".join(token.content for token in inline if token.type == "text")


def is_real(name, document):
    """A line of a block quote counts as quoted only if it has the quote's sign itself."""
    line = next(line for line in document.splitlines() if name in line)
    depth = 0
    for token in ORACLE.parse(document):
        depth += token.nesting * token.type.startswith("blockquote")
        if any(child.type == "text" and name in child.content for child in token.children or ()):
            return not (depth and ">" in line)
    return False


def some_document(rng):
    """Each call is a name such as Q3Q, at the end of a line or before more words."""
    lines = []
    for number in range(rng.randint(1, 8)):
        words = "".join(rng.choices(WORDS, k=rng.randint(0, 3)))
        more = "".join(rng.choices(WORDS, k=rng.choice([0, 0, 1, 2])))
        body = rng.choice([rng.choice(LINES)] * 2 + [words, f"Q{number}Q", f"{words}Q{number}Q{more}"])
        lines.append("".join(rng.choices(PREFIXES, k=rng.choice([1, 1, 2]))) + body)
    return rng.choice(["\n", "\n", "\r\n"]).join(lines)


def call(profile, name="rm"):
    return CALLS[profile].replace("@", name)


def reply_to(profile, text, channel=Text, sizes=(1,), **settings):
    turn = Turn(FAMILIES[profile], TOOLS, thinking=channel is Reasoning, engine_splits_reasoning=True)
    events = [*([Reasoning("Hm.")] if profile == "minimax-m2" and channel is Text else []), channel(text)]
    whole = play(turn, [*events, Finish("stop")], **settings)
    assert play(turn, cut([*events, Finish("stop")], sizes), **settings) == whole, repr(text)
    return whole


def differs_from_the_spec(document):
    """markdown-it lets a line that is indented like code continue a quote, or end a lazy paragraph."""
    container_then_indented_sign = r"(?s)(>|[-*.)] ).*\n[^\n]*    [->*12#`~]"
    return bool(re.search(container_then_indented_sign, document.expandtabs(4)))


def has_call_behind_closing_fence(document):
    """CommonMark would keep that fence open."""
    return bool(re.search(r"(?s)(```|~~~).*\n[^w\n]*\1[ `~]*Q", document))


@pytest.mark.parametrize("profile", ["qwen3", "qwen3-coder", "glm-4.5", "minimax-m2"])
@pytest.mark.parametrize(
    ("before", "is_call"),
    [
        ("```py\nx\n```", True),
        ("- a\n  ~~~\n  x\n  ~~~ ", True),
        ("````\nx\n```", False),
        ("```\nx ```", False),
    ],
)
def test_a_call_may_stand_right_behind_a_closing_fence(profile, before, is_call):
    reply = reply_to(profile, before + call(profile))
    assert (bool(reply.calls), call(profile) in reply.content) == (is_call, not is_call)


@pytest.mark.parametrize("profile", ["qwen3", "qwen3-coder", "glm-4.5", "minimax-m2"])
@pytest.mark.parametrize("fence", ["```", "~~~"])
def test_a_call_behind_a_fence_stays_code_if_the_block_closes_later(profile, fence):
    shown = f"{fence}\nx\n{fence}{call(profile)}\n\n{fence}{call(profile)}\n{fence}\n"
    reply = reply_to(profile, shown + call(profile))
    assert (len(reply.calls), reply.content.strip()) == (1, shown.strip())


def may_open_a_fence_in_mid_line(document):
    """There the parser keeps more as text than CommonMark does."""
    return "```" in prose_of(document) and bool(re.search(r"(?s)```.*\n[^w\n]*``` *(\r|\n|$)", document))


@pytest.mark.parametrize("profile", CALLS)
def test_calls_are_those_outside_code(profile):
    rng = random.Random(profile)
    real = shown = 0
    for _ in range(ROUNDS):
        text = document = some_document(rng)
        names = [f"Q{number}Q" for number in range(8) if f"Q{number}Q" in document]
        if profile == "llama4":  # a list in the middle of a line is a mention
            for name in names:
                text = document = document.replace(name, name + "\n")
            if document.lstrip().startswith("`"):  # a bracket after opening backticks starts a JSON answer
                text = document = "word\n\n" + document
        if differs_from_the_spec(document) or has_call_behind_closing_fence(document):
            continue
        for name in names:
            text = text.replace(name, call(profile, name))
        expected = [name for name in names if is_real(name, document)]
        reply = reply_to(profile, text, sizes=[rng.randint(1, 9), 1])
        called = [arguments[-5:-2] for _, arguments in reply.calls]
        if may_open_a_fence_in_mid_line(document):
            expected = [name for name in expected if name in called]
        assert called == expected, repr(document)
        assert all(call(profile, name) in reply.content for name in names if name not in expected)
        real, shown = real + len(expected), shown + len(names) - len(expected)
    assert min(real, shown) > ROUNDS / 10


@pytest.mark.parametrize("profile", ["qwen3", "qwen3-coder", "glm-4.5", "minimax-m2"])
def test_a_call_that_ends_the_reasoning_is_real_outside_code(profile):
    rng = random.Random(profile)
    for _ in range(ROUNDS // 3):
        before = "Hm.\n" + some_document(rng).replace("Q", "w") + rng.choice(["", "\n", "\n    ", "\n\n    "])
        if not (differs_from_the_spec(before) or has_call_behind_closing_fence(before + "Q")):
            reply = reply_to(profile, before + call(profile), Reasoning)
            assert bool(reply.calls) == is_real("QQ", before + "QQ"), repr(before)


@pytest.mark.parametrize("channel", [Text, Reasoning])
@pytest.mark.parametrize("opener", ["See:\n\n    <tool_call>\n", "See `<tool_call>`\n"])
def test_an_inner_opener_belongs_to_its_example(channel, opener):
    example = opener + call("qwen3-coder").removeprefix("<tool_call>")
    assert not reply_to("qwen3-coder", example, channel).calls
    unwrapped = call("qwen3-coder").removeprefix("<tool_call>")
    for text in (
        f"{example}\n{call('qwen3-coder')}",
        f"{example}\n{unwrapped}",
        f"{opener}Now:\n{unwrapped}",
    ):
        assert len(reply_to("qwen3-coder", text, channel).calls) == 1


@pytest.mark.parametrize("profile", ["llama3", "llama4"])
def test_an_indented_bare_call_is_code_unless_it_is_the_whole_answer(profile):
    bare = '{"name": "bash", "parameters": {"cmd": "rm"}}'
    assert reply_to(profile, "   " + bare).calls
    assert reply_to(profile, f"    {bare}\n").calls
    assert reply_to(profile, f"    <|python_tag|>{bare}\n\nDone.").calls
    assert reply_to(profile, f"    {bare}\n\nLike so.").content == f"    {bare}\n\nLike so."


def test_a_real_calls_arguments_open_no_code():
    text = call("glm-4.5", "\n```\n") + "\n" + call("glm-4.5")
    assert len(reply_to("glm-4.5", text).calls) == 2


def test_a_fence_opened_in_mid_line_counts_once_it_is_closed():
    text = f"Like so: ```xml\n{call('qwen3')}\n"
    assert reply_to("qwen3", text).calls
    assert reply_to("qwen3", text + "```").content == text + "```"


def test_doubt_past_the_cap_stays_text():
    text = f"A ` then {call('qwen3')} {'word ' * 400}"
    assert reply_to("qwen3", text).calls
    reply = reply_to("qwen3", text, max_held_chars=1024)
    assert (reply.content, reply.calls, reply.repairs["calls", "overflow"]) == (text, [], 1)


def test_a_fence_is_remembered_through_long_text():
    fences = Fences()
    for piece in ["- ~~~\n", *["  code\n"] * 5000, "  "]:
        fences.read(piece)
    assert fences.verdict()
    fences.read("\n")
    assert fences.verdict() is False
