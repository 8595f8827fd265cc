"""The fields of the engines' Chat and Completions requests.

`make test-engines` compares vLLM 0.35.0's with the engine.
SGLang 1.0.1's and TensorRT-LLM's are from their source.
"""

from proxy.catalog.request_fields import by_route, names

REQUEST_MODELS = {
    "sglang": by_route(
        both="""
        bootstrap_host bootstrap_port bootstrap_room routed_dp_rank disagg_prefill_dp_rank model
        frequency_penalty logit_bias logprobs max_tokens n presence_penalty response_format seed stop stream
        stream_options temperature top_p user return_hidden_states return_routed_experts
        routed_experts_start_len return_cached_tokens_details return_spec_tokens_details return_token_ids
        top_k min_p min_tokens regex ebnf repetition_penalty stop_token_ids stop_regex no_stop_trim
        ignore_eos skip_special_tokens lora_path session_id session_params images_config mm_processor_kwargs
        custom_logit_processor custom_params watermark rid extra_key cache_salt priority
        """,
        chat="""
        messages top_logprobs max_completion_tokens tools tool_choice parallel_tool_calls
        return_prompt_token_ids return_meta_info return_input_ids_in_sglext return_output_ids_in_sglext
        return_sampling_mask sampling_logprobs_mode return_flat_raw_output_top_logprobs
        return_flat_raw_top_logprobs_b64 return_flat_raw_sampling_mask return_flat_raw_sampling_mask_b64
        reasoning_effort thinking task continue_final_message separate_reasoning stream_reasoning
        chat_template_kwargs max_dynamic_patch min_dynamic_patch use_audio_in_video video_config
        doc_split_options input_ids
        """,
        completion="""
        prompt best_of echo suffix json_schema custom_labels
        """,
    ),
    "vllm": by_route(
        both="""
        model frequency_penalty logit_bias logprobs max_tokens n presence_penalty response_format seed stop
        stream stream_options temperature top_p thinking_token_budget user use_beam_search top_k min_p
        repetition_penalty watermarking length_penalty stop_token_ids include_stop_str_in_output ignore_eos
        min_tokens skip_special_tokens spaces_between_special_tokens truncate_prompt_tokens truncation_side
        prompt_logprobs logprob_token_ids allowed_token_ids bad_words echo add_special_tokens
        structured_outputs priority request_id session_id return_tokens_as_token_ids return_token_ids
        return_weight_versions routed_experts_prompt_start return_token_offsets mm_payload return_mm_kwargs
        cache_salt kv_transfer_params ec_transfer_params vllm_xargs repetition_detection stream_interval
        """,
        chat="""
        messages top_logprobs max_completion_tokens tools tool_choice reasoning_effort include_reasoning
        parallel_tool_calls add_generation_prompt continue_final_message documents chat_template
        chat_template_kwargs media_io_kwargs mm_processor_kwargs return_prompt_text
        """,
        completion="""
        prompt suffix prompt_embeds
        """,
    ),
    "trtllm": by_route(
        both="""
        model frequency_penalty logit_bias logprobs max_tokens n presence_penalty seed stop stream
        stream_options temperature top_p user best_of use_beam_search top_k top_p_min min_p
        repetition_penalty length_penalty early_stopping stop_token_ids include_stop_str_in_output
        ignore_eos min_tokens skip_special_tokens spaces_between_special_tokens truncate_prompt_tokens
        lora_request prompt_ignore_length thinking_token_budget echo add_special_tokens response_format
        disaggregated_params priority conversation_params
        """,
        chat="""
        messages prompt_token_ids prompt_token_ids_b64 top_logprobs max_completion_tokens tools tool_choice
        reasoning_effort thinking add_generation_prompt documents chat_template chat_template_kwargs
        media_io_kwargs cache_salt agent_hierarchy mm_processor_kwargs
        """,
        completion="""
        prompt suffix return_context_logits detokenize
        """,
    ),
}

# These need not reach the engine. The proxy honours the first row as it reads the reply. The second names the
# request, or only shapes another field. The proxy itself turns the third off wherever it reads markers.
WITHOUT_EFFECT = names("""
    separate_reasoning include_reasoning parallel_tool_calls
    rid request_id return_flat_raw_top_logprobs_b64 return_flat_raw_sampling_mask_b64
    spaces_between_special_tokens
""")

# What routers and SDKs write when their caller has set nothing.
NEUTRAL = {
    **dict.fromkeys(("lora_path", "cache_salt", "prompt_logprobs", "chat_template", "bootstrap_room")),
    **dict.fromkeys(("echo", "use_beam_search", "return_hidden_states", "add_special_tokens"), False),
    **{"stream_reasoning": True, "add_generation_prompt": True, "best_of": 1, "length_penalty": 1.0},
    **{"bad_words": [], "custom_params": {}, "thinking_token_budget": -1, "mm_payload": "tensors"},
}

_TOOLS = {"tools": [{"type": "function", "function": {"name": "a"}}]}
_STARTED = {"messages": [{"role": "user", "content": "Go."}, {"role": "assistant", "content": "So"}]}
_BESIDE = {
    "tool_choice": _TOOLS,
    "stream_options": {"stream": True},
    "top_logprobs": {"logprobs": True},
    "continue_final_message": _STARTED,
}
_VALUES = {
    **_TOOLS,
    **_STARTED,
    **dict.fromkeys(("stream", "echo", "ignore_eos", "no_stop_trim", "include_stop_str_in_output"), True),
    **dict.fromkeys(("logprobs", "continue_final_message"), True),
    **dict.fromkeys(("separate_reasoning", "include_reasoning", "parallel_tool_calls", "thinking"), False),
    **dict.fromkeys(
        ("skip_special_tokens", "add_generation_prompt", "stream_reasoning", "detokenize"), False
    ),
    **dict.fromkeys(("model", "prompt", "stop", "regex", "rid", "request_id", "bootstrap_host"), "b"),
    **dict.fromkeys(("top_p", "min_p", "top_p_min"), 0.5),
    "tool_choice": "none",
    "stream_options": {"include_usage": True},
    "response_format": {"type": "json_object"},
    "structured_outputs": {"regex": "b"},
    "json_schema": '{"type": "null"}',
    "ebnf": 'root ::= "b"',
    "reasoning_effort": "high",
    "chat_template_kwargs": {"thinking": False},
    "logit_bias": {"7": 1},
    "stop_token_ids": [7],
    "bad_words": ["b"],
}


def asking_fields(route):
    """Each field of any engine on this route, what it needs beside it, and a value that is not neutral."""
    values = _VALUES | {"add_special_tokens": route == "chat"} | ({} if route == "chat" else {"logprobs": 2})
    for name in sorted({name for model in REQUEST_MODELS.values() for name in getattr(model, route)}):
        yield name, _BESIDE.get(name, {}), values.get(name, 2)
