import pytest

from proxy.catalog.profiles import load_profiles
from proxy.cli import main
from proxy.library import repair
from tests.engines.test_learning import ACME, OUTPUT, TOOLS, folder_with


def test_the_printed_profile_is_a_profile_file(tmp_path, capsys):
    folder = tmp_path / "Acme_7B"
    folder.mkdir()
    assert main(["profiles", "--derive", str(folder_with(folder, ACME))]) == 0
    saved = tmp_path / "acme.toml"
    saved.write_text(capsys.readouterr().out)
    assert load_profiles((saved,)).detect(["acme/Acme_7B"], None, None)[0].name == "acme-7b"
    read = repair(OUTPUT, saved, TOOLS, request={"thinking": True})
    assert (read.reasoning, [call.name for call in read.tool_calls]) == ("Check.", ["lend"])


@pytest.mark.parametrize(
    ("template", "flags", "cause"),
    [
        ("", [], "has no chat template"),
        ("{% if %}", [], "line 1"),
        (ACME, ["--name", "qwen3"], "qwen3 is taken"),
        (ACME, ["--name", "Acme 7B"], "lower-case letters"),
    ],
    ids=["none", "broken", "taken", "misspelled"],
)
def test_a_refusal_names_its_cause_and_prints_no_profile(tmp_path, capsys, template, flags, cause):
    assert main(["profiles", "--derive", str(folder_with(tmp_path, template)), *flags]) == 2
    printed = capsys.readouterr()
    assert cause in printed.err
    assert printed.out == ""
