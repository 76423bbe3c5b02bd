"""Times fastbox beside the standard library and other packages, which take turns in one run.

A package that is not installed is left out, and named.
"""

import argparse
import importlib
import importlib.util
import statistics
from collections.abc import Callable

# A contender runs its work once, and returns the seconds for each item. Its name starts with its package.
Contenders = dict[str, Callable[[], float]]

WORKS = {
    "pipe": ("transfers", "round trip of a small tuple"),
    "flood": ("transfers", "flood of small tuples"),
    "arrays": ("transfers", "16 MiB arrays, made and summed"),
    "trivial_map": ("executors", "map of a trivial function"),
    "echo": ("executors", "4 MiB arrays there and back"),
    "loader": ("pytorch", "batches of images"),
    "short_all_reduce": ("pytorch", "all_reduce of 8 B"),
    "long_all_reduce": ("pytorch", "all_reduce of 16 MiB"),
}


def is_installed(name: str) -> bool:
    if importlib.util.find_spec(name.split()[0]) is None:
        print(f"NOT TRIED: {name} is not installed")
        return False
    return True


def time_once(name: str, contender: Callable[[], float]) -> float:
    """Another package's run that stalls is repeated, and only the repeat counts."""
    try:
        return contender()
    except TimeoutError as error:
        if name.startswith("fastbox"):
            raise
        print(f"{name} is run again: {error}")
        return contender()


def compare(work: str, rounds: int, only: list[str] | None) -> None:
    module, title = WORKS[work]
    if module == "pytorch" and not is_installed("torch"):
        return
    contenders: Contenders = getattr(importlib.import_module(module), work)()
    names = [it for it in contenders if it == "fastbox" or only is None or it.split()[0] in only]
    times: dict[str, list[float]] = {name: [] for name in names if is_installed(name)}
    for _ in range(rounds):
        for name, runs in times.items():
            runs.append(time_once(name, contenders[name]))
    print(f"{title}: median µs, range, and fastbox's lead")
    for name, runs in times.items():
        lead = statistics.median(theirs / ours for theirs, ours in zip(runs, times["fastbox"]))
        low, middle, high = (pick(runs) * 1e6 for pick in (min, statistics.median, max))
        print(f"  {name:24} {middle:10.2f} {low:10.2f} to {high:<10.2f} {lead:6.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", metavar="WORK", help=", ".join(WORKS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="*", metavar="PACKAGE", help="the others to run")
    arguments = parser.parse_args()
    if unknown := set(arguments.works) - WORKS.keys():
        parser.error(f"there is no work {unknown.pop()}")
    for work in arguments.works or WORKS:
        compare(work, arguments.rounds, arguments.only)


if __name__ == "__main__":
    main()
