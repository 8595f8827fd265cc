"""The request fields that only some engines act on. Any other engine would answer as if they were absent.

A name that is not listed here is one that every engine takes, one that the proxy honours itself, one of the
HINTS, or one that no known engine reads.
"""

from typing import Any, NamedTuple


class Fields(NamedTuple):
    chat: frozenset[str]
    completion: frozenset[str]


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


def by_route(both: str, chat: str = "", completion: str = "") -> Fields:
    return Fields(names(both) | names(chat), names(both) | names(completion))


# A reply is right without these, so they are dropped where the engine has no place for them.
HINTS = names("""
    seed priority user metadata store service_tier prompt_cache_key safety_identifier cache_control
    kv_hints agent_hierarchy conversation_params session_id routed_dp_rank custom_labels stream_interval
""")

# With these, one worker hands the cache of one prompt to another, once.
TRANSFER_FIELDS = names(
    "bootstrap_host bootstrap_port bootstrap_room kv_transfer_params disaggregated_params"
)

SGLANG = by_route(
    both="""
    cache_salt extra_key lora_path session_params stop_regex custom_params custom_logit_processor watermark
    images_config mm_processor_kwargs bootstrap_host bootstrap_port bootstrap_room disagg_prefill_dp_rank
    return_hidden_states return_routed_experts routed_experts_start_len return_cached_tokens_details
    return_spec_tokens_details return_token_ids
    """,
    chat="""
    input_ids task stream_reasoning max_dynamic_patch min_dynamic_patch use_audio_in_video video_config
    doc_split_options sampling_logprobs_mode return_prompt_token_ids return_meta_info return_sampling_mask
    return_input_ids_in_sglext return_output_ids_in_sglext return_flat_raw_output_top_logprobs
    return_flat_raw_sampling_mask
    """,
    completion="best_of echo suffix",
)

VLLM = by_route(
    both="""
    cache_salt bad_words allowed_token_ids thinking_token_budget use_beam_search length_penalty echo
    add_special_tokens truncate_prompt_tokens truncation_side prompt_logprobs logprob_token_ids watermarking
    repetition_detection vllm_xargs kv_transfer_params ec_transfer_params mm_payload return_mm_kwargs
    return_token_ids return_tokens_as_token_ids return_token_offsets return_weight_versions
    routed_experts_prompt_start
    """,
    chat="""
    add_generation_prompt documents chat_template media_io_kwargs mm_processor_kwargs return_prompt_text
    """,
    completion="suffix prompt_embeds",
)

TRTLLM = by_route(
    both="""
    lora_request thinking_token_budget best_of use_beam_search length_penalty early_stopping top_p_min echo
    add_special_tokens truncate_prompt_tokens prompt_ignore_length disaggregated_params
    """,
    chat="""
    cache_salt add_generation_prompt documents chat_template media_io_kwargs mm_processor_kwargs
    prompt_token_ids prompt_token_ids_b64
    """,
    completion="suffix return_context_logits detokenize",
)

ENGINE_FIELDS = frozenset[str]().union(*SGLANG, *VLLM, *TRTLLM)

# The values that ask for nothing, where those are not false, zero or empty.
_NEUTRAL: dict[str, Any] = {
    **dict.fromkeys(("best_of", "length_penalty"), 1),
    **dict.fromkeys(("stream_reasoning", "add_generation_prompt", "detokenize"), True),
    "thinking_token_budget": -1,
    "prompt_logprobs": None,  # 0 asks for those of the prompt's own tokens
    "mm_payload": "tensors",
}


def is_neutral(name: str, value: Any, chat: bool) -> bool:
    if value is None:
        return True
    if name == "add_special_tokens":
        return value is not chat
    return bool(value == _NEUTRAL[name]) if name in _NEUTRAL else not value
