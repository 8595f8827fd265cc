"""The embedded store: memory that is mapped before the workers fork. Only the pages in use count."""

import fcntl
import mmap
import os
import struct
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from itertools import chain, groupby
from operator import itemgetter

from proxy.request.recall import BULKY, KEY_BYTES, Keys, Values

_ENTRY = struct.Struct("dq")  # when it was written, and its length with this header
_PLACE = struct.Struct("qqd")  # a value's position and length, and when it was written
_SLOT_BYTES = KEY_BYTES + _PLACE.size
_BUCKET_BYTES = 16 * _SLOT_BYTES
_BYTES_PER_BUCKET = 8192
_ERASED_AT_ONCE = 1 << 20
_HEAD, _TAIL, _ERASED = range(3)


class Memory:
    """Prompts have a ring of their own, so that a burst of them does not push out the reasoning of loops."""

    def __init__(
        self, size: int, max_age_secs: float, shared: bool, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._small, self._bulky = (_Ring(size // 2, max_age_secs) for _ in range(2))
        self._rings = dict.fromkeys(b"".join(BULKY), self._bulky)
        self._lock = _ProcessLock() if shared else threading.Lock()
        self._clock = clock

    def get(self, keys: Keys) -> Values:
        with self._lock:
            now = self._clock()
            runs = groupby(keys, itemgetter(0))
            found = [self._rings.get(kind, self._small).get(tuple(run), now) for kind, run in runs]
        return list(chain.from_iterable(found))

    def put(self, entries: Mapping[bytes, bytes]) -> None:
        with self._lock:
            for key, value in entries.items():
                self._rings.get(key[0], self._small).put(key, value, self._clock())

    def delete(self, keys: Keys) -> None:
        with self._lock:
            for key in keys:
                self._rings.get(key[0], self._small).delete(key)

    def erase_expired(self) -> None:
        with self._lock:
            for ring in (self._small, self._bulky):
                ring.erase_expired(self._clock())


class _Ring:
    """Entries in the order of their writing, from a tail to a head, and an index of buckets.

    Positions only grow, so one behind the tail is gone. The tail moves before an entry is overwritten, and
    a key is written last: a worker that is killed at any point leaves nothing that reads wrongly.
    """

    def __init__(self, size: int, max_age_secs: float) -> None:
        self._buckets = size // _BYTES_PER_BUCKET
        self._size = (size - self._buckets * _BUCKET_BYTES) // _ENTRY.size * _ENTRY.size
        self._max_age_secs = max_age_secs
        self._index = mmap.mmap(-1, self._buckets * _BUCKET_BYTES)
        self._data = mmap.mmap(-1, self._size)
        self._ends = memoryview(mmap.mmap(-1, 24)).cast("q")

    def get(self, keys: Keys, now: float) -> Values:
        """What is in use moves to the head, once it is halfway to being lost."""
        index, data, size, buckets = self._index, self._data, self._size, self._buckets
        tail, oldest = self._ends[_TAIL], now - self._max_age_secs
        far, old = self._ends[_HEAD] - size // 2, now - self._max_age_secs / 2
        values: Values = []
        renewed = {}
        for key in keys:
            value = None
            bucket = hash(key) % buckets * _BUCKET_BYTES  # forked processes hash alike
            if (slot := index.find(key, bucket, bucket + _BUCKET_BYTES)) >= 0:
                position, length, written = _PLACE.unpack_from(index, slot + KEY_BYTES)
                if position > tail and written >= oldest:
                    start = position % size
                    value = data[start : start + length]
                    if position < far or written < old:
                        renewed[key] = value
            values.append(value)
        for key, value in renewed.items():
            self.put(key, value, now)
        return values

    def put(self, key: bytes, value: bytes, now: float) -> None:
        self.delete(key)
        gap = -len(value) % _ENTRY.size  # so that a header always fits before the ring's end
        length = _ENTRY.size + len(value) + gap
        if (rest := self._size - self._ends[_HEAD] % self._size) < length:
            self._erase(self._append(rest, now), rest - _ENTRY.size)
        position = self._append(length, now)
        start = position % self._size
        self._data[start : start + len(value)] = value
        self._erase(position + len(value), gap)
        bucket = hash(key) % self._buckets * _BUCKET_BYTES
        places = memoryview(self._index)[bucket + KEY_BYTES : bucket + _BUCKET_BYTES].cast("q")
        positions = places[:: _SLOT_BYTES // places.itemsize].tolist()
        slot = bucket + positions.index(min(positions)) * _SLOT_BYTES
        self._free(slot)
        _PLACE.pack_into(self._index, slot + KEY_BYTES, position, len(value), now)
        self._index[slot : slot + KEY_BYTES] = key

    def delete(self, key: bytes) -> None:
        bucket = hash(key) % self._buckets * _BUCKET_BYTES
        if (slot := self._index.find(key, bucket, bucket + _BUCKET_BYTES)) >= 0:
            self._free(slot)

    def erase_expired(self, now: float) -> None:
        """With them goes the rest of an entry that the head has overwritten in part."""
        ends = self._ends
        while ends[_TAIL] < ends[_HEAD]:
            written, length = _ENTRY.unpack_from(self._data, ends[_TAIL] % self._size)
            if now - written <= self._max_age_secs:
                break
            ends[_TAIL] += length
        while (position := max(ends[_ERASED], ends[_HEAD] - self._size)) < ends[_TAIL]:
            length = min(ends[_TAIL] - position, self._size - position % self._size, _ERASED_AT_ONCE)
            self._erase(position, length)
            ends[_ERASED] = position + length

    def _append(self, length: int, now: float) -> int:
        """The position of the new entry's value."""
        head, ends = self._ends[_HEAD], self._ends
        while head + length - ends[_TAIL] > self._size:
            ends[_TAIL] += _ENTRY.unpack_from(self._data, ends[_TAIL] % self._size)[1]
        _ENTRY.pack_into(self._data, head % self._size, now, length)
        ends[_HEAD] += length
        return head + _ENTRY.size

    def _free(self, slot: int) -> None:
        position, length, _ = _PLACE.unpack_from(self._index, slot + KEY_BYTES)
        self._index[slot : slot + _SLOT_BYTES] = bytes(_SLOT_BYTES)
        if position > self._ends[_TAIL]:
            self._erase(position, length)

    def _erase(self, position: int, length: int) -> None:
        start = position % self._size
        self._data[start : start + length] = bytes(length)


class _ProcessLock:
    """A file lock, which the kernel frees when its holder dies. The file stays empty."""

    def __init__(self) -> None:
        self._threads = threading.Lock()
        if hasattr(os, "memfd_create"):  # a pod may have no folder to write in
            self._file = os.memfd_create("store")
        else:
            with tempfile.TemporaryFile() as file:
                self._file = os.dup(file.fileno())

    def __enter__(self) -> None:
        self._threads.acquire()
        fcntl.lockf(self._file, fcntl.LOCK_EX)

    def __exit__(self, *_: object) -> None:
        fcntl.lockf(self._file, fcntl.LOCK_UN)
        self._threads.release()
