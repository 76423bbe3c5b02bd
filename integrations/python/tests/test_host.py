"""The process around the package: signals, threads, users, limits and closed streams."""

import itertools
import os
import signal
import sys
import sysconfig
import threading
import time

import numpy
import pytest

import fastbox
import fastbox.multiprocessing as mp
from fastbox import Group, Link, Listener
from fastbox.rpc import Client, Server
from fastbox.topic import Publisher, Subscriber
from support import PATIENCE, needs_root, run_python, running, start, succeeds, unique_name

NOBODY = 54321


def flood(send):
    for _ in itertools.count():
        send(bytes(8000))


def two_ranks(name):
    other = []
    thread = threading.Thread(target=lambda: other.append(Group.join(name, 1, 2)))
    thread.start()
    own = Group.join(name, 0, 2)
    thread.join()
    return own, other


def stalled_client(name):
    server, clients = Server.bind(name), []
    thread = threading.Thread(target=lambda: clients.append(Client.connect(name)))
    thread.start()
    while thread.is_alive():
        pytest.raises(TimeoutError, server.recv, 0.01)
    return clients[0], server


def filled(items):
    items.put(1)
    return items


# Each makes some objects from a name, and then waits on them for ever.
WAITS = {
    "get": (lambda _: mp.Queue(), lambda it: it.get()),
    "put": (lambda _: filled(mp.Queue(1)), lambda it: it.put(2)),
    "join": (lambda _: filled(mp.JoinableQueue()), lambda it: it.join()),
    "poll": (lambda _: mp.Pipe(), lambda it: it[0].poll(None)),
    "pipe send": (lambda _: mp.Pipe(), lambda it: flood(it[0].send)),
    "recv": (lambda _: Link.pair(), lambda it: it[0].recv()),
    "send": (lambda _: Link.pair(), lambda it: flood(it[0].send)),
    "accept": (Listener.bind, lambda it: it.accept()),
    "connect": (lambda name: (name, Listener.bind(name)), lambda it: Link.connect(it[0])),
    "subscribe": (Subscriber.open, lambda it: it.recv()),
    "publish": (
        lambda name: (Subscriber.open(name), Publisher.open(name)),
        lambda it: flood(it[1].send),
    ),
    "serve": (Server.bind, lambda it: it.recv()),
    "call": (stalled_client, lambda it: it[0].call("hello")),
    "start": (stalled_client, lambda it: flood(lambda data: it[0].start(data, 1e6))),
    "join a group": (str, lambda name: Group.join(name, 0, 2, timeout=1e6)),
    "collective": (two_ranks, lambda it: it[0].all_reduce(numpy.ones(1 << 20))),
}


