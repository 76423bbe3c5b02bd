"""What is sent is what arrives."""

import collections
import copyreg
import math
import pickle
import random
import socket
from multiprocessing.reduction import ForkingPickler

import pytest

import fastbox
import fastbox.multiprocessing as mp
from support import succeeds

Point = collections.namedtuple("Point", "x y")


class Text(str):
    pass


@pytest.fixture(params=["pipe", "link"])
def echo(request):
    near, far = mp.Pipe() if request.param == "pipe" else fastbox.Link.pair()
    with near, far:
        yield lambda obj: (near.send([obj]), far.recv()[0])[1]


def random_object(generator, depth):
    leaves = [None, True, False, "", "é漢🙂", "\ud800", b"", b"\0(t", -0.0, math.inf, (), 1j]
    leaves += [
        sign * 2**bits + step for bits in (0, 31, 63, 64) for sign in (1, -1) for step in (-1, 0)
    ]
    leaves += [len, math.sqrt, succeeds, str.upper, Point(1, 2), Text("a"), bytearray(b"ab")]
    if depth == 0 or generator.random() < 0.3:
        return generator.choice(leaves)
    items = [random_object(generator, depth - 1) for _ in range(generator.randrange(4))]
    return generator.choice([tuple, list, lambda it: dict(enumerate(it))])(items)


def test_random_objects_keep_their_values_and_types(echo):
    generator = random.Random(1)
    for _ in range(5000):
        obj = random_object(generator, 4)
        assert ascii(echo(obj)) == ascii(obj)


def test_pickle_reads_what_is_sent_and_the_other_way_round():
    reader, writer = mp.Pipe(duplex=False)
    generator = random.Random(2)
    for protocol in [2, 4, 5] * 700:
        obj = random_object(generator, 3)
        writer.send(obj)
        writer.send_bytes(pickle.dumps(obj, protocol))
        assert ascii(pickle.loads(reader.recv_bytes())) == ascii(reader.recv()) == ascii(obj)


def test_lengths_on_both_sides_of_every_threshold(echo):
    for length in [*range(70), *range(8130, 8210), 65_535, 65_536, 5 << 20]:
        data = random.randbytes(length)
        assert echo(data) == data
        assert echo(data.hex()[:length]) == data.hex()[:length]


def test_shared_and_circular_references_stay_so(echo):
    shared, circle, deep = [1], {}, ()
    circle["self"] = circle
    for _ in range(100):
        deep = (deep,)
    first, second = echo((shared, shared))
    assert first is second
    assert (arrived := echo(circle))["self"] is arrived
    assert echo(deep) == deep


def test_a_function_that_its_name_does_not_lead_to_is_refused(echo):
    def impostor():
        pass

    impostor.__module__, impostor.__qualname__ = "math", "sqrt"
    with pytest.raises(pickle.PicklingError):
        echo(impostor)
    assert echo(1) == 1


def test_reducers_count_whenever_they_are_registered(echo):
    class One:
        pass

    class Two:
        pass

    assert echo(Point(1, 2)) == (1, 2)
    ForkingPickler.register(One, lambda _: (int, (1,)))
    copyreg.pickle(Two, lambda _: (int, (2,)))
    assert echo([One(), Two()]) == [1, 2]


def test_a_socket_can_be_sent():
    (reader, writer), (near, far) = mp.Pipe(), socket.socketpair()
    writer.send(far)
    with near, far, reader.recv() as arrived:
        near.send(b"hello")
        assert arrived.recv(5) == b"hello"


def test_a_reducer_may_use_the_connection_that_is_pickling_it():
    reader, writer = mp.Pipe()

    class Busy:
        def __reduce__(self):
            writer.send(Point(1, 2))
            writer.close()
            return int, (3,)

    writer.send(Busy())
    assert [reader.recv(), reader.recv()] == [(1, 2), 3]


def test_damaged_frames_and_pickles_raise():
    near, far = fastbox.Link.pair()
    near.send(b"\xff" * 12 + b"fbP5", tag=255)
    with pytest.raises(fastbox.Corrupt):
        far.recv()
    reader, writer = mp.Pipe()
    for body in [b"(" * 8000, b"X\xff\xff\xff\xff", b"(N\x93t.", b"(Nd.", b"((lNd.", b""]:
        writer.send_bytes(b"\x80\x05" + body)
        with pytest.raises((pickle.UnpicklingError, EOFError, TypeError)):
            reader.recv()
