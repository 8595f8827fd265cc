import re
import textwrap
from dataclasses import fields, replace
from pathlib import Path

import pytest

from proxy.catalog.detection import Signs
from proxy.catalog.family import Family
from proxy.catalog.profile_file import FRAMINGS, SHAPES, read_profile
from proxy.catalog.profiles import BUILT_IN, FAMILIES, load_profiles
from proxy.cli import main
from proxy.config import Config
from proxy.config.sources import with_known_profile
from proxy.wire.operator_input import SettingsError
from tests.engines.test_discovery import serving
from tests.formats.expecting import check

MANUAL = (Path(__file__).parents[2] / "docs" / "profile-files.md").read_text()
MODELS = (Path(__file__).parents[2] / "docs" / "models.md").read_text()
ACME, MINI = map(textwrap.dedent, re.findall(r"```toml\n(.*?) *```", MANUAL, re.DOTALL))
RUN = [("run", {"n": 1})]


@pytest.fixture
def files(tmp_path):
    def write(*texts):
        paths = tuple(tmp_path / f"{number}.toml" for number in range(len(texts)))
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        return paths

    return write


def test_the_manuals_examples_work(files):
    families = load_profiles(files(ACME, MINI)).families
    output = re.search(r"```text\n(.*)\n```", MANUAL)[1]
    check(families["acme"], output, "One moment.", "Need tides.", [("tide_table", {"days": 2})])
    check(families["acme-mini"], 'Hm.</think><toolcall>{"name": "ls"}</tool_call>', "", "Hm.", [("ls", {})])


@pytest.mark.parametrize(
    ("file", "model", "asked", "taken"),
    [
        ("derived", "acme", "high", "xhigh"),  # as `profiles --derive` printed it
        ("mistral", "any", "low", "high"),
        ("qwen3.5", "Qwen/Qwen3.8-27B", "high", "xhigh"),
        ("qwen3.5", "Qwen/Qwen3.5-27B", "high", None),
    ],
)
def test_stored_files_of_format_1_open(file, model, asked, taken):
    family = read_profile(Path(__file__).parent / "format-1" / f"{file}.toml", FAMILIES).family
    assert family.calls
    assert family.efforts_for(model).get(asked) == taken


def test_efforts_for_all_models_win_and_each_key_is_inherited_alone(files):
    by_name = 'name = "a"\nmodel-efforts.big = { low = "medium" }'
    for_all = 'name = "b"\nextends = "a"\nefforts = { low = "high" }'
    emptied = 'name = "c"\nextends = "b"\nefforts = {}'
    families = load_profiles(files(by_name, for_all, emptied)).families
    taken = [[families[name].efforts_for(model).get("low") for model in ("Big", "small")] for name in "abc"]
    assert taken == [["medium", None], ["high", "high"], ["medium", None]]


def test_the_manual_has_every_profile_and_key():
    kinds = [Family, Signs, *SHAPES.values(), FRAMINGS["messages"]]
    keys = {field.name.replace("_", "-") for kind in kinds for field in fields(kind)}
    assert [name for name in [*SHAPES, *FRAMINGS, *keys] if f"`{name}`" not in MANUAL] == []


def test_the_manual_and_the_command_agree_on_reasoning(capsys):
    assert main(["profiles"]) == 0
    for line in capsys.readouterr().out.splitlines()[1:]:
        name, when = re.split(r"  +", line)[:2]
        cell = re.search(rf"^\| `{re.escape(name)}` \| .*? \| (.*?) \| ", MODELS, re.MULTILINE)[1]
        assert when in cell.split(", "), name


def test_a_copy_of_a_built_in_file_is_a_users_file(files):
    texts = [each.path.read_text().replace('\nname = "', '\nname = "my-', 1) for each in BUILT_IN.values()]
    profiles = load_profiles(files(*texts))
    assert {n: replace(profiles.families[f"my-{n}"], name=n) for n in FAMILIES} == FAMILIES
    assert profiles.detect(["GLM-5.3"], None, None)[0].name == "my-glm-5.3"


@pytest.mark.parametrize(
    ("calls", "output"),
    [
        ('shape = "json"\ncall-open = "@@"\narguments-key = "with"', '@@{"name": "run", "with": {"n": 1}}'),
        ('shape = "named-json"\ncall-open = "@@"\narguments-open = "\\n"', '@@run\n{"n": 1}'),
        ('shape = "named-json"\ncall_open = "@@"\narguments_open = "::"', '@@run:: {"n": 1}'),
        ('shape = "python"\nsection-open = "@@"\nsection-close = "$$"', "@@[run(n=1)]$$"),
        ('shape = "braced"\ncall-open = "@@"\nquote = "$$"', "@@run{$$n$$:1}"),
    ],
)
def test_each_shape_can_be_declared(files, calls, output):
    check(load_profiles(files(f'name = "a"\n[calls]\n{calls}')).families["a"], output, calls=RUN)


