"""Groups of three real processes."""

import array
import os
import threading

import numpy
import pytest
from numpy.testing import assert_array_equal

import fastbox
from support import PATIENCE, run_python, start, succeeds, unique_name

SIZE = 3


def everywhere(body):
    name = unique_name()

    def join(rank):
        with fastbox.Group.join(name, rank, SIZE, timeout=PATIENCE) as group:
            body(group, rank)

    for process in [start(join, rank) for rank in range(SIZE)]:
        succeeds(process)


def test_reductions_of_every_type():
    ops = {"sum": numpy.add, "product": numpy.multiply, "min": numpy.minimum, "max": numpy.maximum}
    bitwise = {"and": numpy.bitwise_and, "or": numpy.bitwise_or, "xor": numpy.bitwise_xor}

    def body(group, rank):
        for dtype in "bBhHiIlLefd?FD":
            usable = (
                {"sum": numpy.add} if dtype in "FD" else ops if dtype in "efd" else ops | bitwise
            )
            for name, op in usable.items():
                for length in [0, 3, 100_000]:
                    ranks = (numpy.arange(SIZE * length).reshape(SIZE, length) % 5).astype(dtype)
                    data = ranks[rank].copy()
                    group.all_reduce(data, name)
                    assert_array_equal(data, op.reduce(ranks, dtype=dtype))

    everywhere(body)


def test_each_collective_puts_its_blocks_in_place():
    def body(group, rank):
        mine, all_, three = numpy.full(2, rank + 1), numpy.zeros(6, int), numpy.zeros(3, int)
        group.all_gather(mine, all_)
        assert all_.tolist() == [1, 1, 2, 2, 3, 3]
        group.reduce_scatter(all_, mine)
        assert mine.tolist() == [3 * rank + 3] * 2
        group.scan(mine)
        assert mine[0] == [3, 9, 18][rank]
        group.gather(1, mine, all_ if rank == 1 else None)
        group.scatter(1, all_[::-1].copy() if rank == 1 else None, mine)
        assert mine[0] == [18, 9, 3][rank]
        group.reduce(2, mine, "max")
        assert mine[0] == [18, 9, 18][rank]
        three[:] = numpy.arange(3) + 10 * rank
        group.all_to_all(three, three)
        assert three.tolist() == [rank, rank + 10, rank + 20]

        text, records = bytearray(b"%d!" % rank), numpy.full(2, rank, "i1, f8")
        group.broadcast(2, text)
        group.broadcast(1, records)
        assert text == b"2!" and records.tolist() == [(1, 1.0)] * 2

    everywhere(body)


def test_blocks_that_differ_in_length():
    def body(group, rank):
        counts, mine, all_ = [1, 2, 3], numpy.full(rank + 1, 1j * rank), numpy.zeros(6, complex)
        group.all_gather_varying(mine, all_, counts)
        assert all_.imag.tolist() == [0, 1, 1, 2, 2, 2]
        group.reduce_scatter_varying(all_, mine, counts)
        group.gather_varying(0, mine, all_, counts)
        group.scatter_varying(0, all_ * 2, mine, counts)
        assert mine.tolist() == [6j * rank] * (rank + 1)
        into = array.array("i", [0] * 6)
        group.all_to_all_varying(
            array.array("i", [rank] * 3 * (rank + 1)), into, [rank + 1] * 3, counts
        )
        assert list(into) == [0, 1, 1, 2, 2, 2]

    everywhere(body)


def test_teams_and_messages():
    def body(group, rank):
        with group.split(rank % 2, -rank + SIZE) as team:
            assert (team.size, team.world_rank(0)) == [(2, 2), (1, 1), (2, 2)][rank]
        group.send((rank + 1) % SIZE, numpy.full(1 << 18, rank))
        assert group.recv_from((rank - 1) % SIZE)[-1] == (rank - 1) % SIZE
        group.barrier()
        group.send(rank, "note")
        assert group.recv() == (rank, "note")
        group.barrier()

    everywhere(body)


