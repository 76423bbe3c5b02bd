"""Arrays: how often they are copied, who may write them, and how long they last."""

import gc
import os
import pickle
import tracemalloc

import numpy
import pytest

import fastbox
import fastbox.multiprocessing as mp
from fastbox.futures import ProcessPoolExecutor
from support import (
    count_descriptors,
    eventually,
    is_in_shared_memory,
    mappings,
    running,
    start,
    succeeds,
)

LEN = 1 << 18


@pytest.fixture(params=["pipe", "link"])
def ends(request):
    near, far = mp.Pipe() if request.param == "pipe" else fastbox.Link.pair()
    with near, far:
        yield near, far


def read_only(array):
    array.flags.writeable = False
    return array


def cube(dtype):
    return numpy.arange(64**3).astype(dtype).reshape(64, 64, 64)


KINDS = {
    "plain": lambda: cube("f8"),
    "read-only": lambda: read_only(cube("i4")),
    "fortran": lambda: cube("f4").T,
    "transposed": lambda: cube("u1").transpose(1, 0, 2),
    "strided": lambda: cube("i2")[::-1, 1:, ::2],
    "columns": lambda: cube("c16")[:, ::3, 5],
    "broadcast": lambda: numpy.broadcast_to(numpy.arange(7.0), (50_000, 7)),
    "dates": lambda: cube("M8[s]"),
    "big-endian": lambda: cube(">u4"),
    "text": lambda: cube("U3")[:, :, ::2],
    "records": lambda: cube([("a", "i1"), ("b", "f8")]),
    "unaligned": lambda: numpy.arange(6 << 20, dtype="u1")[1:-6].view("u1"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_an_array_inside_an_object_is_copied_once_and_arrives_writable(ends, kind):
    array = KINDS[kind]()
    ends[0].send(array[:1])
    ends[1].recv()
    tracemalloc.start()
    ends[0].send({"deep": [ValueError("it is in here", array)], "again": array})
    arrived = ends[1].recv()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    copy = arrived["again"]
    assert peak < array.nbytes // 2
    assert copy is arrived["deep"][0].args[1]
    assert copy.dtype == array.dtype and numpy.array_equal(copy, array)
    assert copy.flags.writeable and copy.flags.fnc == array.flags.fnc
    assert is_in_shared_memory(copy.ctypes.data) and copy.ctypes.data % 64 == 0
    copy[...] = copy.flat[1]
    assert numpy.array_equal(array, KINDS[kind]())


def test_small_odd_and_subclassed_arrays_arrive_too(ends):
    arrays = [numpy.array(3.0), numpy.zeros((0, 4)), read_only(numpy.arange(5)), numpy.ones(1023)]
    arrays += [numpy.array([{}, None]), numpy.ma.masked_equal(numpy.arange(LEN), 3)]
    for sent in [arrays, *([it] for it in arrays)]:
        ends[0].send(sent)
        for copy, array in zip(ends[1].recv(), sent, strict=True):
            assert repr(copy) == repr(array) and copy.flags.writeable


def test_recv_bytes_gives_an_ordinary_pickle():
    reader, writer = mp.Pipe()
    writer.send(cube("f4"))
    assert numpy.array_equal(pickle.loads(reader.recv_bytes()), cube("f4"))


@pytest.mark.parametrize("is_named", [True, False])
def test_an_array_from_empty_is_not_copied_and_becomes_its_receivers(ends, is_named):
    near, far = ends
    near.send(numpy.ones(LEN))
    far.recv()
    array = fastbox.empty((LEN, 2), "i4", to=near if is_named else None)
    array[:] = 1
    near.send({"image": array, "labels": numpy.arange(5000)})
    arrived = far.recv()
    arrived["image"][-1] = 2
    assert array[-1, 0] == 2 and arrived["labels"][-1] == 4999
    with pytest.raises(ValueError, match="read-only"):
        array[0] = 3

    near.send(array)
    second = far.recv()
    second[0] = 4
    assert (array[0, 0], second[-1, 0]) == (1, 2)


@pytest.mark.parametrize("make", [mp.Pool, ProcessPoolExecutor])
def test_an_array_can_be_made_for_the_tasks_of_a_pool(make):
    with make(1) as pool:
        array = fastbox.empty(LEN, to=pool)
        array[:] = 1
        assert list(pool.map(numpy.sum, [array])) == [LEN]
        assert not array.flags.writeable


def test_an_array_that_outlives_its_pool_keeps_little_else():
    with mp.Pool(2) as pool:
        channel_file = os.dup(pool._outqueue._reader._export()[0][2])
        kept = pool.map(numpy.ones, [2 * LEN] * 20, 1)[10]
    del pool
    gc.collect()
    with open(channel_file):
        assert os.fstat(channel_file).st_blocks * 512 < 3 * kept.nbytes


def test_empty_goes_to_the_queue_last_made_in_a_new_process():
    def child():
        items = mp.Queue()
        array = fastbox.empty(LEN)
        items.put(array)
        items.get()[0] = 7
        assert array[0] == 7

    stale, _ = mp.Pipe()
    stale.send(numpy.ones(LEN))
    stale.close()
    succeeds(start(child))


def test_an_array_from_empty_is_copied_where_it_cannot_be_given(ends):
    near, far = ends
    elsewhere, own = fastbox.empty(LEN, to=mp.Queue()), fastbox.empty(LEN, to=near)
    elsewhere[:] = own[:] = 1
    for sent in [[elsewhere], [own[1:]], [own, numpy.ones(8 * LEN)]]:
        near.send(sent)
        far.recv()[0][:] += 1
    assert (elsewhere == 1).all() and (own == 1).all() and own.flags.writeable


def test_a_write_through_an_old_view_reaches_no_other_message(ends):
    near, far = ends
    view = (array := fastbox.empty(LEN, to=near))[:]
    near.send(array)
    far.recv()
    for _ in range(5):
        near.send(numpy.ones(LEN))
        view[:] = 0
        assert (far.recv() == 1).all()


def test_empty_refuses_bad_arguments():
    items = mp.Queue()
    with pytest.raises(TypeError, match="Python objects"):
        fastbox.empty(LEN, object)
    with pytest.raises(TypeError, match="give a queue"):
        fastbox.empty(LEN, to="queue")
    with pytest.raises(ValueError, match="negative"):
        fastbox.empty((-LEN, -1), to=items)
    with pytest.raises((OSError, ValueError)):
        fastbox.empty(1 << 55, to=items)
    with pytest.raises((OSError, ValueError)):
        items.put(numpy.broadcast_to(1.0, 1 << 55))
    assert items.qsize() == 0


def test_arrays_outlive_their_sender_and_their_queue():
    items = mp.Queue()
    succeeds(start(lambda: [items.put(numpy.full(LEN, number)) for number in range(3)]))
    arrays = [items.get() for _ in range(3)]
    items.close()
    gc.collect()
    assert [array.sum() for array in arrays] == [0, LEN, 2 * LEN]


def test_a_forked_child_keeps_an_array_that_its_parent_has_dropped(ends):
    near, far = ends
    near.send(numpy.full(LEN, 7))
    kept, go = [far.recv(), fastbox.empty(LEN, to=near)], mp.Event()

    def check():
        go.wait()
        assert (kept[0] == 7).all()
        kept[0][0] = kept[1][0] = 8

    with running(check):
        del kept[0]
        for _ in range(10):
            near.send(numpy.zeros(LEN))
            far.recv()
        go.set()
    assert kept[0][0] == 8


def test_thousands_can_be_kept_without_a_descriptor_or_a_mapping_each(ends):
    near, far = ends
    before = count_descriptors(), len(mappings())
    kept = [(near.send(numpy.full(3000, number)), far.recv())[1] for number in range(10_000)]
    assert count_descriptors() - before[0] < 30 and len(mappings()) - before[1] < 100
    assert all(array[0] == array[-1] == number for number, array in enumerate(kept))


def test_the_memory_of_a_burst_goes_back():
    reader, writer = mp.Pipe(duplex=False)
    channel_file = reader._export()[0][2]
    kept = [(writer.send(numpy.ones(4 * LEN)), reader.recv())[1] for _ in range(16)]
    assert os.fstat(channel_file).st_blocks * 512 >= 128 << 20
    kept.clear()
    eventually(lambda: reader.poll(0.1) or os.fstat(channel_file).st_blocks * 512 < 1 << 20)


def test_a_message_of_more_than_4_gib():
    reader, writer = mp.Pipe(duplex=False)
    array = fastbox.empty((4 << 30) + 1, "u1", to=writer)
    array[-1] = 7
    writer.send(array)
    assert reader.recv()[4 << 30] == 7


def test_numpy_and_arrow_share_what_arrives(ends):
    pyarrow = pytest.importorskip("pyarrow", reason="NOT TRIED: pyarrow is not installed")
    near, far = ends
    table = pyarrow.table({"numbers": numpy.arange(LEN)})
    near.send([numpy.arange(LEN), table])
    array, arrived = far.recv()
    assert pyarrow.array(array).buffers()[1].address == array.ctypes.data
    assert numpy.from_dlpack(array).ctypes.data == array.ctypes.data
    assert arrived == table and is_in_shared_memory(arrived[0].chunk(0).buffers()[1].address)


def test_a_message_of_bytes_has_the_buffer_protocol_and_dlpack():
    near, far = fastbox.Link.pair()
    near.send(bytes(LEN))
    message = far.recv()
    shared = numpy.from_dlpack(message)
    assert is_in_shared_memory(shared.ctypes.data)
    memoryview(message)[5] = 9
    del message
    far.close()
    assert shared[5] == 9
