"""Each client's settings for one served model, as lines to paste into a POSIX shell.

The model's name comes from a server, so it is quoted for the shell or written as JSON wherever it stands.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from shlex import quote

from proxy.config import KEY_VARIABLE

_MOST_OUTPUT_TOKENS = 32_000
# Codex takes no metadata without a prompt, and its own prompts tell the model that it is GPT.
_CODEX_PROMPT = """\
You are a coding agent in a terminal. You and the user share a workspace, and you carry each task through.
- Read the relevant code before you change it, keep to its conventions, and obey every AGENTS.md that applies.
- Run commands with exec_command. Make calls that do not depend on each other in the same turn.
- Edit files with apply_patch. A patch starts with the line `*** Begin Patch` and ends with `*** End Patch`. \
Between them, `*** Add File: PATH` is followed by lines that each start with `+`; `*** Delete File: PATH` \
stands alone; and `*** Update File: PATH` is followed by hunks, each a line `@@` and then lines that start \
with a space (kept), `-` (removed) or `+` (added).
- Leave alone changes that you did not make, and ask before any command that destroys work.
- Check your change with the project's tests, if it has any. End with what you did and what is left."""


@dataclass(frozen=True)
class Served:
    url: str  # without /v1
    model: str
    context_tokens: int | None
    needs_key: bool

    @property
    def key(self) -> str:
        """As a shell word. The key itself is never printed. `serve` reads a list from the same variable."""
        return f'"${{{KEY_VARIABLE}%%,*}}"' if self.needs_key else "unused"

    @property
    def output_tokens(self) -> int | None:
        """Agents keep this much of the context free, and their defaults would fill a small one."""
        return self.context_tokens and min(_MOST_OUTPUT_TOKENS, self.context_tokens // 4)


def _claude_code(served: Served) -> list[str]:
    tiers = [f"ANTHROPIC_DEFAULT_{tier}_MODEL" for tier in ("FABLE", "OPUS", "SONNET", "HAIKU")]
    return [
        f"export ANTHROPIC_AUTH_TOKEN={served.key}",
        *_exports(
            ANTHROPIC_BASE_URL=served.url,
            **dict.fromkeys(["ANTHROPIC_MODEL", *tiers], served.model),
            CLAUDE_CODE_MAX_CONTEXT_TOKENS=served.context_tokens,
            CLAUDE_CODE_MAX_OUTPUT_TOKENS=served.output_tokens,
            CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1,
            ENABLE_TOOL_SEARCH="false",  # each tool that it loads would break the prefix cache
        ),
        # The `auto` permission mode and the search both need Anthropic's own service.
        "claude --permission-mode=default --disallowedTools=WebSearch",
    ]


def _codex(served: Served) -> list[str]:
    metadata: dict[str, object] = {
        "slug": served.model,
        "display_name": served.model,
        "context_window": served.context_tokens,
        "apply_patch_tool_type": "freeform",
        "shell_type": "unified_exec",
        "truncation_policy": {"mode": "tokens", "limit": min(10_000, served.output_tokens or 10_000)},
        "supported_reasoning_levels": [],
        "experimental_supported_tools": [],
        "support_verbosity": False,
        "supported_in_api": True,
        "visibility": "list",
        "priority": 0,
        "base_instructions": _CODEX_PROMPT,
    }
    profile = [
        f"model = {_string(served.model)}",
        'model_provider = "tokenmend"',
        'model_catalog_json = "tokenmend.models.json"',
        'web_search = "disabled"',
        "analytics.enabled = false",
        "[model_providers.tokenmend]",
        'name = "tokenmend"',
        f"base_url = {_string(f'{served.url}/v1')}",
        'wire_api = "responses"',
        *([f'env_key = "{KEY_VARIABLE}"'] if served.needs_key else []),
    ]
    folder = "${CODEX_HOME:-$HOME/.codex}"
    return [
        f'mkdir -p "{folder}"',
        f"cat > \"{folder}/tokenmend.models.json\" <<'END'",
        json.dumps({"models": [metadata]}, indent=2),
        "END",
        f"cat > \"{folder}/tokenmend.config.toml\" <<'END'",
        *profile,
        "END",
        f"{f'{KEY_VARIABLE}={served.key} ' if served.needs_key else ''}codex --profile tokenmend",
    ]


def _opencode(served: Served) -> list[str]:
    limit = {"context": served.context_tokens, "output": served.output_tokens}
    key = f"{{env:{KEY_VARIABLE}}}" if served.needs_key else "unused"
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{served.url}/v1", "apiKey": key},
        "models": {served.model: {"limit": limit} if served.context_tokens else {}},
    }
    settings = json.dumps(
        {"model": f"tokenmend/{served.model}", "provider": {"tokenmend": provider}}, indent=2
    )
    return [
        *_exports(OPENCODE_CONFIG_CONTENT=settings, OPENCODE_DISABLE_MODELS_FETCH=1),
        f"{f'{KEY_VARIABLE}={served.key} ' if served.needs_key else ''}opencode",
    ]


def _library(vendor: str, usage: str, prefix: str, served: Served, **variables: object) -> list[str]:
    """`usage` is code with {} for the model's name, to which the library wants `prefix` added."""
    base_url = served.url if vendor == "ANTHROPIC" else f"{served.url}/v1"
    return [
        *_exports(**{f"{vendor}_BASE_URL": base_url}, **variables),
        f"export {vendor}_API_KEY={served.key}",
        f"# In your code: {usage.format(_string(prefix + served.model))}",
    ]


def _exports(**variables: object) -> list[str]:
    return [f"export {name}={quote(str(value))}" for name, value in variables.items() if value is not None]


def _string(text: str) -> str:
    """For TOML, Python and JavaScript alike."""
    return json.dumps(text, ensure_ascii=False)


AGENTS: dict[str, Callable[[Served], list[str]]] = {
    "claude-code": _claude_code,
    "codex": _codex,
    "opencode": _opencode,
}
CLIENTS = AGENTS | {
    "openai": partial(_library, "OPENAI", "OpenAI().responses.create(model={}, ...)", ""),
    "anthropic": partial(_library, "ANTHROPIC", "Anthropic().messages.create(model={}, ...)", ""),
    "ai-sdk": partial(_library, "OPENAI", "generateText({{ model: openai({}), ... }})", ""),
    # Its traces would go to OpenAI, with the key and the conversation.
    "openai-agents": partial(
        _library, "OPENAI", "Agent(model={}, ...)", "openai/", OPENAI_AGENTS_DISABLE_TRACING=1
    ),
    "pydantic-ai": partial(_library, "OPENAI", "Agent({})", "openai-responses:"),
    "langchain": partial(_library, "OPENAI", "ChatOpenAI(model={})", ""),
    "litellm": partial(
        _library, "OPENAI", "completion({}, ...)", "openai/", LITELLM_LOCAL_MODEL_COST_MAP=True
    ),
}
