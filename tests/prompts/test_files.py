import io
import struct
import subprocess
import sys
import tempfile
import zipfile

import pytest

from proxy.prompts import files
from proxy.prompts.files import download, has_tokenizer, unpack_archive
from tests.prompts.models import Model, byte_model, kimi_model, user, write_json


def archive(entries, method=zipfile.ZIP_DEFLATED):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", method) as packed:
        for name, content in entries.items():
            packed.writestr(name, content)
    return data.getvalue()


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def test_an_engines_archive_becomes_a_model(tmp_path):
    byte_model(tmp_path, "{{ messages[0].content }}!")
    folder = unpack_archive(archive({path.name: path.read_bytes() for path in tmp_path.iterdir()}))
    assert Model(folder).text(user("hi")) == "hi!"


def test_only_known_data_files_leave_an_archive(tmp_path, scratch):
    names = ["./config.json", "../tokenizer.json", f"{tmp_path}/tokenizer.json", "tokenization_kimi.py"]
    folder = unpack_archive(archive(dict.fromkeys(names, "{}")))
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [folder / "config.json"]
    assert not has_tokenizer(folder)


def understated(data):
    """The directory claims that the one file has ten bytes."""
    at = data.rindex(b"PK\x01\x02") + 24
    return data[:at] + struct.pack("<I", 10) + data[at + 4 :]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"not a zip", "not a zip"),
        (archive({"tokenizer.json": bytes(600_000), "config.json": bytes(600_000)}), "more than 1 MiB"),
        (understated(archive({"tokenizer.json": bytes(2 << 20)})), "CRC"),
        (archive({"tokenizer.json": "{}"}, zipfile.ZIP_BZIP2), "neither stored nor deflated"),
    ],
    ids=["junk", "too large", "lying about its size", "bzip2"],
)
def test_a_bad_archive_is_refused_and_leaves_nothing(scratch, monkeypatch, data, cause):
    monkeypatch.setattr(files, "_MAX_UNPACKED_BYTES", 1 << 20)
    with pytest.raises(ValueError, match=cause):
        unpack_archive(data)
    assert not list(scratch.iterdir())


def test_a_download_asks_for_no_code_and_no_weights(tmp_path, monkeypatch):
    from huggingface_hub.utils import filter_repo_objects

    def snapshot(_, allow_patterns):
        listed = ["tiktoken.model", "tokenization_kimi.py", "model.safetensors", "onnx/config.json"]
        for name in filter_repo_objects(listed, allow_patterns=allow_patterns):
            (tmp_path / name).touch()
        return str(tmp_path)

    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot)
    assert [path.name for path in download("org/model").iterdir()] == ["tiktoken.model"]


def test_a_failed_download_names_the_model():
    with pytest.raises(ValueError, match="a/b/c cannot be downloaded"):
        download("a/b/c")


def test_a_checkpoints_python_is_not_run_and_unused_libraries_are_not_imported(tmp_path):
    kimi_model(tmp_path)
    (tmp_path / "tokenization_kimi.py").write_text("raise SystemExit(3)")
    write_json(
        tmp_path, "config.json", {"auto_map": {"AutoTokenizer": ["tokenization_kimi.Tokenizer", None]}}
    )
    script = f"""
import sys, pathlib
from proxy.config import Config
from proxy.catalog.profiles import FAMILIES
from proxy.prompts.loading import load_prompter
load_prompter(pathlib.Path({str(tmp_path)!r}), FAMILIES["kimi-k2.5"], Config(upstream="grpc://127.0.0.1:1"))
print(*sys.modules)"""
    modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert modules & {"tiktoken", "tokenizers", "openai_harmony", "numpy", "PIL", "transformers"} == {
        "tiktoken"
    }


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("tokenizer.json", "{}", "tokenizer.json is not a tokenizer"),
        ("tokenizer_config.json", "[", "tokenizer_config.json is not valid JSON"),
        ("tokenizer_config.json", '{"added_tokens_decoder": {"a": 1}}', "added_tokens_decoder must map"),
        ("chat_template.jinja", "a\n{% if %}", "chat_template.jinja, line 2"),
        ("tiktoken.model", "version https://git-lfs", "a token in base64"),
        ("tiktoken.model", "YQ== 0", "cover every byte"),
    ],
)
def test_a_broken_file_is_named(tmp_path, name, content, cause):
    (byte_model(tmp_path) / name).write_text(content)
    with pytest.raises(ValueError, match=cause):
        Model(tmp_path, "kimi-k2")


def test_a_folder_without_a_tokenizer_says_what_is_missing(tmp_path):
    with pytest.raises(ValueError, match=r"neither tokenizer\.json nor tiktoken\.model"):
        Model(tmp_path)
