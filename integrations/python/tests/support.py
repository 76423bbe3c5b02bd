"""What the tests share."""

import contextlib
import os
import secrets
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

import fastbox.multiprocessing as mp

PATIENCE = 60
FORK = mp.get_context("fork")
METHODS = ["fork", "spawn", "forkserver"]

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="NOT TRIED: it needs root")


def unique_name():
    return f"pytest-{secrets.token_hex(6)}"


def start(target, *args, context=FORK):
    process = context.Process(target=target, args=args, daemon=True)
    process.start()
    return process


def succeeds(process):
    process.join(PATIENCE)
    assert process.exitcode == 0


@contextlib.contextmanager
def running(target, *args, context=FORK):
    """A child that must succeed by the end of the block."""
    process = start(target, *args, context=context)
    try:
        yield process
        succeeds(process)
    finally:
        process.kill()


def kill(process):
    process.kill()
    process.join()


def eventually(is_true):
    deadline = time.monotonic() + PATIENCE
    while not is_true():
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.002)


def state_of(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]


def run_python(code, *wrapper):
    """Runs a program that must succeed, and returns what it prints."""
    command = [*wrapper, sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def count_descriptors():
    return len(os.listdir("/proc/self/fd"))


def mappings(pid="self"):
    return Path(f"/proc/{pid}/maps").read_text().splitlines()


def find_mapping(address, pid="self"):
    """The line of the mapping that holds this address, and how far into it that lies."""
    for line in mappings(pid):
        start, end = (int(it, 16) for it in line.split()[0].split("-"))
        if start <= address < end:
            return line, address - start
    raise AssertionError("it is not mapped")


def is_in_shared_memory(address):
    return "memfd:fastbox" in find_mapping(address)[0]
