import pytest

from proxy.catalog.profiles import BUILT_IN, identify, load_profiles

SECTION = "<|tool_calls_section_begin|>"
GENERATE = "{% if add_generation_prompt %}"
QWEN_XML = "<tool_call>\\n<function="


@pytest.mark.parametrize(
    ("profile", "names"),
    {
        "kimi-k2": "moonshotai/Kimi-K2-Instruct-0905 kimi-k2-0711-preview",
        "kimi-k2-thinking": "moonshotai/Kimi-K2-Thinking",
        "kimi-k2.5": "nvidia/Kimi-K2.5-NVFP4 /models/kimi_k2_6",
        "kimi-k3": "moonshotai/Kimi-K3 Kimi-K3.1",
        "gpt-oss": "openai/gpt-oss-120b GPT_OSS_20b",
        "qwen3": "Qwen/Qwen3-8B Qwen3-0.6B qwen3_30b_a3b Hermes-3-Llama-3.1-8B",
        "qwen3-thinking": "Qwen3-235B-A22B-Thinking-2507 Qwen3-VL-8B-Thinking Qwen/QwQ-32B",
        "qwen3-instruct": "Qwen3-4B-Instruct-2507 Qwen2.5-Coder-7B-Instruct",
        "qwen3-coder": "Qwen3-Coder-480B-A35B-Instruct Qwen3-Coder-Next Qwen4-Coder Qwen4-9B-Instruct",
        "qwen3.5": "Qwen3.5-27B Qwen3.5-122B-A10B qwen3_5-4b Qwen3.6-35B-A3B",
        "qwen3.5-small": "Qwen3.5-0.8B Qwen3.5-2B",
        "deepseek-v3": "deepseek-ai/DeepSeek-V3 DeepSeek-V3-0324",
        "deepseek-r1": "DeepSeek-R1 DeepSeek-R1-0528-Qwen3-8B DeepSeek-R1-Distill-Llama-70B",
        "deepseek-v3.1": "DeepSeek-V3.1-Terminus deepseek-v3-1 DeepSeek-V3.2-Exp",
        "deepseek-v3.2": "DeepSeek-V3.2 deepseek_v32",
        "deepseek-v4": "DeepSeek-V4-Pro DeepSeek-V4-Flash-0731",
        "deepseek-v4.1": "DeepSeek-V4.1-Flash",
        "glm-4.5": "zai-org/GLM-4.5-Air GLM-4.6V",
        "glm-4.7": "GLM-4.7-Flash",
        "glm-5": "GLM-5-FP8 GLM-5.1",
        "glm-5.3": "GLM-5.3-Flash",
        "minimax-m2": "MiniMaxAI/MiniMax-M2 MiniMax-M2.5",
        "llama3": "Meta-Llama-3.1-8B-Instruct Llama-3.2-1B /home/hermes/Llama-3.3-70B/",
        "llama4": "Llama-4-Scout-17B-16E-Instruct",
        "mistral": "Mistral-Small-3.2 Mixtral-8x7B Ministral-8B Magistral-Small /Devstral-2/snapshots/1a2b",
        "gemma4": "google/gemma-4-31B-it",
        "minimax-m3": "MiniMaxAI/MiniMax-M3",
        "nemotron-3": "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16",
        "nemotron-v2": "NVIDIA-Nemotron-Nano-9B-v2",
        "qwen4": "Qwen4-9B",
        "hunyuan-v3": "tencent/Hy3",
        "hunyuan-v3-preview": "tencent/Hy3-preview",
        "granite-4": "granite-4.0-350m",
        "inkling": "Inkling-2-Small Inkling-3",
        "ling-3": "Ling-3.0-flash",
        "cohere": "c4ai-command-r7b-12-2024 c4ai-command-a-03-2025",
        "command-r": "c4ai-command-r-plus",
        "olmo3-think": "Olmo-3-32B-Think",
        "phi4-mini": "Phi-4-mini-instruct llama-3-firefunction-v2",
    }.items(),
)
def test_by_name(profile, names):
    assert {
        name: load_profiles(()).detect([name], None, None)[0].name for name in names.split()
    } == dict.fromkeys(names.split(), profile)


