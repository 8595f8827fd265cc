"""What the model writes in the named rows."""

import json

THOUGHT = (
    "The test fails because the loader drops empty rows, so I should rewrite that function and keep them."
)
PROSE = (
    "The cache is warm after the first request, so a retry costs much less than the first attempt. "
    "If the engine restarts, the next request pays for the whole prompt again.\n\n"
) * 4
MARKDOWN = (
    "## The fix\n\nThe loop in `load_rows` stops when `i < len(rows)` fails, so a `Vec<String>` with one "
    "item is skipped. Two things change:\n\n- **Bounds:** use `<=` in `parse()`, as [the guide](docs/io.md) "
    "says.\n- **Markup:** wrap each row in `<li>`, not `<div>`.\n\n```python\nfor i in range(n):\n"
    '    if rows[i] < limit:\n        keep.append({"id": i})\n```\n\nRun `pytest -q` again; it should take '
    "<2 s. If it still fails, send me the output of `git diff` and I will look at the rest of the module."
)
SOURCE = '''def load_rows(path: str, limit: int = 100) -> list[dict]:
    """Read the file, and keep empty rows."""
    rows = []
    with open(path, encoding="utf-8") as file:
        for number, line in enumerate(file):
            if number < limit:
                name, _, value = line.rstrip("\\n").partition("=")
                rows.append({"name": name, "value": value or None})
            else:
                log.warning("stopped at %d rows", limit)
                break
    if not rows:
        raise ValueError(f"{path} is empty")
    return rows'''
ANSWER = json.dumps(
    {
        "people": [
            {
                "name": name,
                "age": 31 + i,
                "active": i % 2 == 0,
                "tags": ["staff", "remote"],
                "note": "Joined the platform team last spring.",
            }
            for i, name in enumerate(["Ada Park", "Li Wei", "Sam Ortiz"])
        ]
    }
)
ARGUMENTS = json.dumps({"text": SOURCE})

KIMI = (
    f"{THOUGHT}</think><|tool_calls_section_begin|><|tool_call_begin|>functions.write:0"
    f"<|tool_call_argument_begin|>{ARGUMENTS}<|tool_call_end|><|tool_calls_section_end|>"
)
QWEN = f"<tool_call>\n<function=write>\n<parameter=text>\n{SOURCE}\n</parameter>\n</function>\n</tool_call>"
GLM = f"{THOUGHT}</think><tool_call>write<arg_key>text</arg_key><arg_value>{SOURCE}</arg_value></tool_call>"
HARMONY = (
    f"<|channel|>analysis<|message|>{THOUGHT}<|end|><|start|>assistant<|channel|>commentary"
    f" to=functions.write <|constrain|>json<|message|>{ARGUMENTS}<|call|>"
)