def test_objects_are_refused_also_in_a_field_that_a_view_hides():
    def body(group, rank):
        records = numpy.zeros(4, [("x", "i8"), ("name", "O"), ("y", "i8")])
        for data in [records, records[["x"]]]:
            with pytest.raises(fastbox.InvalidInput, match="Python objects"):
                group.broadcast(0, data)

    everywhere(body)


def test_a_view_of_some_fields_is_refused_since_it_would_overwrite_the_others():
    def body(group, rank):
        records = numpy.full(4, rank, [("x", "i8"), ("kept", "i8"), ("y", "i8")])
        with pytest.raises(fastbox.InvalidInput, match="some fields"):
            group.broadcast(0, records[["x", "y"]])
        group.broadcast(1, copy := records[["x", "y"]].copy())
        assert copy.tolist() == [(1, 1)] * 4
        group.broadcast(2, records[1:])
        assert records["kept"].tolist() == [rank, 2, 2, 2]

    everywhere(body)


def test_an_array_that_only_pretends_to_take_items_is_not_written():
    class Immutable:
        """As JAX's arrays of bfloat16 are."""

        def __dlpack__(self):
            return numpy.ones(1).__dlpack__()

        def __setitem__(self, index, value):
            raise TypeError

    def body(group, rank):
        with pytest.raises(fastbox.InvalidInput, match="read-only"):
            group.all_reduce(Immutable())
        group.all_gather(Immutable(), all_ := numpy.zeros(SIZE))
        assert all_.tolist() == [1] * SIZE

    everywhere(body)


def test_one_ranks_bad_argument_is_an_error_on_all_and_the_group_goes_on():
    good = numpy.zeros(4)
    bad = [numpy.zeros(5), numpy.zeros(4, "f4"), numpy.zeros(8)[::2], bytes(32), "text", None]
    bad += [numpy.zeros(4, object), numpy.zeros(33, "u1")[1:].view("f8"), numpy.zeros(4, "S8")]

    def body(group, rank):
        for data in bad:
            with pytest.raises((ValueError, TypeError)):
                group.all_reduce(data if rank == 1 else good)
        for call in [lambda: group.broadcast(-1, good), lambda: group.all_reduce(good, "mean")]:
            with pytest.raises(fastbox.InvalidInput):
                call()
        group.all_reduce(ones := numpy.ones(1))
        assert ones == SIZE

    everywhere(body)


def test_a_death_names_its_rank():
    def body(group, rank):
        if rank == 1:
            os._exit(0)
        with pytest.raises(fastbox.PeerDied) as raised:
            group.all_reduce(numpy.ones(4))
        assert raised.value.rank == 1

    everywhere(body)


def test_from_env():
    variables = ["FASTBOX_RANK=0", "FASTBOX_SIZE=1", f"FASTBOX_JOB={unique_name()}"]
    assert (
        run_python("import fastbox; print(fastbox.Group.from_env().size)", "env", *variables)
        == "1\n"
    )


def test_absurd_counts_and_immutable_tensors_are_errors_on_all():
    pyarrow = pytest.importorskip("pyarrow", reason="NOT TRIED: it needs pyarrow")

    def body(group, rank):
        mine, all_ = numpy.ones(1), numpy.zeros(SIZE)
        with pytest.raises(ValueError):
            group.all_gather_varying(mine, all_, range(2**50) if rank == 1 else [1] * SIZE)
        with pytest.raises(ValueError):
            group.all_reduce(pyarrow.array([1.0]) if rank == 1 else mine)
        group.all_gather(pyarrow.array([2.0]), all_)
        assert all_.tolist() == [2] * SIZE

    everywhere(body)


def test_a_thread_that_waits_to_receive_lets_another_send():
    def body(group, rank):
        if rank == 0:
            waiting = threading.Thread(target=group.recv)
            waiting.start()
            for number in range(20):
                group.send(1, number, timeout=PATIENCE)
            waiting.join()
        elif rank == 1:
            assert [group.recv_from(0) for _ in range(20)] == list(range(20))
            group.send(0, "done")
        group.barrier()

    everywhere(body)
