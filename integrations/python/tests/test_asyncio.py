"""Tasks. The timer that covers for other threads is off, so that a lost wake-up hangs."""

import asyncio
import random

import numpy
import pytest

import fastbox
from fastbox import Link, Listener, _asyncio
from fastbox.rpc import Client, Server
from fastbox.topic import Publisher, Subscriber
from support import PATIENCE, count_descriptors, running, unique_name


@pytest.fixture
def run(monkeypatch):
    monkeypatch.setattr(_asyncio, "LONGEST_SLEEP", 10 * PATIENCE)
    return lambda main: asyncio.run(asyncio.wait_for(main(), PATIENCE))


def test_a_server_of_links_and_its_clients_share_a_loop(run):
    name = unique_name()

    async def echo(link):
        async with link:
            async for message in link:
                await link.send_async(message)

    async def ask(number):
        async with await Link.connect_async(name) as link:
            for length in [1, 1 << 17] * 20:
                await link.send_async(numpy.full(length, number))
                assert (await link.recv_async()).sum() == length * number

    async def main():
        with Listener.bind(name) as listener:
            async with asyncio.TaskGroup() as tasks:
                for number in range(4):
                    tasks.create_task(ask(number))
                    tasks.create_task(echo(await anext(aiter(listener))))

    run(main)


def test_many_tasks_send_into_a_full_link_and_many_receive(run):
    near, far = Link.pair(fifo_size=16 << 10)

    async def send(numbers):
        for number in numbers:
            await near.send_async((number, bytes(1000)))

    async def receive():
        return [number async for number, _ in far]

    async def main():
        receivers = asyncio.gather(*(receive() for _ in range(5)))
        await asyncio.gather(*(send(range(first, 5000, 5)) for first in range(5)))
        near.close()
        assert sorted(it for part in await receivers for it in part) == list(range(5000))

    run(main)


def test_receives_that_time_out_or_are_cancelled_lose_nothing(run):
    name = unique_name()

    def send():
        with Link.connect(name, timeout=PATIENCE) as link:
            for number in range(500):
                link.send(number)
                link.recv()

    async def main():
        link = await Listener.bind(name).accept_async()
        with pytest.raises(fastbox.TimedOut):
            await silent.recv_async(0.01)
        arrived, descriptors = [], []
        while len(arrived) < 500:
            try:
                async with asyncio.timeout(random.random() * 1e-4):
                    arrived.append(await link.recv_async())
                link.send(None)
            except TimeoutError:
                descriptors.append(count_descriptors())
        assert arrived == list(range(500))
        assert max(descriptors, default=0) - min(descriptors, default=0) <= 2

    silent, _peer = Link.pair()
    with running(send):
        run(main)


def test_a_topic(run):
    name = unique_name()

    async def publish():
        with Publisher.open(name) as publisher:
            await publisher.wait_for_subscribers_async(1)
            for number in range(3000):
                await publisher.send_async((number, bytes(4000)))

    async def main():
        task, expected = asyncio.create_task(publish()), iter(range(3000))
        await asyncio.sleep(0)
        with Subscriber.open(name) as subscriber:
            async for number, _ in subscriber:
                assert number == next(expected)
                if number == 2999:
                    return await task

    run(main)


def test_thousands_of_calls_at_once_parts_and_cancellation(run):
    name, kept = unique_name(), asyncio.Queue()

    async def answer(request):
        if request.payload == "keep":
            kept.put_nowait(request)
        elif request.payload == "parts":
            for number in range(1000):
                await request.send_part_async(number)
            request.finish()
        else:
            await asyncio.sleep(random.random() * 0.02)
            request.reply(-request.payload)

    async def serve(server):
        async with asyncio.TaskGroup() as tasks:
            async for request in server:
                tasks.create_task(answer(request))

    async def main():
        with Server.bind(name) as server:
            serving = asyncio.create_task(serve(server))
            client = await Client.connect_async(name)
            assert await asyncio.gather(*map(client.call_async, range(3000))) == [
                -it for it in range(3000)
            ]
            assert [part async for part in await client.start_async("parts")] == list(range(1000))
            with pytest.raises(TimeoutError):
                await client.call_async("keep", timeout=0.01)
            assert (await kept.get()).is_cancelled()
            serving.cancel()

    run(main)


def test_closing_ends_a_tasks_wait():
    async def main():
        near, _far = Link.pair()
        asyncio.get_running_loop().call_later(0.01, near.close)
        with pytest.raises(ValueError, match="closed"):
            await near.recv_async(PATIENCE)

    asyncio.run(main())
