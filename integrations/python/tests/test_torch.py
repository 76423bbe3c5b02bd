"""PyTorch's tensors, its loader, and its distributed package."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import fastbox.multiprocessing as mp
from support import is_in_shared_memory, needs_root, start, succeeds

torch = pytest.importorskip("torch", reason="NOT TRIED: PyTorch is not installed")
PROGRAMS = Path(__file__).with_name("pytorch")


def run_isolated(setup, program, *arguments):
    """Runs a program with mounts and a network of its own."""
    script = f'ip link set lo up && {setup} && exec "$@"'
    command = [
        "unshare",
        "-mn",
        "sh",
        "-c",
        script,
        "-",
        sys.executable,
        PROGRAMS / program,
        *arguments,
    ]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    return subprocess.run(command, capture_output=True, text=True, env=environment, check=False)


class Subclass(torch.Tensor):
    pass


def test_tensors_of_every_kind_arrive_without_torchs_shared_files():
    dense, items = torch.rand(100, 100), mp.Queue()
    tensors = [dense, dense.T, dense[::3, 5], dense.bfloat16(), dense > 0.5, torch.tensor(1.5)]
    tensors += [
        dense.cfloat().conj(),
        torch.zeros(0, 3),
        dense.to_sparse(),
        torch.nn.Parameter(dense),
    ]
    tensors += [dense.clone().requires_grad_(), dense.clone().as_subclass(Subclass)]
    items.put(tensors)
    arrived = items.get_nowait()
    for copy, tensor in zip(arrived, tensors, strict=True):
        assert (type(copy), copy.requires_grad) == (type(tensor), tensor.requires_grad)
        torch.testing.assert_close(copy, tensor, rtol=0, atol=0)
    assert is_in_shared_memory(arrived[0].data_ptr())
    assert not dense.is_shared() and not tensors[-1].is_shared()


def test_a_tensor_that_the_program_has_shared_stays_shared():
    tensor, items = torch.zeros(4).share_memory_(), mp.Queue()
    items.put(tensor)
    succeeds(start(lambda: items.get().add_(1)))
    assert tensor.tolist() == [1] * 4


def test_torch_shares_arrays_and_messages():
    import fastbox

    near, far = fastbox.Link.pair()
    near.send(torch.ones(1 << 16).numpy())
    near.send(bytes(1 << 16))
    for arrived in [far.recv(), far.recv()]:
        torch.from_dlpack(arrived)[7] = 5
        assert arrived[7] == 5


SMALL = "mount -t tmpfs -o size=1m none /dev/shm && ulimit -n 256"


@needs_root
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_loader_runs_with_a_tiny_dev_shm_and_few_descriptors(method):
    done = run_isolated(SMALL, "loading.py", "fastbox.torch", method)
    assert done.returncode == 0, done.stderr


@needs_root
def test_torchs_own_loader_does_not():
    done = run_isolated(SMALL, "loading.py", "torch.utils.data", "fork")
    assert done.returncode != 0 and ("shm" in done.stderr or "shared memory" in done.stderr)


@needs_root
@pytest.mark.parametrize("ranks", ["2", "3"])
def test_collectives_and_training_give_what_gloo_gives(ranks):
    done = run_isolated("true", "distributing.py", ranks)
    assert done.returncode == 0, done.stderr
