"""Rust and C on the other side. The check builds those programs, and names them in the environment."""

import contextlib
import os
import subprocess
import sys

import numpy
import pytest

import fastbox
from fastbox.rpc import Client
from fastbox.topic import Publisher, Subscriber
from support import PATIENCE, find_mapping, unique_name


@contextlib.contextmanager
def peer(variable, *arguments):
    if variable not in os.environ:
        pytest.skip(f"NOT TRIED: {variable} does not name the peer's program")
    command, environment = (
        [os.environ[variable], *arguments],
        os.environ | {"PYTHON": sys.executable},
    )
    with subprocess.Popen(command, env=environment) as process:
        try:
            yield process
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()


def rust(role, name):
    return peer("FASTBOX_TEST_RUST_PEER", role, name)


def test_a_link_to_rust_and_the_buffer_that_it_lends():
    name, data = unique_name(), os.urandom(1 << 20)
    with rust("link", name), fastbox.Listener.bind(name).accept(PATIENCE) as link:
        link.send(data, tag=3)
        answer = link.recv()
    assert (answer, answer.tag, answer.header) == (data[::-1], 4, b"reversed")
    assert memoryview(answer).readonly
    assert numpy.from_dlpack(answer).tobytes() == data[::-1]


def test_a_parent_in_rust():
    code = "import fastbox\nwith fastbox.Link.from_parent() as it: it.send(b'ab'); assert it.recv() == b'ba'"
    with rust("spawn", code):
        pass


def test_a_call_to_rust():
    name = unique_name()
    with rust("server", name), Client.connect(name, timeout=PATIENCE) as client:
        assert client.call(b"hello") == b"HELLO"


def test_topics_through_rust():
    name = unique_name()
    subscriber, publisher = Subscriber.open(f"{name}-out"), Publisher.open(f"{name}-in")
    with subscriber, publisher, rust("relay", name):
        publisher.wait_for_subscribers(1, PATIENCE)
        publisher.send(b"news", tag=9)
        assert ((news := subscriber.recv(PATIENCE)), news.tag) == (b"news", 9)


def test_a_group_with_a_rank_in_rust():
    name = unique_name()
    with rust("rank", name), fastbox.Group.join(name, 0, 2) as group:
        data, all_ = numpy.full(1000, 2.5, "f4"), numpy.zeros(2, "i8")
        group.all_reduce(data)
        group.all_gather(numpy.array([7]), all_)
        assert (data == 3).all() and all_.tolist() == [7, 3]


def test_a_link_to_c():
    name = unique_name()
    with fastbox.Listener.bind(name) as listener, peer("FASTBOX_TEST_C_PEER", "shout", name):
        link = listener.accept(PATIENCE)
        link.send(b"hello", tag=1)
        assert [(bytes(it), it.tag) for it in link] == [(b"HELLO", 2)]


def place_in_file(pid, address):
    """The inode and the offset that a process has mapped at this address."""
    line, distance = find_mapping(address, pid)
    _, _, offset, _, inode = line.split()[:5]
    return int(inode), int(offset, 16) + distance


def test_a_frame_goes_from_c_through_rust_to_python_without_a_copy():
    name = unique_name()
    with fastbox.Listener.bind(name) as listener, rust("onward", name):
        link = listener.accept(PATIENCE)
        with peer("FASTBOX_TEST_C_PEER", "lend", f"{name}-in") as source, link:
            message = link.recv(PATIENCE)
            pixels = numpy.frombuffer(message, "u1").reshape(1080, 1920, 3)
            written_at = int.from_bytes(message.header, sys.byteorder)
            inode, offset = place_in_file(source.pid, written_at)
            assert inode != 0 and place_in_file("self", pixels.ctypes.data) == (inode, offset)
    assert (pixels == 7).all()