@pytest.mark.parametrize("name", WAITS)
def test_every_wait_releases_the_gil_and_answers_ctrl_c(name):
    def child():
        make, wait = WAITS[name]
        objects = make(unique_name())
        signal.signal(signal.SIGINT, signal.default_int_handler)
        # The timer's thread can send the signal only if the wait lets it run.
        threading.Timer(0.15, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            wait(objects)

    succeeds(start(child))


def test_ctrl_c_ends_a_program_that_connects_in_a_task():
    code = f"""
        import asyncio, os, signal, threading, fastbox
        threading.Timer(0.15, os.kill, (os.getpid(), signal.SIGINT)).start()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            asyncio.run(fastbox.Link.connect_async("{unique_name()}", timeout=1e9))
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert run_python(code) == "interrupted\n"


def test_ctrl_c_just_after_a_send_without_a_copy_is_raised():
    code = """
        import signal, sys, fastbox
        def interrupt(frame, *_):
            if frame.f_code.co_name == "give_up":
                signal.raise_signal(signal.SIGINT)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        near, far = fastbox.Link.pair()
        array = fastbox.empty(1 << 20, "u1", to=near)
        sys.settrace(interrupt)
        try:
            near.send(array)
        except KeyboardInterrupt:
            print(array.flags.writeable, len(far.recv(0)))
    """
    assert run_python(code) == "False 1048576\n"


def test_a_storm_of_signals_neither_ends_nor_stretches_a_wait():
    def child():
        handled, (near, _far) = [], Link.pair()
        signal.signal(signal.SIGALRM, lambda *_: handled.append(1))
        signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
        began = time.monotonic()
        pytest.raises(TimeoutError, near.recv, 0.3)
        assert time.monotonic() - began >= 0.3 and handled

    succeeds(start(child))


def test_a_signal_handler_may_use_or_close_what_is_being_waited_on():
    def during(handler, wait):
        signal.signal(signal.SIGALRM, lambda *_: handler())
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        return wait()

    def child():
        items, (near, _far), (group, _other) = mp.Queue(), Link.pair(), two_ranks(unique_name())
        assert during(lambda: items.put("woken"), items.get) == "woken"
        pytest.raises(fastbox.InvalidInput, during, near.close, near.recv)
        with pytest.raises(RuntimeError, match="signal handler"):
            during(group.barrier, group.barrier)

    succeeds(start(child))


def test_the_interpreter_exits_while_threads_wait():
    run_python("""
        import threading, time, fastbox, fastbox.multiprocessing as mp
        items, links = mp.Queue(), fastbox.Link.pair()
        join = lambda: fastbox.Group.join(f"alone-{time.time()}", 0, 2)
        for wait in [items.get, links[0].recv, join, lambda: [items.put(1j) for _ in iter(int, 1)]]:
            threading.Thread(target=wait, daemon=True).start()
        class Slow:
            def __del__(self, sleep=time.sleep): sleep(0.2)
        slow = Slow()
        time.sleep(0.05)
    """)


@pytest.mark.skipif(
    not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="NOT TRIED: it has a GIL"
)
def test_the_module_leaves_the_gil_off():
    assert not sys._is_gil_enabled()


def test_objects_that_other_threads_change_meanwhile_do_no_harm():
    items, changing, is_over = mp.Queue(), [{}, [], bytearray()], threading.Event()

    def change():
        while not is_over.is_set():
            for number in range(50):
                changing[0][number] = number
                changing[1].append(number)
            changing[0].clear()
            changing[1].clear()

    thread = threading.Thread(target=change)
    thread.start()
    try:
        for _ in range(20_000):
            items.put(changing[:2])
            assert all(key == value for key, value in items.get_nowait()[0].items())
    finally:
        is_over.set()
        thread.join()


def test_prints_reach_no_queue_when_the_standard_streams_are_closed():
    run_python("""
        import os, numpy, fastbox, fastbox.futures, fastbox.multiprocessing as mp
        os.closerange(0, 3)
        items, (near, far) = mp.Queue(), mp.Pipe()
        far.fileno()
        items.put(numpy.ones(1 << 16))
        executor = fastbox.futures.ProcessPoolExecutor(1)
        assert not any(os.path.exists(f"/proc/self/fd/{fd}") for fd in range(3))
        assert items.get().all() and not far.poll()
    """)


def test_running_out_of_descriptors_is_an_error_that_names_the_limit():
    run_python("""
        import resource, fastbox, fastbox.multiprocessing as mp
        for limit in range(60, 80):
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, 80))
            queues = []
            try:
                while True:
                    queues.append(mp.Queue())
            except OSError as error:
                assert "ulimit -n" in str(error), error
            queues[0].put("still works")
            assert queues[0].get() == "still works"
    """)


@needs_root
def test_queues_and_the_executor_need_no_dev_shm():
    code = """
        import numpy, fastbox.futures, fastbox.multiprocessing as mp
        with mp.Pool(1) as pool, fastbox.futures.ProcessPoolExecutor(1) as executor:
            assert pool.apply(len, [numpy.ones(1 << 20)]) == executor.submit(abs, 1 << 20).result()
        mp.JoinableQueue(3).put(1)
    """
    run_python(
        code, "unshare", "-m", "sh", "-c", 'mount -t tmpfs -o ro none /dev/shm && exec "$@"', "-"
    )


@needs_root
def test_a_child_that_drops_root_still_uses_its_queue():
    items = mp.Queue()
    succeeds(start(lambda: (os.setuid(NOBODY), items.put(numpy.ones(1 << 16)))))
    assert items.get().all()


class Trap:
    def __reduce__(self):
        return os._exit, (99,)


@needs_root
def test_another_users_pickle_is_loaded_only_if_that_was_asked_for():
    name, allowed = unique_name(), {"allow_user": [0, NOBODY], "timeout": PATIENCE}

    def stranger():
        os.setuid(NOBODY)
        for payload in [Trap(), ["fine"]]:
            link = Link.connect(name, **allowed)
            link.send(payload)
            link.send(b"bytes")
            assert list(link) == []
        with pytest.raises(PermissionError):
            Client.connect(f"{name}-calls", **allowed).call(Trap())
        with Publisher.open(f"{name}-topic", **allowed) as publisher:
            publisher.wait_for_subscribers(1, PATIENCE)
            publisher.send(Trap())

    def host():
        with Listener.bind(name, **allowed) as listener, listener.accept() as link:
            with pytest.raises(PermissionError, match="allow_pickle") as raised:
                link.recv()
            assert b"_exit" in bytes(raised.value.message) and link.recv() == b"bytes"
            listener.close()
        with Listener.bind(name, allow_pickle=True, **allowed).accept() as link:
            assert (link.recv(), link.recv()) == (["fine"], b"bytes")
        request = Server.bind(f"{name}-calls", **allowed).recv()
        pytest.raises(PermissionError, lambda: request.payload)
        request.reply(Trap())
        pytest.raises(PermissionError, Subscriber.open(f"{name}-topic", **allowed).recv)

    with running(host), running(stranger):
        pass


def test_pickles_can_be_refused_from_everyone():
    near, far = Link.pair(allow_pickle=False)
    near.send(Trap())
    with pytest.raises(fastbox.PermissionDenied):
        far.recv()
