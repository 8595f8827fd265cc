import pytest

from tests.prompts.models import DEEPSEEK, Model, assistant, byte_model, call, result, system, tool, user

BEGIN, END, USER, ASSISTANT, _ = DEEPSEEK
CALLS = [call("1", "tides", '{"port":"Å\\n","days":[1,2]}'), call("2", "clock", "{}")]
CALLED = """

<｜DSML｜function_calls>
<｜DSML｜invoke name="tides">
<｜DSML｜parameter name="port" string="true">Å
</｜DSML｜parameter>
<｜DSML｜parameter name="days" string="false">[1, 2]</｜DSML｜parameter>
</｜DSML｜invoke>
<｜DSML｜invoke name="clock">

</｜DSML｜invoke>
</｜DSML｜function_calls>"""
RESULTS = "\n\n<function_results>\n<result>high</result>\n<result>noon</result>\n</function_results>\n\n"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return Model(byte_model(tmp_path_factory.mktemp("deepseek"), None, DEEPSEEK), "deepseek-v3.2")


def test_thinking_is_off_by_default_and_there_is_one_bos(model):
    assert model.text(system("s"), user("q")) == f"{BEGIN}s{USER}q{ASSISTANT}</think>"


def test_reasoning_is_kept_only_after_the_last_question(model):
    history = [user("q"), assistant("a", reasoning_content="old"), user("z")]
    history += [assistant("b", *CALLS, reasoning_content="new"), result("1", "high"), result("2", "noon")]
    assert model.text(*history, thinking=True) == (
        f"{BEGIN}{USER}q{ASSISTANT}</think>a{END}{USER}z{ASSISTANT}<think>new</think>b{CALLED}{END}{RESULTS}<think>"
    )
    assert model.text(*history).endswith(f"z{ASSISTANT}</think>b{CALLED}{END}{RESULTS}</think>")


def test_tools_follow_the_system_text_with_deepseeks_blank_lines(model):
    text = model.text(user("q"), tools=[tool("f", description="é"), tool("g")])
    assert text.startswith(f"{BEGIN}\n\n## Tools\n\nYou have access to a set of tools")
    assert text.count("\n\n") == 8
    assert f'<functions>\n{{"name": "f", "description": "é"}}\n{{"name": "g"}}\n</functions>\n{USER}' in text


def test_results_are_closed_even_if_one_is_missing(model):
    text = model.text(user("q"), assistant("", *CALLS), result("1", "high"))
    assert text.endswith("<result>high</result>\n</function_results>\n\n</think>")


def test_late_system_text_is_not_put_in_the_models_mouth(model):
    text = model.text(user("q"), system("late"), thinking=True)
    assert text.endswith(f"{USER}\n\n# The user's message is: late{ASSISTANT}<think>")


def test_the_prompt_ends_where_the_reply_starts(model):
    asked = f"{BEGIN}{USER}q"
    assert model.text(user("q"), add_generation_prompt=False) == asked
    assert (
        model.text(user("q"), assistant("So"), continue_final_message=True) == f"{asked}{ASSISTANT}</think>So"
    )
    assert model.text(user("q"), assistant("So")).endswith(f"So{END}{ASSISTANT}</think>")
