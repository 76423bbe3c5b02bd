"""Loads images with the `DataLoader` of the module that is named, and keeps every batch."""

import importlib
import sys

import numpy
import torch
from torch.utils.data import default_collate
from torch.utils.data._utils import collate


class Images:
    def __len__(self):
        return 1600

    def __getitem__(self, index):
        size = 400 if index < 16 else 40
        return {"image": torch.full((3, size, size), float(index)), "mask": numpy.full(3000, index)}


def stack(samples):
    return {"image": torch.stack([it["image"] for it in samples]), "mask": [samples[-1]["mask"]]}


def default_and_more(samples):
    return default_collate(samples) | {"count": len(samples)}


def main(module, method):
    for collate_fn, workers in [
        (None, 8 if method == "fork" else 2),
        (stack, 1),
        (default_and_more, 1),
    ]:
        options = {"collate_fn": collate_fn, "multiprocessing_context": method, "timeout": 60}
        loader = module.DataLoader(
            Images(), 4, num_workers=workers, persistent_workers=True, **options
        )
        for _ in range(2):
            batches = list(loader)
            assert len(batches) == 400
            for number, batch in enumerate(batches):
                assert batch["image"][:, -1, -1, -1].tolist() == list(
                    range(4 * number, 4 * number + 4)
                )
                assert batch["mask"][-1][-1] == 4 * number + 3
                batch["image"].zero_()
    if method == "fork":
        collate.default_collate_fn_map[torch.Tensor] = lambda batch, **_: torch.cat(batch)
        (batch,) = module.DataLoader([torch.ones(2), torch.ones(3)], 2, num_workers=1)
        assert batch.shape == (5,)


if __name__ == "__main__":
    main(importlib.import_module(sys.argv[1]), sys.argv[2])
