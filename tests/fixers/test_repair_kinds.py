import ast

import pytest

from proxy.catalog.profiles import GENERIC
from proxy.events import CallFragment, Finish, Lane, Text
from proxy.fixers.fixer import Fixer
from proxy.fixers.order import table
from proxy.request.options import FIXER_NAMES
from proxy.request.repairs import KINDS, meaning
from proxy.request.turn import Turn
from proxy.wire import jsonio
from tests.command import ROOT
from tests.fixers.harness import CASES, events_of, play, turn_of

COUNTERS = {"count", "_count", "_count_once", "_fault"}
RETURN_KINDS = {"_refusal", "wire_fault"}
SPELLED = {"string": 1, "integer": "1", "number": "1.5", "boolean": "true", "null": "null"}
SPELLED |= {"array": "[1]", "object": "{}"}


def kinds_in(node):
    """The strings that an expression can give. Of a (fixer, kind) pair, the kind."""
    if isinstance(node, ast.IfExp):
        return kinds_in(node.body) | kinds_in(node.orelse)
    if isinstance(node, ast.Tuple):
        return kinds_in(node.elts[-1])
    is_word = isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value.isidentifier()
    return {node.value} if is_word else set()


def counted_at(node):
    match node:
        case ast.Call(func=ast.Attribute(attr=name) | ast.Name(id=name), args=[*_, kind]) if name in COUNTERS:
            return kinds_in(kind)
        case ast.Call(func=ast.Attribute(value=ast.Attribute(attr="faults"), attr="add"), args=[kind]):
            return kinds_in(kind)
        case ast.Subscript(value=ast.Attribute(attr="repairs" | "_repairs"), slice=pair):
            return kinds_in(pair)
        case ast.Assign(targets=[ast.Tuple(elts=[ast.Name(id="truth"), ast.Name(id="kind")])], value=pair):
            return kinds_in(pair)
        case ast.FunctionDef(name=name) if name in RETURN_KINDS:
            return {
                kind for each in ast.walk(node) if type(each) is ast.Return for kind in kinds_in(each.value)
            }
    return set()


def test_the_code_counts_exactly_the_declared_kinds():
    packages = [ROOT / "proxy" / name for name in ("fixers", "formats", "relay", "apis")]
    paths = [path for package in packages for path in package.rglob("*.py") if path.name != "blocks.py"]
    counted = {
        kind for path in paths for node in ast.walk(ast.parse(path.read_bytes())) for kind in counted_at(node)
    }
    coercions = {f"to_{name}" for name in SPELLED}  # their names are computed; the next test makes each
    assert counted | coercions == {kind for kinds in KINDS.values() for kind in kinds}


@pytest.mark.parametrize("name", SPELLED)
def test_each_coercion_is_counted_by_its_type(name):
    turn = Turn(GENERIC, {"f": {"properties": {"a": {"type": name}}}})
    call = CallFragment(0, "a", "f", jsonio.dumps({"a": SPELLED[name]}).decode())
    assert play(turn, [call, Finish("tool_calls")]).repairs == {("coercion", f"to_{name}"): 1}


def test_each_repair_is_declared_under_the_fixer_that_counts_it():
    replies = [play(turn_of(case), events_of(case)) for case in CASES if "expect" in case]
    names = {f"{fixer}.{kind}" for reply in replies for fixer, kind in reply.repairs}
    assert names
    assert [name for name in names if not meaning(name)] == []
    assert meaning("leaks.split") is None


def test_every_row_has_a_switch_that_the_flag_takes():
    rows = table(())
    assert {row.switch for row in rows.text + rows.calls} <= {None, *FIXER_NAMES}


def test_a_fixer_has_no_lane_unless_it_says_so():
    assert Fixer(None).lane(Lane(Text)) is None
