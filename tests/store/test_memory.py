"""The embedded store against a dict, and between processes."""

import os
import random
import signal

from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.request.recall import INPUT, KEY_BYTES, REASONING
from proxy.store.memory import Memory

SIZE, AGE = 1 << 16, 100


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def key(number, kind=REASONING):
    return kind + b"%0*d" % (KEY_BYTES - 1, number)


def held_bytes(memory):
    return memory._small._data[:] + memory._bulky._data[:]


@settings(max_examples=15)
@given(st.integers())
def test_it_gives_the_latest_value_or_none_and_erases_what_is_gone(seed):
    chance, clock, known = random.Random(seed), Clock(), {}
    memory = Memory(SIZE, AGE, shared=False, clock=clock)
    for step in range(300):
        name, action = key(chance.randrange(12), chance.choice([REASONING, INPUT])), chance.random()
        if action < 0.5:
            known[name] = b"<%d>" % step * chance.choice([1, 50, 1600]), clock.now
            memory.put({name: known[name][0]})
            assert memory.get((name,)) == [known[name][0]]
        elif action < 0.6:
            memory.delete((name,))
            if gone := known.pop(name, None):
                memory.erase_expired()
                assert gone[0][: gone[0].index(b">") + 1] not in held_bytes(memory)
        elif action < 0.7:
            clock.now += chance.random() * AGE / 2
        elif (value := memory.get((name,))[0]) is not None:
            assert value == known[name][0]
            assert clock.now - known[name][1] <= AGE
            known[name] = value, clock.now
    clock.now += AGE + 1
    memory.erase_expired()
    assert not any(held_bytes(memory))


def test_what_is_in_use_outlasts_both_bounds_and_the_rest_does_not():
    clock = Clock()
    memory = Memory(SIZE, AGE, shared=False, clock=clock)
    memory.put({key(0): b"used", key(1): b"unused"})
    for number in range(2, 400):
        memory.put({key(number): bytes(1000)})
        assert memory.get((key(0),)) == [b"used"]
    assert memory.get((key(1),)) == [None]
    for _ in range(10):
        clock.now += AGE * 0.4
        assert memory.get((key(0),)) == [b"used"]
    assert memory.get((key(399),)) == [None]


def test_prompts_do_not_push_out_reasoning():
    memory = Memory(SIZE, AGE, shared=False)
    memory.put({key(0): b"kept"})
    memory.put({key(number, INPUT): bytes(8000) for number in range(99)})
    assert memory.get((key(0), key(0, INPUT))) == [b"kept", None]


def test_writers_that_are_killed_leave_it_unlocked_and_right():
    memory, keys = Memory(SIZE, AGE, shared=True), tuple(map(key, range(40)))

    def value(name):
        return name * (1 + 5 * int(name[1:]))

    for _ in range(10):
        memory.delete(keys)
        if not (writer := os.fork()):
            for _ in range(20_000):
                memory.put({name: value(name) for name in keys})
            os._exit(0)
        try:
            while not any(memory.get(keys)):
                pass
        finally:
            os.kill(writer, signal.SIGKILL)
            os.waitpid(writer, 0)
        assert all(found in (None, value(name)) for name, found in zip(keys, memory.get(keys), strict=True))
