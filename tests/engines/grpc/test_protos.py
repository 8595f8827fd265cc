"""Our protos against the published ones, and the stubs against our protos."""

import runpy
from importlib import import_module
from pathlib import Path

import pytest

from proxy.engines.grpc import stubs

PROTOS = Path(__file__).parents[3] / "protos"
PUBLISHED = {
    "common": "smg_grpc_proto.generated.common_pb2",
    "health": "grpc_health.v1.health_pb2",
    "sglang": "smg_grpc_proto.generated.sglang_scheduler_pb2",
    "trtllm": "smg_grpc_proto.generated.trtllm_service_pb2",
    "vllm": "smg_grpc_proto.generated.vllm_engine_pb2",
}


def facts(file):
    """All that decides a message's bytes or a method's path."""
    messages = list(file.message_types_by_name.values())
    for message in messages:
        messages += message.nested_types
        for field in message.fields:
            kind, one_of = field.message_type or field.enum_type, field.containing_oneof
            shape = (field.type, field.is_repeated, field.has_presence, one_of and one_of.name)
            yield field.full_name, field.number, kind and kind.full_name, *shape
        for enum in message.enum_types:
            yield from ((enum.full_name, value.name, value.number) for value in enum.values)
    for service in file.services_by_name.values():
        for method in service.methods:
            types = (method.input_type.full_name, method.output_type.full_name)
            yield method.full_name, *types, method.client_streaming, method.server_streaming


@pytest.mark.parametrize("name", sorted(path.stem for path in PROTOS.glob("*.proto")))
def test_every_field_is_as_published(name):
    ours = set(facts(import_module(f"{stubs.__name__}.{name}_pb2").DESCRIPTOR))
    assert ours
    assert ours - set(facts(import_module(PUBLISHED[name]).DESCRIPTOR)) == set()


def test_the_stubs_are_fresh(tmp_path):
    """The .py files hold nothing of protoc's but the descriptors. The .pyi files vary with its release."""
    runpy.run_path(str(PROTOS / "generate.py"))["generate"](tmp_path)
    fresh, committed = (
        {path.name: path.suffix == ".py" and path.read_text() for path in folder.glob("*.py*")}
        for folder in (tmp_path, Path(stubs.__file__).parent)
    )
    assert committed == fresh, "run `make protos`"
