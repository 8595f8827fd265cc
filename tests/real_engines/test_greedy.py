import json

import pytest

from tests.real_engines.greedy import answers_file, greedy_answers


@pytest.mark.filterwarnings("ignore:deprecated")
def test_greedy_answers_are_the_engines(client, direct):
    theirs = greedy_answers(direct, stream=False)
    answers_file().write_text(json.dumps(theirs))  # for test_grpc.py
    assert greedy_answers(client, stream=False) == theirs
