"""vLLM's service."""

import hashlib
import math
import struct

from proxy.catalog import dialects
from proxy.engines.grpc.services.base import Job, Service
from proxy.engines.grpc.stubs import vllm_pb2 as pb
from proxy.prompts.base import ImageTensors, Tensor

_PATCH_COUNTS = "patches_per_image"


class Vllm(Service):
    stubs = pb
    http_dialect = dialects.VLLM
    adapter_names = "any_other"

    def generate_request(self, job: Job) -> pb.GenerateRequest:
        sampling, tensors = job.sampling, job.prompt.image_tensors
        params = pb.SamplingParams(
            **sampling.shared,
            top_k=sampling.top_k,
            n=sampling.n,
            max_tokens=sampling.max_tokens and min(sampling.max_tokens, job.room),
            min_tokens=sampling.min_tokens,
            stop_token_ids=job.stop_ids,
            ignore_eos=sampling.ignore_eos,
            logprobs=sampling.top_logprobs,
            seed=None if sampling.seed is None else sampling.seed % 2**31,
            logit_bias=sampling.logit_bias,
        )
        if job.guide:
            setattr(params, job.guide.kind, job.guide.text)
        return pb.GenerateRequest(
            request_id=job.id,
            tokenized=pb.TokenizedInput(input_ids=job.prompt.ids),
            sampling_params=params,
            stream=job.stream,
            mm_inputs=_images(tensors, job) if tensors else None,
        )

    def abort_request(self, job_id: str) -> pb.AbortRequest:
        return pb.AbortRequest(request_ids=[job_id])


def _images(tensors: ImageTensors, job: Job) -> pb.MultimodalInputs:
    """vLLM cuts the tensors into one item for each image, which it caches by the hash."""
    extras = {**tensors.extras, _PATCH_COUNTS: _patch_counts(tensors.extras["grid_thws"])}
    return pb.MultimodalInputs(
        pixel_values=_tensor(tensors.pixel_values),
        model_specific_tensors={name: _tensor(tensor) for name, tensor in extras.items()},
        im_token_id=tensors.placeholder_id,
        mm_placeholders=[pb.PlaceholderRange(offset=at, length=length) for at, length in tensors.ranges],
        mm_hashes=[hashlib.sha256(image).hexdigest() for image in job.images],
        batched_keys=list(extras),
        flat_keys={"pixel_values": _PATCH_COUNTS},
    )


def _patch_counts(grids: Tensor) -> Tensor:
    counts = [math.prod(grid) for grid in struct.iter_unpack("<3q", grids.data)]
    return Tensor(struct.pack(f"<{len(counts)}q", *counts), (len(counts),), "int64")


def _tensor(tensor: Tensor) -> pb.TensorData:
    return pb.TensorData(inline=tensor.data, shape=tensor.shape, dtype=tensor.dtype)
