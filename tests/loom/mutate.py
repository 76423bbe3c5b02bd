#!/usr/bin/env python3
"""Weakens each release, acquire and fence of the library in turn, and expects a model to fail.

There is one build. Under the model, LOOM_WEAKEN names the line to weaken, and LOOM_SITES makes each
model print the lines that it reaches, so a mutant runs only against models that can notice it.
An ordering that no model can observe must be in unobservable.toml, with the reason.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import sys
import time
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
UNOBSERVABLE = Path(__file__).with_name("unobservable.toml")
ORDERING = re.compile(r"\b(Acquire|Release|AcqRel|SeqCst)\b")
MARK = re.compile(r"SYNC: ([\w-]+(?: [\w-]+)*)")
FUNCTION = re.compile(r"\b(?:fn|macro_rules!) (\w+)")
TESTS_BEGIN = re.compile(r"^#\[cfg\((all\()?test\b.*\n(#.*\n)*mod \w+ \{", re.MULTILINE)
# A SeqCst fence that is weakened where it is called.
CHEAP_FENCE = "fence_after_atomic"
PATIENCE = 600


@dataclass(frozen=True)
class Site:
    """An ordering in the source, and the lines from which loom may hear of it."""

    file: str
    line: int
    lines: range
    function: str
    ordering: str
    is_fence: bool
    mark: str | None

    def __str__(self) -> str:
        return f"{self.file}:{self.line} {self.function} ({self.mark})"

    def weakenings(self) -> list[str]:
        """The smallest steps down. A relaxed fence is no fence."""
        if self.ordering == "AcqRel":
            return ["Acquire", "Release"]
        return ["AcqRel"] if self.ordering == "SeqCst" and self.is_fence else ["Relaxed"]


@dataclass(frozen=True)
class Model:
    name: str
    seconds: float
    executions: int
    faults: int
    reached: frozenset[tuple[str, int]]

    def reaches(self, site: Site) -> bool:
        return any(file == site.file and line in site.lines for file, line in self.reached)


def sites_in(path: Path) -> Iterator[Site]:
    lines = TESTS_BEGIN.split(path.read_text())[0].splitlines()
    code = [re.sub(r'"[^"]*"|//.*', "", line).strip() for line in lines]
    function = ""
    for index, text in enumerate(code):
        function = next(iter(FUNCTION.findall(text)), function)
        ordering = ORDERING.search(text.replace(f"::{CHEAP_FENCE}()", "::fence(SeqCst)"))
        if not ordering or text.startswith("use ") or function == CHEAP_FENCE:
            continue
        first = index
        while code[first - 1] and not code[first - 1].endswith((";", "{", "}")):
            first -= 1
        # The mark is on the statement, or in a comment of its own next to it.
        beside = [lines[at] for at in (first - 1, index + 1) if at < len(code) and not code[at]]
        mark = MARK.search("\n".join([*reversed(lines[first : index + 1]), *beside]))
        is_constant = re.search(r"\bconst \w+: Ordering", text)
        yield Site(
            file=str(path.relative_to(ROOT)),
            line=index + 1,
            lines=range(1, len(lines) + 1) if is_constant else range(first + 1, index + 2),
            function=function,
            ordering=ordering[1],
            is_fence=bool(re.search(r"\bfence\w*\(", text)),
            mark=mark[1] if mark else None,
        )


def find_sites() -> list[Site]:
    def ships(path: Path) -> bool:
        return path.name != "tests.rs" and not path.is_relative_to(ROOT / "src/sys/model")

    paths = filter(ships, sorted(ROOT.glob("src/**/*.rs")))
    return [site for path in paths for site in sites_in(path)]


def check_marks(sites: list[Site]) -> Iterator[str]:
    orderings = defaultdict(set)
    for site in sites:
        orderings[site.mark].add(site.ordering)
    for site in sites:
        if site.mark is None:
            yield f"{site}: name the partner of this ordering in a `// SYNC: name` comment"
        elif orderings[site.mark] in ({"Acquire"}, {"Release"}):
            yield f"{site}: no partner carries this name"


def build() -> str:
    command = "cargo test -p fastbox --release --test loom --no-run --message-format=json"
    defaults = {"RUSTFLAGS": "--cfg fastbox_loom", "CARGO_TARGET_DIR": "target/loom"}
    environment = {**defaults, **os.environ}
    built = subprocess.check_output(command.split(), cwd=ROOT, env=environment, text=True)
    messages = [json.loads(line) for line in built.splitlines()]
    return str(ROOT / next(each["executable"] for each in messages if each.get("executable")))


def run(binary: str, model: str, **variables: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [binary, "--exact", model, "--nocapture"],
        env={**os.environ, "RUST_BACKTRACE": "0", **variables},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=PATIENCE,
        check=False,
    )


def measure(binary: str, name: str) -> Model:
    began = time.monotonic()
    result = run(binary, name, LOOM_SITES="1")
    if result.returncode != 0:
        sys.exit(f"{result.stdout}\n{name} fails with nothing weakened")
    counts = re.findall(r"explored: (\d+) executions, (\d+) faults", result.stdout)
    reached = re.findall(r"reached: (\S+):(\d+)", result.stdout)
    return Model(
        name=name,
        seconds=time.monotonic() - began,
        executions=sum(int(executions) for executions, _ in counts),
        faults=sum(int(faults) for _, faults in counts),
        reached=frozenset((file, int(line)) for file, line in reached),
    )


def hunt(binary: str, models: list[Model], site: Site, weaker: str) -> tuple[bool, str]:
    """Runs the smallest models first. Returns whether one failed, and a line for the report."""
    mutant = f"{site.file}:{site.lines[0]}:{site.lines[-1]}:{weaker}"
    title = f"{site} {site.ordering} -> {weaker}"
    hunters = [model for model in models if model.reaches(site)]
    for model in sorted(hunters, key=lambda model: model.executions):
        result = run(binary, model.name, LOOM_WEAKEN=mutant)
        # A crash of the checker would prove nothing.
        if "the model failed in execution" in result.stdout:
            cause = re.search(r"panicked at .*\n(.{0,70})", result.stdout)
            return True, f"caught    {title}\n          {model.name}: {cause[1] if cause else ''}"
        if result.returncode != 0:
            sys.exit(f"{result.stdout}\n{model.name} crashed under LOOM_WEAKEN={mutant}")
    return False, f"SURVIVED  {title}\n          {len(hunters)} models reach it; {mutant}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="only sites whose file, function or name has this")
    parser.add_argument("--binary", help="the models, already built")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--marks", action="store_true", help="check the marks, and run nothing")
    arguments = parser.parse_args()

    sites = find_sites()
    problems = list(check_marks(sites))
    excused: set[Site] = set()
    for entry in tomllib.loads(UNOBSERVABLE.read_text())["ordering"]:
        named = {site for site in sites if (site.file, site.mark) == (entry["file"], entry["sync"])}
        if not named or not entry["reason"].strip():
            problems.append(f"{UNOBSERVABLE.name}: {entry} names no ordering, or gives no reason")
        excused |= named
    if problems or arguments.marks:
        print("\n".join(problems) or f"{len(sites)} orderings, each with its partner")
        return bool(problems)

    mutants = [
        (site, weaker)
        for site in sites
        if site not in excused and any(text in str(site) for text in arguments.only or [""])
        for weaker in site.weakenings()
    ]
    if not mutants:
        sys.exit(f"no ordering matches {arguments.only}; name a file, a function or a SYNC mark")
    binary = arguments.binary or build()
    listed = subprocess.check_output([binary, "--list"], text=True)
    names = re.findall(r"^(?!checker::)(\S+): test$", listed, re.MULTILINE)
    caught = 0
    with ThreadPoolExecutor(arguments.jobs) as pool:
        models = list(pool.map(lambda name: measure(binary, name), names))
        print(
            f"{len(models)} models pass: {sum(model.executions for model in models)} executions, "
            f"{sum(model.faults for model in models)} faults, "
            f"{sum(model.seconds for model in models):.0f} s in all",
            flush=True,
        )
        for is_caught, report in pool.map(lambda mutant: hunt(binary, models, *mutant), mutants):
            caught += is_caught
            print(report, flush=True)
    print(f"{caught} of {len(mutants)} mutants caught; {len(excused)} orderings are unobservable")
    return caught < len(mutants)


if __name__ == "__main__":
    sys.exit(main())
