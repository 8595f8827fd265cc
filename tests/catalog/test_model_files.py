import json

import pytest

from proxy.catalog.model_files import ModelFiles, find_model_folder, read_model_files


def write(folder, name, content):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))


def test_eos_ids_come_from_all_three_places_once_each(tmp_path):
    write(
        tmp_path,
        "config.json",
        {"eos_token_id": 1, "text_config": {"eos_token_id": [2, -1]}, "model_type": "x"},
    )
    write(tmp_path, "generation_config.json", '\ufeff{"eos_token_id": [3, 1], "limit": Infinity}')
    assert read_model_files(tmp_path) == ModelFiles(tmp_path, (1, 2, 3), "x")


def test_every_file_is_optional(tmp_path):
    assert read_model_files(tmp_path) == ModelFiles(tmp_path)


def test_detection_reads_the_templates_that_are_rendered(tmp_path):
    write(tmp_path, "chat_template.json", {"chat_template": "old"})
    assert read_model_files(tmp_path).template == "old"
    variants = {"default": "a", "rag": "unused", "tool_use": "b"}
    listed = [{"name": name, "template": source} for name, source in variants.items()]
    write(tmp_path, "tokenizer_config.json", {"chat_template": listed})
    assert read_model_files(tmp_path).template == "a\nb"
    write(tmp_path, "chat_template.jinja", "c")
    assert read_model_files(tmp_path).template == "c\nb"


def test_a_template_that_is_not_utf_8_can_still_be_searched(tmp_path):
    (tmp_path / "chat_template.jinja").write_bytes(b"<think>\xff")
    assert read_model_files(tmp_path).template == "<think>\ufffd"


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("{", "is not valid JSON"),
        ("[]", "must hold a JSON object"),
        ('{"eos_token_id": "2"}', "eos_token_id"),
    ],
)
def test_a_broken_file_is_named(tmp_path, content, problem):
    write(tmp_path, "generation_config.json", content)
    with pytest.raises(ValueError, match=rf"generation_config\.json.*{problem}"):
        read_model_files(tmp_path)


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(ValueError, match="absent is not a readable folder"):
        read_model_files(tmp_path / "absent")


def test_a_hub_id_is_found_in_the_cache(tmp_path, monkeypatch):
    monkeypatch.delenv("HF_HUB_CACHE", raising=False)
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    repository = tmp_path / "hub" / "models--acme--tiny"
    write(repository / "snapshots" / "old", "config.json", {})
    assert find_model_folder("acme/tiny") == repository / "snapshots" / "old"
    write(repository / "snapshots" / "new", "config.json", {})
    assert find_model_folder("acme/tiny") is None
    write(repository / "refs", "main", "new\n")
    assert find_model_folder("acme/tiny") == repository / "snapshots" / "new"


@pytest.mark.parametrize("name", [".", "/absent", "a\0b", "x" * 5000, "\ud800"], ids=range(5))
def test_a_name_that_is_no_folder_here_is_not_found(tmp_path, monkeypatch, name):
    write(tmp_path, "config.json", {})
    monkeypatch.chdir(tmp_path)
    assert find_model_folder(name) is None