@pytest.mark.parametrize(
    ("name", "model_type", "template", "profile"),
    [
        ("Kimi-K2-Thinking", "kimi_k2", None, "kimi-k2-thinking"),
        ("kimi-k2", "kimi_k25", None, "kimi-k2.5"),
        ("prod", "kimi_k2", SECTION, "kimi-k2"),
        ("prod", "deepseek_v3", SECTION + "<think>", "kimi-k2-thinking"),
        ("prod", None, SECTION + "{% if thinking is false %}<think>", "kimi-k2.5"),
        ("prod", "kimi_k31", None, "kimi-k3"),
        ("prod", "gpt_oss", None, "gpt-oss"),
        ("prod", "qwen3_vl_moe", None, "qwen3"),
        ("prod", "qwen3_5_moe_text", None, "qwen3.5"),
        ("qwen3", "qwen3_moe", QWEN_XML, "qwen3-coder"),
        ("qwen3", "qwen3_moe", f"<tool_call>{GENERATE}{{{{ 'assistant\\n<think>\\n' }}}}", "qwen3-thinking"),
        ("prod", "qwen3", f"<tool_call>{GENERATE} enable_thinking '<think>\\n\\n</think>'", "qwen3"),
        ("prod", None, f"{QWEN_XML}{GENERATE} enable_thinking is false '<think>\\n'", "qwen3.5"),
        ("Qwen3.5", "qwen3_5", f"{QWEN_XML}{GENERATE} enable_thinking is true '<think>\\n'", "qwen3.5-small"),
        ("DeepSeek-V3.2-Exp", "deepseek_v32", None, "deepseek-v3.1"),
        ("prod", "deepseek_v3", "<｜tool▁sep｜>", "deepseek-v3.1"),
        ("prod", "deepseek_v3", "<｜tool▁sep｜> ```json", "deepseek-v3"),
        ("prod", "deepseek_v3", "<｜tool▁sep｜> ```json </think>", "deepseek-r1"),
        ("prod", "deepseek_v41", None, "deepseek-v4.1"),
        ("prod", "glm4_moe", f"<arg_key>{GENERATE}'\\n<think></think>' if not enable_thinking", "glm-4.5"),
        (
            "prod",
            "glm4_moe",
            f"<arg_key>{GENERATE}'</think>' if not enable_thinking else '<think>'",
            "glm-4.7",
        ),
        ("prod", "glm_moe_dsa", f"<arg_key>{GENERATE}<think>", "glm-5.3"),
        ("prod", "minimax_m2", None, "minimax-m2"),
        ("prod", "llama", "<|start_header_id|>ipython", "llama3"),
        ("prod", "llama4", None, "llama4"),
        ("prod", "mistral3", None, "mistral"),
        ("mistral-tuned", "mistral", "<tool_call>", "qwen3"),
        ("gemma-4", "gemma4", "<|tool_call> == 'tool_response' and enable_thinking", "gemma4-prefilled"),
    ],
)
def test_by_the_checkpoints_files(name, model_type, template, profile):
    assert load_profiles(()).detect([name], model_type, template)[0].name == profile


@pytest.mark.parametrize(
    "name",
    [
        "Kimi-VL-A3B-Thinking",
        "acme-7b",
        "Llama-2-7b",
        "gemma-3-4b",
        "GLM-4-9B",
        "qwen-4b",
        "Starling-3",
        "SmolLM-360M",
        "museum-guide",
        "Hy3D-2",
    ],
)
def test_other_models_are_unknown(name):
    assert load_profiles(()).detect([name], "llama", "<think>") is None


def test_no_two_profiles_own_a_model_type():
    owned = [kind for each in BUILT_IN.values() if each.signs for kind in each.signs.model_types]
    assert len(owned) == len(set(owned))


@pytest.mark.parametrize("template", [None, SECTION, QWEN_XML, "<arg_key>", "<tool_call>", "｜DSML｜"])
def test_the_order_of_the_profiles_plays_no_part(template):
    backwards = dict(reversed(BUILT_IN.items()))
    for names in (["prod"], ["qwen3", "Qwen3-Coder"], ["GLM-5.3"]):
        for kind in (None, "deepseek_v3", "qwen3"):
            assert identify(names, kind, template, backwards) == identify(names, kind, template)
