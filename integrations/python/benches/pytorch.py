"""PyTorch's loader and its collectives, with two forked workers or ranks of one thread each."""

import collections
import itertools
import tempfile
from functools import partial
from typing import Any

import torch
from torch import distributed

import fastbox.torch
from compare import Contenders
from transfers import FORK, WORKERS, seconds_each

BATCH, BATCHES = 32, 100

torch.set_num_threads(1)


class Images:
    """Images that are in memory already, as 3 x 224 x 224 floats, with a label each."""

    def __init__(self) -> None:
        self._images = torch.rand(4 * BATCH, 3, 224, 224)

    def __len__(self) -> int:
        return BATCH * BATCHES

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self._images[index % len(self._images)], index


def time_loader(kind: Any, images: Images) -> float:
    batches = iter(kind(images, BATCH, num_workers=WORKERS, multiprocessing_context="fork"))

    def run(times: int) -> None:
        collections.deque((batch.sum() for batch, _ in itertools.islice(batches, times)), maxlen=0)

    return seconds_each(BATCHES, run)


def loader() -> Contenders:
    images = Images()
    kinds = {"fastbox": fastbox.torch.DataLoader, "torch": torch.utils.data.DataLoader}
    return {name: partial(time_loader, kind, images) for name, kind in kinds.items()}


def time_all_reduce(backend: str, nbytes: int, count: int) -> float:
    times = FORK.SimpleQueue()

    def reduce(rank: int, folder: str) -> None:
        distributed.init_process_group(
            backend, f"file://{folder}/store", rank=rank, world_size=WORKERS
        )
        tensor = torch.zeros(nbytes // 4)

        def run(calls: int) -> None:
            for _ in range(calls):
                distributed.all_reduce(tensor)

        times.put(seconds_each(count, run))
        distributed.destroy_process_group()

    with tempfile.TemporaryDirectory() as folder:
        ranks = [FORK.Process(target=reduce, args=(rank, folder)) for rank in range(WORKERS)]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join()
            assert process.exitcode == 0
    return float(max(times.get() for _ in ranks))


def all_reduce(nbytes: int, count: int) -> Contenders:
    backends = {"fastbox": "fastbox", "torch with gloo": "gloo"}
    return {name: partial(time_all_reduce, it, nbytes, count) for name, it in backends.items()}


def short_all_reduce() -> Contenders:
    return all_reduce(8, 3000)


def long_all_reduce() -> Contenders:
    return all_reduce(16 << 20, 60)
