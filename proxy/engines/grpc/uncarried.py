"""What a gRPC service has no field for, though the engine's HTTP server acts on it."""

from proxy.engines.grpc.model import Model
from proxy.wire.errors import bad_field
from proxy.wire.fields import optional
from proxy.wire.jsonio import JsonObject

_DROPPED = (
    *("best_of", "use_beam_search", "length_penalty", "bad_words", "allowed_token_ids", "prompt_logprobs"),
    *("truncate_prompt_tokens", "cache_salt", "priority", "custom_params"),
    *("custom_logit_processor", "thinking_token_budget", "stop_regex", "chat_template"),
)
# Without one of these, another model would answer, or another worker would wait for ever.
_REFUSED = ("lora_path", "lora_request", "kv_transfer_params", "disaggregated_params")
_BOOTSTRAP = ("bootstrap_host", "bootstrap_port", "bootstrap_room")
_USE_HTTP = "cannot be carried to this gRPC engine: use its HTTP server"


def refuse_uncarried(model: Model, body: JsonObject) -> None:
    """Raises ApiError for a request whose answer would be wrong without the field."""
    service = model.identity.service
    for key in _REFUSED if service.takes_bootstrap else (*_REFUSED, *_BOOTSTRAP):
        if body.get(key) not in (None, "", {}):
            raise bad_field(key, _USE_HTTP)
    if service.adapter_names == "after_colon" and ":" in _other_name(model, body):
        raise bad_field("model", f"names a LoRA adapter after its colon, which {_USE_HTTP}")


def dropped_fields(model: Model, body: JsonObject) -> list[str]:
    dropped = [key for key in _DROPPED if body.get(key)]
    return [*dropped, "model"] if _may_name_adapter(model, body) else dropped


def answering_name(model: Model, body: JsonObject) -> str:
    """The `model` of the reply. The base model must not answer under what may be an adapter's name."""
    asked = None if _may_name_adapter(model, body) else optional(body, "model", str)
    return asked or model.identity.info.name


def _may_name_adapter(model: Model, body: JsonObject) -> bool:
    return model.identity.service.adapter_names == "any_other" and bool(_other_name(model, body))


def _other_name(model: Model, body: JsonObject) -> str:
    """The request's `model`, unless it is one of the served model's names."""
    name, info = optional(body, "model", str) or "", model.identity.info
    return "" if name == info.name or name in info.locations else name
