"""Links, topics and calls."""

import asyncio
import itertools
import os
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest

import fastbox
from fastbox import Link, Listener
from fastbox.rpc import Client, Server
from fastbox.topic import Publisher, Subscriber
from support import PATIENCE, eventually, kill, running, start, succeeds, unique_name


def test_a_link_carries_bytes_and_objects_until_it_is_closed():
    name = unique_name()

    def client():
        with Link.connect(name, timeout=PATIENCE) as link:
            link.send("héllo".encode(), tag=7)
            link.send(memoryview(b"a-b-c")[::2])
            link.send({"array": numpy.arange(1 << 20)})

    with running(client) as child, Listener.bind(name) as listener, next(iter(listener)) as link:
        text, strided, obj = link
        assert (text.decode(), text.tag, len(text), text[0]) == ("héllo", 7, 6, ord("h"))
        assert strided == b"abc" and bytes(strided[1:]) == b"bc" and strided != "abc"
        assert obj["array"][-1] == (1 << 20) - 1
        assert link.credentials == (child.pid, os.geteuid(), os.getegid())
        with pytest.raises(EOFError):
            link.recv()


def test_a_name_may_be_a_path(tmp_path):
    with Listener.bind(tmp_path / "socket"):
        assert (tmp_path / "socket").is_socket()


def test_errors_derive_from_the_built_in_ones():
    name, (near, far) = unique_name(), Link.pair(max_message=100_000)
    with pytest.raises(ConnectionRefusedError, match=name):
        Link.connect(name)
    with Listener.bind(name), pytest.raises(fastbox.NameInUse):
        Listener.bind(name)
    for timeout, expected in [(0, BlockingIOError), (0, TimeoutError), (0.07, TimeoutError)]:
        began = time.monotonic()
        with pytest.raises(expected):
            near.recv(timeout)
        assert time.monotonic() - began >= timeout
    with pytest.raises(fastbox.TooLarge):
        near.send(bytes(100_001))
    with pytest.raises(ValueError, match="only bytes can have a tag"):
        near.send("text", tag=1)
    with pytest.raises(TypeError, match="no option"):
        Link.pair(colour=1)
    with pytest.raises(ValueError, match="too long"):
        Link.pair(allow_user=range(2**50))
    with pytest.raises(TypeError, match="class methods"):
        Link(name)
    far.close()
    with pytest.raises(ValueError, match="closed"):
        far.recv()


def test_a_death_comes_after_the_last_message_and_a_child_cannot_use_its_parents_link():
    sockets, (inherited, _) = socket.socketpair(), Link.pair()

    def child():
        link = Link.from_socket(sockets[1])
        with pytest.raises(fastbox.Forked):
            inherited.send(numpy.ones(1 << 16))
        link.send("last words")
        os._exit(0)

    with running(child), Link.from_socket(sockets[0]) as link:
        sockets[1].close()
        assert link.recv() == "last words"
        with pytest.raises(ConnectionResetError):
            list(link)


def test_threads_share_a_link_and_closing_it_ends_their_waits():
    near, far = Link.pair()
    arrived = []
    with ThreadPoolExecutor(6) as threads:
        readers = [threads.submit(arrived.extend, far) for _ in range(3)]
        list(threads.map(near.send, range(20_000)))
        eventually(lambda: len(arrived) == 20_000)
        far.close()
        assert all(isinstance(it.exception(), fastbox.InvalidInput) for it in readers)
    assert sorted(arrived) == list(range(20_000))


def test_a_send_that_times_out_sends_nothing():
    near, far = Link.pair()
    count = 0
    with pytest.raises(TimeoutError):
        while True:
            near.send(numpy.full(1 << 20, count), timeout=0.01)
            count += 1
    near.close()
    assert [array[-1] for array in far] == list(range(count))


