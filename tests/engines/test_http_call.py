"""Reads that hold one whole chunk bypass the HTTP parser, and that must not show."""

import asyncio
import socket
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.engines.http.call import HttpCall
from proxy.engines.http.pool import Connection, Pool
from tests.support.engine import STREAM_HEAD

# Bodies that look like chunk framing themselves.
bodies = st.lists(st.sampled_from([b"a", b"\r\n", b"1\r\nb\r\n", b"0\r\n\r\n", b"x" * 26]), min_size=1).map(
    b"".join
)


def call_on(connection, receiver):
    connection.socket = mock.Mock(
        **{"is_closing.return_value": False, "get_write_buffer_size.return_value": 0}
    )
    pool = mock.Mock(**{"take.return_value": connection})
    return HttpCall(pool, (b"POST / HTTP/1.1\r\n\r\n", b""), receiver), pool


@given(st.lists(bodies, max_size=6), st.sampled_from([b"%x", b"%X", b"%04x", b"%x;a=b"]), st.randoms())
def test_any_cut_of_a_chunked_reply_gives_its_body(chunks, size_line, dice):
    wire = [
        STREAM_HEAD,
        *(b"%b\r\n%b\r\n" % (size_line % len(chunk), chunk) for chunk in chunks),
        b"0\r\n\r\n",
    ]
    reads = []
    for piece in wire:
        lines = piece.splitlines(keepends=True)
        cuts = sorted(dice.choices(range(len(lines)), k=2))
        at = dice.randrange(len(piece))
        by_line = [b"".join(lines[start:end]) for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        reads += dice.choice([[piece], by_line, [piece[:at], piece[at:]]])
    connection, receiver = Connection(), mock.Mock()
    _, pool = call_on(connection, receiver)
    for read in filter(None, reads):
        connection.data_received(read)
    assert b"".join(call.args[0] for call in receiver.on_body.call_args_list) == b"".join(chunks)
    receiver.on_end.assert_called_once_with(None)
    pool.give_back.assert_called_once_with(connection)
    assert connection.on_chunk is None


def test_a_receiver_that_throws_on_a_bypassed_chunk_gets_an_error():
    connection, receiver = Connection(), mock.Mock()
    call_on(connection, receiver)
    connection.data_received(STREAM_HEAD + b"1\r\na\r\n")
    assert connection.on_chunk
    receiver.on_body.side_effect = ZeroDivisionError
    connection.data_received(b"1\r\nb\r\n")
    assert receiver.on_end.call_args.args[0].status == 500


@pytest.mark.skipif(not hasattr(socket, "TCP_QUICKACK"), reason="Linux only")
async def test_acknowledgements_are_delayed_only_once_tokens_come():
    with socket.create_server(("127.0.0.1", 0)) as server:
        pool = Pool(*server.getsockname(), None)
        connection = await pool.connect()
        pool.give_back(connection)
        call = HttpCall(pool, (b"POST / HTTP/1.1\r\n\r\n", b""), mock.Mock())
        own = connection.socket.get_extra_info("socket")
        assert own.getsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK)
        call.tick()
        assert not own.getsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK)
        call.close()
        pool.close()
        await asyncio.sleep(0)
        connection.delay_acknowledgements()  # on a closed socket
