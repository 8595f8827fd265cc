"""SGLang 0.5's scheduler service."""

from typing import ClassVar

from proxy.catalog import dialects
from proxy.engines.grpc.sampling import PAIRING_FIELDS
from proxy.engines.grpc.services.base import Job, Service
from proxy.engines.grpc.stubs import sglang_pb2 as pb
from proxy.prompts.base import ImageTensors, Tensor


class Sglang(Service):
    stubs = pb
    http_dialect = dialects.SGLANG
    carries: ClassVar = {key: ("disaggregated_params", key) for key in PAIRING_FIELDS}
    adapter_names = "after_colon"
    health_check_generates = True

    def generate_request(self, job: Job) -> pb.GenerateRequest:
        sampling, tensors = job.sampling, job.prompt.image_tensors
        params = pb.SamplingParams(
            **sampling.shared,
            top_k=sampling.top_k or -1,
            n=sampling.n,
            max_new_tokens=sampling.max_tokens and min(sampling.max_tokens, job.room),
            min_new_tokens=sampling.min_tokens,
            stop_token_ids=job.stop_ids,
            ignore_eos=sampling.ignore_eos,
            logit_bias={str(token): bias for token, bias in sampling.logit_bias.items()},
        )
        if job.guide:
            setattr(params, "ebnf_grammar" if job.guide.kind == "grammar" else job.guide.kind, job.guide.text)
        return pb.GenerateRequest(
            request_id=job.id,
            tokenized=pb.TokenizedInput(input_ids=job.prompt.ids),
            mm_inputs=_images(tensors) if tensors else None,
            sampling_params=params,
            return_logprob=sampling.top_logprobs is not None,
            logprob_start_len=-1,
            top_logprobs_num=sampling.top_logprobs,
            stream=job.stream,
            require_reasoning=job.reasons_first,
        )


def _images(tensors: ImageTensors) -> pb.MultimodalInputs:
    return pb.MultimodalInputs(
        pixel_values=_tensor(tensors.pixel_values),
        model_specific_tensors={name: _tensor(tensor) for name, tensor in tensors.extras.items()},
        im_token_id=tensors.placeholder_id,
        mm_placeholders=[pb.PlaceholderRange(offset=at, length=length) for at, length in tensors.ranges],
    )


def _tensor(tensor: Tensor) -> pb.TensorData:
    return pb.TensorData(data=tensor.data, shape=tensor.shape, dtype=tensor.dtype)