def test_every_subscriber_gets_its_own_array():
    name = unique_name()

    def subscribe():
        with Subscriber.open(name) as subscriber:
            for number, array in zip(range(200), subscriber, strict=False):
                assert (array == number).all()
                array[:] = -1

    with running(subscribe), running(subscribe), Publisher.open(name) as publisher:
        publisher.wait_for_subscribers(2, PATIENCE)
        for number in range(200):
            publisher.send(numpy.full(20_000, number))


def test_history_and_lossy_delivery():
    name = unique_name()
    with Publisher.open(name, history=1) as publisher:
        publisher.send("before")
        with Subscriber.open(name, "latest") as subscriber:
            assert subscriber.recv(PATIENCE) == "before"
            for number in range(100):
                publisher.send(number)
            assert (subscriber.recv(), subscriber.missed) == (99, 99)
            assert (publisher.subscribers, subscriber.publishers) == (1, 1)
    with pytest.raises(ValueError, match="no delivery"):
        Subscriber.open(name, "some")


def serve(name):
    kept = []
    for request in Server.bind(name):
        match request.payload:
            case "parts":
                for part in [None, numpy.ones(1 << 16), b"bytes"]:
                    request.send_part(part)
                request.finish()
            case "keep":
                kept.append(request)
            case "report":
                request.reply([(it.is_cancelled(), it.deadline is not None) for it in kept])
            case "drop":
                request.close()
            case ("double", value):
                request.reply(value * 2)


@pytest.fixture
def service():
    name = unique_name()
    server = start(serve, name)
    with Client.connect(name, timeout=PATIENCE) as client:
        yield name, server, client
    kill(server)


def test_calls_from_many_threads_get_their_own_replies(service):
    *_, client = service
    with ThreadPoolExecutor(4) as threads:
        replies = threads.map(lambda number: client.call(("double", number)), range(5000))
        assert list(replies) == list(range(0, 10_000, 2))
    first, second = client.start(("double", "a")), client.start(("double", numpy.ones(1 << 20)))
    assert (second.wait().sum(), first.wait()) == (2 << 20, "aa")
    nothing, array, data = client.start("parts")
    assert (nothing, array.sum(), data) == (None, 1 << 16, b"bytes")


def test_calls_that_end_without_a_reply(service):
    name, server, client = service
    with pytest.raises(fastbox.NoReply):
        client.call("drop")
    with pytest.raises(TimeoutError):
        client.call("keep", timeout=0.12)
    pending = client.start("keep")
    with pytest.raises(TimeoutError):
        pending.wait(0.01)
    assert client.call("report") == [(True, True), (False, False)]
    kill(server)
    with pytest.raises(fastbox.PeerDied) as raised:
        pending.wait()
    assert raised.value.may_have_reached_server

    with Server.bind(name) as restarted:
        thread = threading.Thread(target=lambda: restarted.recv().reply("back"))
        thread.start()
        assert client.call("anyone?") == "back"
        thread.join()


def test_a_call_that_times_out_says_whether_it_was_sent(service):
    *_, client = service

    def was_sent(call, *arguments):
        with pytest.raises(fastbox.TimedOut) as raised:
            asyncio.run(call(*arguments)) if "async" in call.__name__ else call(*arguments)
        return raised.value.may_have_reached_server

    for call in [client.call, client.call_async]:
        assert not was_sent(call, "keep", 0)
    assert client.call("report") == []
    for call in [client.call, client.call_async]:
        assert was_sent(call, "keep", 0.05)
    with client.start("keep") as pending:
        for wait, timeout in itertools.product([pending.wait, pending.wait_async], [0, 0.01]):
            assert was_sent(wait, timeout)


def test_a_request_that_a_child_inherits_is_an_error_there():
    name = unique_name()
    call = lambda: Client.connect(name, timeout=PATIENCE).call(bytes(1 << 20))
    with running(call), Server.bind(name) as server:
        request = server.recv()
        succeeds(start(lambda: pytest.raises(fastbox.Forked, lambda: request.payload)))
        request.reply(len(request.payload))
        with pytest.raises(ValueError, match="used up"):
            request.reply("twice")
