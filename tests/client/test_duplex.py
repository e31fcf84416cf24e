"""A transport of the user's whose answers come through `receive`, as a WebSocket's do."""

import asyncio

import pytest

from mcpdial import Transport, TransportError
from tests.support import STATELESS


class Socket(Transport):
    is_duplex = True
    opened = 0

    async def open(self, receive):
        self.receive = receive
        self.opened += 1

    async def send(self, message):
        result = {"supportedVersions": [STATELESS], "capabilities": {}, "method": message["method"]}
        answer = {"jsonrpc": "2.0", "id": message["id"], "result": result}
        is_cut = message["method"] == "x/cut"
        asyncio.get_running_loop().call_later(0.01, self.receive, ConnectionError("reset") if is_cut else answer)


def test_answers_come_later(connect):
    client = connect(Socket())
    jobs = [client.start("request", f"x/{number}") for number in range(5)]
    assert [job.result()["method"] for job in jobs] == [f"x/{number}" for number in range(5)]


def test_a_lost_connection_fails_its_calls_and_is_opened_again(connect):
    client = connect(socket := Socket())
    with pytest.raises(TransportError, match="ConnectionError: reset") as caught:
        client.request("x/cut")
    assert (caught.value.may_have_run, client.request("x/again")["method"], socket.opened) == (True, "x/again", 2)


def test_an_answer_with_only_an_id_is_an_empty_one(connect):
    class Terse(Socket):
        async def send(self, message):
            if message["method"] != "x/empty":
                return await super().send(message)
            self.receive({"id": 12345})  # which nothing waits for
            self.receive({"id": message["id"]})
            return None

    assert connect(Terse()).request("x/empty") is None
