"""Runs the same collectives and the same training over gloo and over fastbox, and compares them."""

import sys
import tempfile

import torch
from torch import distributed as dist
from torch.nn.parallel import DistributedDataParallel


def collectives(rank, size):
    def mine(*shape, dtype=torch.float32):
        return (torch.arange(torch.Size(shape).numel()) % 3 + rank + 1).reshape(shape).to(dtype)

    def after(call, result, *arguments, **options):
        call(result, *arguments, **options)
        return result

    def blanks():
        return [torch.zeros(5) for _ in range(size)]

    op, is_root = dist.ReduceOp, rank == 1
    for dtype in [torch.float64, torch.bfloat16, torch.int64, torch.uint8]:
        for kind in [op.SUM, op.PRODUCT, op.MIN, op.MAX]:
            yield after(dist.all_reduce, mine(7, dtype=dtype), kind)
    yield after(dist.all_reduce, mine(3, dtype=torch.int32), op.BXOR)
    yield after(dist.all_reduce, mine(3, dtype=torch.complex64))
    yield after(dist.all_reduce, mine(3, dtype=torch.bool), op.MAX)
    yield after(dist.all_reduce, mine(3), op.AVG)
    yield after(dist.all_reduce, mine(1 << 21))
    yield after(dist.all_reduce, mine(4, 3).T)
    yield dist.all_reduce(mine(3), async_op=True).get_future().wait()
    yield after(dist.broadcast, mine(100_000), 1)
    yield after(dist.reduce, mine(5), 1) * is_root
    yield after(dist.all_gather, blanks(), mine(5))
    yield after(dist.all_gather_into_tensor, torch.zeros(size * 5), mine(5))
    yield after(dist.all_gather_into_tensor, torch.zeros(size), (mine(1) * 1j).conj().imag)
    dist.gather(mine(5), gathered := blanks() if is_root else None, 1)
    yield gathered
    yield after(dist.scatter, mine(5), [mine(5) * it for it in range(size)] if is_root else None, 1)
    yield after(dist.reduce_scatter_tensor, torch.zeros(5), mine(size * 5))
    yield after(dist.reduce_scatter, torch.zeros(5), [mine(5) * it for it in range(size)])
    yield after(dist.all_to_all_single, torch.zeros(size, 2), mine(size, 2))
    rows = list(range(1, size + 1))
    yield after(
        dist.all_to_all_single,
        torch.zeros(sum(rows), 2),
        mine(size * (rank + 1), 2),
        rows,
        [rank + 1] * size,
    )
    dist.all_gather_object(objects := [None] * size, {"rank": rank})
    yield objects

    sends = [dist.isend(mine(1 << 20) * tag, (rank + 1) % size, tag=tag) for tag in (1, 2)]
    for tag in (2, 1):
        yield after(dist.recv, torch.zeros(1 << 20), (rank - 1) % size, tag=tag)
    for send in sends:
        send.wait()
    team = dist.new_group([0, size - 1])
    if rank in (0, size - 1):
        yield after(dist.all_reduce, mine(3), group=team)
    dist.barrier()


def losses(rank):
    # The ranks start with different weights, which the wrapper has to make equal.
    torch.manual_seed(rank)
    nn = torch.nn
    model = DistributedDataParallel(
        nn.Sequential(nn.Linear(8, 32), nn.BatchNorm1d(32), nn.Tanh(), nn.Linear(32, 1))
    )
    optimizer, inputs = torch.optim.SGD(model.parameters(), 0.05), torch.randn(64, 8)
    for _ in range(40):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True))
        loss.backward()
        optimizer.step()
        yield loss.item()


def compare(rank, size, folder):
    results = []
    for backend in ["fastbox", "gloo"]:
        dist.init_process_group(backend, f"file://{folder}/{backend}", rank=rank, world_size=size)
        assert dist.get_backend() == backend
        results.append((list(collectives(rank, size)), list(losses(rank))))
        dist.destroy_process_group()
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-6)
    trained = results[0][1]
    assert trained[-1] < trained[0] / 10
    assert size > 2 or trained == results[1][1]


if __name__ == "__main__":
    size = int(sys.argv[1])
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(compare, (size, folder), size, start_method="fork")
