#!/usr/bin/env python3
"""Runs every model once, and then checks that the models are thorough.

Some model must explore each atomic operation and fence of the library. And when a release, an
acquire or a fence is weakened, some model must fail. unobservable.toml lists the exceptions.

There is one build. LOOM_SITES makes each model print the operations that it runs, and LOOM_WEAKEN
names the line to weaken. A mutant runs only against models that reach its line, and first against
those that caught_by.json remembers for it. That file only saves time; --learn rewrites it.

Neither file names a path or a line, so code can move. After a rename, --marks says in a second
which exceptions no longer match.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import sys
import tomllib
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner import TIMEOUT_SECONDS, Model, build, measure, model_names, run
from source import Atomic, Site, source_files

UNOBSERVABLE = Path(__file__).with_name("unobservable.toml")
CAUGHT_BY = Path(__file__).with_name("caught_by.json")


@dataclass(frozen=True)
class Mutant:
    site: Site
    weaker: str

    def __str__(self) -> str:
        return f"{self.site} {self.site.ordering} -> {self.weaker}"

    def key(self) -> str:
        """A name that stays when code moves. Several mutants may share it."""
        return f"{self.site.mark}: {self.site.ordering} -> {self.weaker}"


def check_marks(sites: list[Site]) -> Iterator[str]:
    orderings = defaultdict(set)
    for site in sites:
        orderings[site.mark].add(site.ordering)
    for site in sites:
        if site.mark is None:
            yield f"{site}: name the partner of this ordering in a `// SYNC: name` comment"
        elif orderings[site.mark] in ({"Acquire"}, {"Release"}):
            yield f"{site}: give the other end of this release/acquire pair the same SYNC name"


def exceptions(kind: str) -> list[dict[str, Any]]:
    entries: list[dict[str, Any]] = tomllib.loads(UNOBSERVABLE.read_text()).get(kind, [])
    for entry in entries:
        if not entry.get("reason", "").strip():
            sys.exit(f"{UNOBSERVABLE}: add a `reason` to {entry}")
    return entries


def stale(key: str, value: str) -> str:
    return (
        f'{UNOBSERVABLE}: {key} "{value}" matches nothing in src/. If that was renamed, write its '
        "new name there. If it is gone, remove it there too."
    )


def excused_sites(sites: list[Site], problems: list[str]) -> set[Site]:
    marks = {entry["sync"] for entry in exceptions("ordering")}
    problems += [stale("sync", mark) for mark in sorted(marks - {site.mark for site in sites})]
    return {site for site in sites if site.mark in marks}


def excused_atomics(atomics: list[Atomic], problems: list[str]) -> set[Atomic]:
    matchers: dict[str, Callable[[Atomic, str], bool]] = {
        "code": lambda atomic, text: text in atomic.statement,
        "modules": lambda atomic, module: module in re.split(r"[/.]", atomic.file),
    }
    excused: set[Atomic] = set()
    for entry in exceptions("atomic"):
        for key, matches in matchers.items():
            for value in entry.get(key, []):
                named = {atomic for atomic in atomics if matches(atomic, value)}
                if not named:
                    problems.append(stale(key, value))
                excused |= named
    return excused


def run_models(binary: str, pool: ThreadPoolExecutor) -> list[Model]:
    results = list(pool.map(lambda name: measure(binary, name), model_names(binary)))
    models = [model for model in results if model]
    if len(models) < len(results):
        sys.exit(f"{results.count(None)} models fail with nothing weakened; mend those first")
    print(
        f"{len(models)} models pass: {sum(model.executions for model in models)} executions, "
        f"{sum(model.faults for model in models)} faults, "
        f"{sum(model.seconds for model in models):.0f} s in all; the slowest are"
    )
    for model in sorted(models, key=lambda model: -model.seconds)[:5]:
        print(f"{model.seconds:7.1f} s {model.name}")
    return models


def check_coverage(atomics: list[Atomic], excused: set[Atomic], models: list[Model]) -> list[str]:
    explored = {atomic for atomic in atomics if any(model.explores(atomic) for model in models)}
    print(f"{len(explored)} of {len(atomics)} atomics explored; {len(excused)} are unobservable")
    return [
        f"{atomic}: a model explores it, so remove or narrow its entry in {UNOBSERVABLE.name}"
        if atomic in explored
        else f"{atomic}: no model explores it. Add a model that runs it outside "
        f"`model::unexplored`, or an [[atomic]] with the reason to {UNOBSERVABLE.name}"
        for atomic in atomics
        if (atomic in explored) == (atomic in excused)
    ]


def hunt(binary: str, models: list[Model], mutant: Mutant, likely: list[str]) -> str | None:
    """Runs the likely models and then the others, smallest first. Returns the first to fail."""
    site = mutant.site
    variable = f"{site.file}:{site.lines[0]}:{site.lines[-1]}:{mutant.weaker}"
    reaching = [model for model in models if model.reaches(site)]
    reaching.sort(key=lambda model: (model.name not in likely, model.executions))
    # A weaker ordering allows more stale reads, which can make a small model huge. So a model that
    # takes far longer than it did is stopped, and is tried again after all the others.
    attempts = deque((model, 5 + 5 * model.seconds) for model in reaching)
    unfinished = []
    while attempts:
        model, seconds = attempts.popleft()
        result = run(binary, model.name, seconds, LOOM_WEAKEN=variable)
        if result is None:
            if seconds < TIMEOUT_SECONDS:
                attempts.append((model, TIMEOUT_SECONDS))
            else:
                unfinished.append(model.name)
            continue
        # A crash of the checker would prove nothing.
        if "the model failed in execution" in result.stdout:
            cause = re.search(r"panicked at .*\n(.{0,70})", result.stdout)
            print(f"caught    {mutant}\n          {model.name}: {cause[1] if cause else ''}")
            return model.name
        if result.returncode != 0:
            sys.exit(
                f"{result.stdout}\nThe checker crashed, which proves nothing. Debug it with: "
                f"LOOM_WEAKEN={variable} {binary} --exact {model.name}"
            )
    print(
        f"SURVIVED  {mutant}\n"
        f"          None of the {len(reaching)} models that reach it fails with LOOM_WEAKEN={variable}.\n"
        "          Add a model that fails so, or weaken the ordering if nothing needs it. If no\n"
        f"          model can observe it, add an [[ordering]] with the reason to {UNOBSERVABLE.name}."
    )
    for name in unfinished:
        print(f"          {name} did not end within {TIMEOUT_SECONDS} s.")
    return None


def remember(mutants: list[Mutant], catchers: list[str | None]) -> None:
    names = defaultdict(set)
    for mutant, catcher in zip(mutants, catchers, strict=True):
        if catcher:
            names[mutant.key()].add(catcher)
    table = {key: sorted(names[key]) for key in sorted(names)}
    CAUGHT_BY.write_text(json.dumps(table, indent=2) + "\n")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="only sites whose file, function or name has this")
    parser.add_argument("--binary", help="the models, already built")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--marks", action="store_true", help="check marks and exceptions only")
    parser.add_argument("--learn", action="store_true", help=f"rewrite {CAUGHT_BY.name}")
    arguments = parser.parse_args()
    if arguments.learn and arguments.only:
        parser.error("--learn needs all sites")
    return arguments


def main() -> int:
    arguments, files = parse_arguments(), source_files()
    sites = [site for file in files for site in file.sites()]
    atomics = [atomic for file in files for atomic in file.atomics()]
    problems = list(check_marks(sites))
    unobservable = excused_sites(sites, problems)
    unreachable = excused_atomics(atomics, problems)
    if problems or arguments.marks:
        print("\n".join(problems) or f"{len(sites)} orderings, each with its partner")
        return bool(problems)

    mutants = [
        Mutant(site, weaker)
        for site in sites
        if site not in unobservable and any(text in str(site) for text in arguments.only or [""])
        for weaker in site.weakenings()
    ]
    if not mutants:
        sys.exit(f"no ordering matches {arguments.only}; name a file, a function or a SYNC mark")
    binary = arguments.binary or build()
    likely = defaultdict(list, json.loads(CAUGHT_BY.read_text()))
    with ThreadPoolExecutor(arguments.jobs) as pool:
        models = run_models(binary, pool)
        problems = check_coverage(atomics, unreachable, models)
        print(*problems, sep="\n", flush=True)
        catchers = list(pool.map(lambda it: hunt(binary, models, it, likely[it.key()]), mutants))
    if arguments.learn:
        remember(mutants, catchers)
    elif any(by and by not in likely[it.key()] for it, by in zip(mutants, catchers, strict=True)):
        print(f"{CAUGHT_BY.name} is out of date, which only costs time; --learn rewrites it")
    caught = len(mutants) - catchers.count(None)
    print(f"{caught} of {len(mutants)} mutants caught; {len(unobservable)} are unobservable")
    if problems:
        print(f"{len(problems)} atomics, listed above, need a model or a change of the exceptions")
    return bool(problems) or caught < len(mutants)


if __name__ == "__main__":
    sys.exit(main())
