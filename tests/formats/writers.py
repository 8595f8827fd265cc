"""What each family's model writes for a reply, spelled out here or taken from its profile."""

from proxy.catalog.profiles import FAMILIES
from tests.formats.profile_writer import PLAIN, braced, dumps, format_of, python_calls, raw

GEMMA_QUOTE = '<|"|>'


def kimi(calls):
    return "<|tool_calls_section_begin|>{}<|tool_calls_section_end|>".format(
        "".join(
            f"<|tool_call_begin|>functions.{name}:{n}<|tool_call_argument_begin|>{dumps(args)}<|tool_call_end|>"
            for n, (name, args) in enumerate(calls)
        )
    )


def element(tag, body, **attributes):
    escaped = {key: text.replace("&", "&amp;").replace('"', "&quot;") for key, text in attributes.items()}
    written = "".join(f' {key}="{text}"' for key, text in escaped.items())
    return f"<|open|>{tag}{written}<|sep|>{body}<|close|>{tag}<|sep|>"


def k3(calls):
    def argument(key, value):
        kinds = {str: "string", bool: "boolean", list: "array", dict: "object", type(None): "null"}
        return element("argument", raw(value), key=key, type=kinds.get(type(value), "number"))

    bodies = [(name, "".join(argument(*item) for item in args.items())) for name, args in calls]
    return element("tools", "".join(element("call", body, tool=name, index="1") for name, body in bodies))


def harmony(calls):
    return "".join(
        f"<|start|>assistant<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>"
        f"{dumps(args)}<|call|>"
        for name, args in calls
    )


def hermes(calls):
    return "\n".join(f"<tool_call>\n{dumps({'name': n, 'arguments': a})}\n</tool_call>" for n, a in calls)


def tagged(call, parameter, joint="", block="{}"):
    def write(calls):
        def body(args):
            return "".join(
                parameter.format(key, raw(value), dumps(isinstance(value, str)))
                for key, value in args.items()
            )

        return block.format(joint.join(call.format(name, body(args)) for name, args in calls))

    return write


def dsml(block, space=""):
    tag = f"｜DSML｜{space}"
    return tagged(
        f'<{tag}invoke name="{{}}">\n{{}}</{tag}invoke>\n',
        f'<{tag}parameter name="{{0}}" string="{{2}}">{{1}}</{tag}parameter>\n',
        block=f"<{tag}{block}>\n{{}}</{tag}{block}>",
    )


def deepseek(call, joint):
    def write(calls):
        written = (f"<｜tool▁call▁begin｜>{call.format(n, dumps(a))}<｜tool▁call▁end｜>" for n, a in calls)
        return f"<｜tool▁calls▁begin｜>{joint.join(written)}<｜tool▁calls▁end｜>"

    return write


def llama_json(calls):
    return "<|python_tag|>" + "; ".join(dumps({"name": name, "parameters": args}) for name, args in calls)


def python(calls):
    return f"[{', '.join(python_calls(calls))}]"


def wrapped_python(calls):
    return f"<|python_start|>{python(calls)}<|python_end|>"


def mistral_compact(calls):
    return "".join(f"[TOOL_CALLS]{name}[ARGS]{dumps(args)}" for name, args in calls)


def mistral_array(calls):
    return "[TOOL_CALLS] " + dumps([{"name": name, "arguments": args} for name, args in calls])


def gemma(calls):
    return "".join(f"<|tool_call>call:{name}{braced(args, GEMMA_QUOTE)}<tool_call|>" for name, args in calls)


qwen_xml = tagged(
    "<tool_call>\n<function={}>\n{}</function>\n</tool_call>", "<parameter={}>\n{}\n</parameter>\n", "\n"
)
glm = tagged("<tool_call>{}\n{}</tool_call>", "<arg_key>{}</arg_key>\n<arg_value>{}</arg_value>\n", "\n")
glm_compact = tagged("<tool_call>{}{}</tool_call>", "<arg_key>{}</arg_key><arg_value>{}</arg_value>")
minimax = tagged(
    '<invoke name="{}">\n{}</invoke>\n',
    '<parameter name="{}">{}</parameter>\n',
    block="<minimax:tool_call>\n{}</minimax:tool_call>",
)
fenced = deepseek("function<｜tool▁sep｜>{}\n```json\n{}\n```", "\n")

