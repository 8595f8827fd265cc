from proxy.catalog.profiles import GENERIC
from proxy.events import CallFragment, Finish, Text
from proxy.request.turn import Turn
from tests.fixers.harness import chain_for
from tests.support.work import lines_run


def test_calls_that_never_get_a_name_take_linear_work():
    def work(count):
        chain, _ = chain_for(Turn(GENERIC, {"read": {}}))
        events = [*(CallFragment(index, f"c{index}", None, "{}") for index in range(count)), Finish("stop")]
        out = []
        lines = lines_run(lambda: out.extend(chain.feed(events)))
        assert "".join(event.text for event in out if type(event) is Text) == "{}" * count
        return lines

    assert work(800) < 2.2 * work(400)