def test_a_file_may_extend_an_earlier_one(files):
    family = load_profiles(files(ACME, 'name = "b"\nextends = "acme"\nthinks = "if-on"')).families["b"]
    check(family, "Wait.<fn=run><arg=n>1</arg></fn>", "Wait.", calls=RUN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('name = "a"\nleaks = [,]', "line 2"),
        ('version = 2\nname = "a"', "format version 2"),
        ("version = 1", "name: write"),
        ('name = "qwen3"', "name: qwen3 is taken"),
        ('name = "a"\nextends = "qwen"', "extends: 'qwen' is not a choice; did you mean qwen3?"),
        ('name = "a"\nprefiled = true', "prefiled: unknown key; did you mean prefilled?"),
        ('name = "a"\nprefilled = true', "prefilled: it needs the reasoning tags"),
        ('name = "a"\npadded = "yes"', "padded: write true or false"),
        ('name = "a"\nthinks = 3', "thinks: '3' is not a choice"),
        ('name = "a"\nreasoning = ["<a>"]', "reasoning: write the two tags"),
        ('name = "a"\nleaks = [""]', "leaks: write a string or an array"),
        ('name = "a"\n[detect]\nnames = "a("', "detect.names: 'a(' is not a regular expression"),
        ('name = "a"\nefforts = { low = 1 }', "efforts.low: write a string"),
        ('name = "a"\n[channels]\nframing = "messages"', "channels.start: this framing requires it"),
        ('name = "a"\n[other-calls]\nshape = "python"', "other-calls: it needs [calls]"),
        ('name = "a"\ncalls = "json"', "calls: write a table"),
        ('name = "a"\n[calls]\ncall-open = "<a>"', "calls.shape: it is required"),
        ('name = "a"\n[calls]\nshape = "json"', "calls.call-open: this shape requires it"),
        ('name = "a"\nextends = "glm-5"\n[calls]\nkey-close = ""', "calls.key-close: this shape requires it"),
        ('name = "a"\nextends = "qwen3"\n[calls]\nquote = "x"', "calls.quote: unknown key"),
        ('name = "a"\nextends = "qwen3"\n[calls]\ncall-open = "\\n<a>"', "calls.call-open: leave out"),
        ('name = "a"\nextends = "qwen3"\n[calls]\ncall-close = "<tool"', "calls.call-close: '<tool' cannot"),
    ],
)
def test_an_error_names_the_line_or_the_key(files, text, message):
    paths = files(text)
    with pytest.raises(SettingsError, match=f"{re.escape(str(paths[0]))}.*{re.escape(message)}"):
        with_known_profile(Config(upstream="", profile_file=paths))


async def test_a_declared_family_is_detected_or_chosen(files):
    paths = files(ACME, MINI)
    assert with_known_profile(Config(upstream="", profile="ACME", profile_file=paths)).profile == "acme"
    for model, profile, found, warns in [
        ("org/Acme_7B-qwen3", "auto", "acme", False),
        ("acme-mini-fp8", "auto", "acme-mini", False),
        ("Qwen3-8B", "auto", "qwen3", False),
        ("Qwen3-8B", "acme-mini", "acme-mini", False),
        ("Qwen3-8B", "acme", "acme", True),
        ("GLM-5", "glm-4.7", "glm-4.7", False),
        ("GLM-5", "glm-4.5", "glm-4.5", True),
    ]:
        target = await serving(model, "sglang").discover(
            profile=profile, profile_file=paths, engine_parsers="off"
        )
        assert (target.family.name, bool(target.warnings)) == (found, warns)


def test_the_command_lists_what_is_known(files, capsys):
    (path,) = files(ACME)
    assert main(["profiles", "--profile-file", str(path)]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[1:]]
    assert [row[0] for row in rows] == [*FAMILIES, "acme"]
    assert rows[-1] == ["acme", "unless", "off", "reasoning", "tagged", "<use>", str(path)]
    assert main(["profiles", "--profile-file", "missing.toml"]) == 2
    assert "cannot read missing.toml" in capsys.readouterr().err