OPENED, PREFILLED = "<think>\n{}</think>\n\n{}{}", "{}</think>{}{}"
QWEN_END, DEEPSEEK_END = "<|im_end|>", "<｜end▁of▁sentence｜>"

# With thinking on: the profile, a format for (reasoning, answer, calls), the calls' writer, the stop token.
SPELLED_OUT = [
    ("kimi-k2", PLAIN, kimi, "<|im_end|>"),
    ("kimi-k2.5", PREFILLED, kimi, "<|im_end|>"),
    ("kimi-k2-thinking", "<think>" + PREFILLED, kimi, "[EOS]"),
    (
        "kimi-k3",
        "{}<|close|>think<|sep|>" + element("response", "{}") + "{}<|close|>message<|sep|>",
        k3,
        "<|end_of_msg|>",
    ),
    (
        "gpt-oss",
        "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>commentary<|message|>{}<|end|>{}",
        harmony,
        "<|endoftext|>",
    ),
    ("qwen3", OPENED, hermes, QWEN_END),
    ("qwen3-thinking", PREFILLED, hermes, QWEN_END),
    ("qwen3-instruct", PLAIN, hermes, QWEN_END),
    ("qwen3-coder", PLAIN, qwen_xml, QWEN_END),
    ("qwen3.5", PREFILLED, qwen_xml, QWEN_END),
    ("qwen3.5-small", PREFILLED, qwen_xml, QWEN_END),
    ("deepseek-v3", PLAIN, fenced, DEEPSEEK_END),
    ("deepseek-r1", PREFILLED, fenced, DEEPSEEK_END),
    ("deepseek-r1", OPENED, fenced, DEEPSEEK_END),
    ("deepseek-v3.1", PREFILLED, deepseek("{}<｜tool▁sep｜>{}", ""), DEEPSEEK_END),
    ("deepseek-v3.2", PREFILLED, dsml("function_calls"), DEEPSEEK_END),
    ("deepseek-v4", PREFILLED, dsml("tool_calls"), DEEPSEEK_END),
    ("deepseek-v4.1", PREFILLED, dsml("calls", " "), DEEPSEEK_END),
    ("glm-4.5", "\n" + OPENED, glm, "<|observation|>"),
    ("glm-4.7", PREFILLED, glm_compact, "<|user|>"),
    ("glm-5", PREFILLED, glm_compact, "<|observation|>"),
    ("glm-5.3", PREFILLED, glm_compact, "<|endoftext|>"),
    ("minimax-m2", PREFILLED, minimax, "[e~["),
    ("llama3", PLAIN, llama_json, "<|eom_id|>"),
    ("llama3", PLAIN, python, "<|eot_id|>"),
    ("llama4", PLAIN, python, "<|eot|>"),
    ("llama4", PLAIN, wrapped_python, "<|eom|>"),
    ("mistral", "[THINK]{}[/THINK]{}{}", mistral_compact, "</s>"),
    ("mistral", PLAIN, mistral_array, "</s>"),
    ("gemma4", "<|channel>thought\n{}<channel|>{}{}", gemma, "<|tool_response>"),
    ("gemma4-prefilled", "<|channel>thought\n{}<channel|>{}{}", gemma, "<turn|>"),
]
_OTHERS = FAMILIES.keys() - {"generic", *(each[0] for each in SPELLED_OUT)}
FORMATS = [*SPELLED_OUT, *((name, *format_of(FAMILIES[name])) for name in sorted(_OTHERS))]


def rounds(profile, full):
    """The others share their readers with the profiles that are spelled out, unless one is new."""
    return max(1, full // 4) if profile in _OTHERS - {"minimax-m3", "muse", "inkling"} else full


def reasons(layout):
    return not layout.endswith(PLAIN)
