"""The same float32 sums in fewer steps, for SGLang on a plain CPU. `make eval` takes half the time."""

import torch
from sglang.srt.layers.attention.torch_native_backend import TorchNativeAttnBackend
from sglang.srt.layers.logits_processor import LogitsProcessor
from sglang.srt.layers.quantization.unquant import UnquantizedLinearMethod
from torch.nn.functional import scaled_dot_product_attention


def linear(layer, x, bias=None):
    """oneDNN with weights that are packed once, where PyTorch's default packs them for each product."""
    if not hasattr(layer, "packed_weight"):
        layer.packed_weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight.data, 64)
    return torch.ops.mkldnn._linear_pointwise(x, layer.packed_weight, bias, "none", [], "")


def cached(cache, tokens):
    return cache.index_select(0, tokens).transpose(0, 1)[None]


def decode(self, query, output, keys, values, slots, requests, lengths, *_, scaling, **__):
    """The query heads that share a key head are read as one head with several positions."""
    grouped = query.reshape(len(query), 1, keys.shape[1], -1, keys.shape[2])
    for at, (request, length) in enumerate(zip(requests.tolist(), lengths.tolist(), strict=True)):
        tokens = slots[request, :length]
        k, v = cached(keys, tokens), cached(values, tokens)
        output[at] = scaled_dot_product_attention(grouped[at], k, v, scale=scaling).reshape(output[at].shape)
    return output


def extend(self, query, output, keys, values, slots, requests, lengths, prefixes, *_, scaling, **__):
    """SGLang's own attends from the cached positions too, and throws that away."""
    start = 0
    for request, length, prefix in zip(requests.tolist(), lengths.tolist(), prefixes.tolist(), strict=True):
        tokens, end = slots[request, :length], start + length - prefix
        q, k, v = query[start:end].transpose(0, 1)[None], cached(keys, tokens), cached(values, tokens)
        mask = torch.ones(end - start, length, dtype=torch.bool).tril(prefix)
        attended = scaled_dot_product_attention(q, k, v, mask, scale=scaling, enable_gqa=True)
        output[start:end] = attended[0].transpose(0, 1)
        start = end
    return output


def install():
    """For float32 models with full causal attention."""
    UnquantizedLinearMethod.apply = lambda self, layer, x, bias=None: linear(layer, x, bias)
    LogitsProcessor._compute_lm_head = lambda self, x, head, *_, **__: linear(head, x)
    TorchNativeAttnBackend._run_sdpa_forward_decode = decode
    TorchNativeAttnBackend._run_sdpa_forward_extend = extend
