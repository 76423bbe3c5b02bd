"""Builds the models, runs one, and reads what it reports."""

from __future__ import annotations

import json
import os
import re
import subprocess
import time
from dataclasses import dataclass

from source import ROOT, Atomic, Site

TIMEOUT_SECONDS = 600


@dataclass(frozen=True)
class Model:
    """A model that has passed, and the atomic operations that it ran, by file, line and name."""

    name: str
    seconds: float
    executions: int
    faults: int
    reached: frozenset[tuple[str, int, str]]
    # Those that ran outside `model::unexplored`.
    explored: frozenset[tuple[str, int, str]]

    def reaches(self, site: Site) -> bool:
        return any(file == site.file and line in site.lines for file, line, _ in self.reached)

    def explores(self, atomic: Atomic) -> bool:
        return any((atomic.file, line, atomic.operation) in self.explored for line in atomic.lines)


def build() -> str:
    command = "cargo test -p fastbox --release --test loom --no-run --message-format=json"
    defaults = {"RUSTFLAGS": "--cfg fastbox_loom", "CARGO_TARGET_DIR": "target/loom"}
    environment = {**defaults, **os.environ}
    built = subprocess.check_output(command.split(), cwd=ROOT, env=environment, text=True)
    messages = [json.loads(line) for line in built.splitlines()]
    return str(ROOT / next(each["executable"] for each in messages if each.get("executable")))


def run(
    binary: str, model: str, seconds: float, **variables: str
) -> subprocess.CompletedProcess[str] | None:
    """Returns None if the model takes longer than `seconds`."""
    try:
        return subprocess.run(
            [binary, "--exact", model, "--nocapture"],
            env={**os.environ, "RUST_BACKTRACE": "0", **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=seconds,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return None


def model_names(binary: str) -> list[str]:
    """All but the checker's own tests, some of which are meant to fail."""
    listed = subprocess.check_output([binary, "--list"], text=True)
    return re.findall(r"^(?!checker::)(\S+): test$", listed, re.MULTILINE)


def measure(binary: str, name: str) -> Model | None:
    """Runs a model with nothing weakened. If it fails, prints why and returns None."""
    began = time.monotonic()
    result = run(binary, name, TIMEOUT_SECONDS, LOOM_SITES="1")
    if result is None:
        print(f"FAILED    {name} takes over {TIMEOUT_SECONDS} s; give it fewer preemptions")
        return None
    if result.returncode != 0:
        print(f"{result.stdout}\nFAILED    {name}; repeat it with: {binary} --exact {name}")
        return None
    counts = re.findall(r"explored: (\d+) executions, (\d+) faults", result.stdout)
    reports = re.findall(r"reached: (\S+):(\d+) (\w+) (\S+)", result.stdout)
    phases = [((file, int(line), operation), phase) for file, line, operation, phase in reports]
    return Model(
        name=name,
        seconds=time.monotonic() - began,
        executions=sum(int(executions) for executions, _ in counts),
        faults=sum(int(faults) for _, faults in counts),
        reached=frozenset(site for site, _ in phases),
        explored=frozenset(site for site, phase in phases if phase == "Explored"),
    )
