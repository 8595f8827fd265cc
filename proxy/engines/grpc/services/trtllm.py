"""TensorRT-LLM's service."""

from operator import attrgetter
from typing import Any, ClassVar

from proxy.catalog import dialects
from proxy.engines.grpc.services.base import Job, Logprob, ModelInfo, Service
from proxy.engines.grpc.stubs import trtllm_pb2 as pb

_GUIDE_TYPES = {
    "regex": "GUIDE_TYPE_REGEX",
    "json_schema": "GUIDE_TYPE_JSON_SCHEMA",
    "grammar": "GUIDE_TYPE_EBNF_GRAMMAR",
    "structural_tag": "GUIDE_TYPE_STRUCTURAL_TAG",
}


class Trtllm(Service):
    stubs = pb
    http_dialect = dialects.TRTLLM
    image_form = "files"
    # It has `cache_salt_id` too, but its servicer never reads that.
    carries: ClassVar = {"bad_words": ("bad",), "top_p_min": ("sampling_config", "top_p_min")}
    index_of = attrgetter("sequence_index")
    output_ids = attrgetter("output_token_ids")

    def generate_request(self, job: Job) -> pb.GenerateRequest:
        sampling, guide, files = job.sampling, job.guide, job.prompt.image_files
        return pb.GenerateRequest(
            request_id=job.id,
            tokenized=pb.TokenizedInput(input_token_ids=job.prompt.ids),
            sampling_config=pb.SamplingConfig(
                **sampling.shared,
                beam_width=1,
                num_return_sequences=sampling.n,
                top_k=sampling.top_k or None,
                seed=None if sampling.seed is None else sampling.seed % 2**64,
                min_tokens=sampling.min_tokens or None,
            ),
            output_config=pb.OutputConfig(
                logprobs=None if sampling.top_logprobs is None else max(sampling.top_logprobs, 1),
                exclude_input_from_output=True,
            ),
            max_tokens=min(sampling.max_tokens or job.room, job.room),
            streaming=job.stream,
            guided_decoding=(
                pb.GuidedDecodingParams(guide_type=_GUIDE_TYPES[guide.kind], guide=guide.text)
                if guide
                else None
            ),
            embedding_bias=_bias_of_every_token(job) if sampling.logit_bias else None,
            multimodal_input=pb.MultimodalInput(image_data=files) if files else None,
            stop_token_ids=job.stop_ids,
            ignore_eos=sampling.ignore_eos,
            include_stop_token_in_output=True,  # as the other engines do
        )

    def model_info(self, reply: bytes) -> ModelInfo:
        info = pb.GetModelInfoResponse.FromString(reply)
        return ModelInfo(
            name=info.model_id,
            locations=(info.model_id,),
            context_length=info.max_seq_len,
            vocabulary_size=info.vocab_size,
            length_is_guess=info.max_seq_len == info.max_input_len,
        )

    def is_healthy(self, reply: bytes) -> bool:
        return pb.HealthCheckResponse.FromString(reply).status == "OK"

    def logprobs(self, part: Any) -> list[Logprob]:
        return [
            Logprob(
                entry.token_id, entry.logprob, [(top.token_id, top.logprob) for top in entry.top_logprobs]
            )
            for entry in part.logprobs
        ]


def _bias_of_every_token(job: Job) -> list[float]:
    biases = [0.0] * job.vocabulary_size
    for token, bias in job.sampling.logit_bias.items():
        biases[token] = bias
    return biases
