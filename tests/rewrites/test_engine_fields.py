"""A field has its effect, or the caller gets a 400 that names it: every engine's fields, on each."""

import pytest

from proxy.catalog.request_fields import HINTS
from proxy.rewrites import prepare_chat, prepare_completion
from proxy.wire.errors import ApiError
from tests.rewrites.builders import prepare, sent
from tests.support.request_models import NEUTRAL, REQUEST_MODELS, WITHOUT_EFFECT, asking_fields

ROUTES = {"chat": (prepare_chat, {}), "completion": (prepare_completion, {"prompt": "a"})}
every_route = pytest.mark.parametrize("route", ROUTES)
every_engine = pytest.mark.parametrize("engine", REQUEST_MODELS)


@every_route
@every_engine
def test_every_field_reaches_the_engine_or_is_refused(engine, route):
    prepare_route, start = ROUTES[route]
    known, lost, refused = getattr(REQUEST_MODELS[engine], route), [], 0

    def read_by_engine(fields):
        body = prepare(start | fields, engine, "generic", route=prepare_route, model="m").body
        return {key: value for key, value in body.items() if key in known}

    for name, beside, value in asking_fields(route):
        try:
            if read_by_engine(beside | {name: value}) == read_by_engine(beside):
                lost.append(name)
        except ApiError as error:
            assert (error.status, error.param, name in known) == (400, name, False)
            refused += 1
    assert set(lost) - HINTS - WITHOUT_EFFECT == set()
    assert refused > 20


@every_engine
def test_neutral_values_and_hints_are_no_error(engine):
    fields = NEUTRAL | dict.fromkeys(HINTS, 1) | {"a_field_that_nobody_knows": 1, "top_k": 7}
    assert sent(fields, engine)["top_k"] == 7


def test_an_engine_that_is_not_known_gets_every_field():
    assert sent({"bad_words": ["a"], "lora_path": "b"}, "generic") == {"bad_words": ["a"], "lora_path": "b"}


def test_the_check_can_be_turned_off_for_an_engine_that_has_gained_a_field():
    assert sent({"bad_words": ["a"]}, settings={"disable_rewrite": ("strict_fields",)})["bad_words"] == ["a"]
