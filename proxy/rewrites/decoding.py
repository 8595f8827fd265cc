"""Where generation stops, and what the engine returns of it."""

from proxy.rewrites.draft import Draft
from proxy.wire.errors import bad_field
from proxy.wire.fields import assign, optional, put


def eos_ids(draft: Draft) -> bool:
    """An engine that knows only the tokenizer's EOS lets Kimi K2.5 run past the end of its turn."""
    if not draft.target.eos_ids or optional(draft.body, "ignore_eos", bool):
        return False
    own = optional(draft.body, "stop_token_ids", list) or []
    if any(type(token) is not int for token in own):
        raise bad_field("stop_token_ids", "must be an array of integers")
    return assign(draft.body, "stop_token_ids", list(dict.fromkeys([*own, *draft.target.eos_ids])))


def special_tokens(draft: Draft) -> bool:
    """Markers must reach the fixers, with no spaces added around them."""
    family = draft.target.family
    for_reasoning = (family.reasoning or family.channels) and "reasoning" not in draft.disabled_fixers
    if not (for_reasoning or (family.calls and draft.fixers_read_calls)):
        return False
    changed = assign(draft.body, "skip_special_tokens", False)
    if path := draft.target.dialect.token_spacing_path:
        changed |= put(draft.body, path, False)
    return changed
