#!/usr/bin/env python3
"""Runs NetPIPE over vader and over fastbox in turns, and prints a table of the medians.

The ratio is the median of the ratios of neighbouring runs, so a host that drifts cancels out.
"""

import argparse
import statistics
import subprocess
import tempfile
from pathlib import Path


def run(btl: str, low: int, high: int, repeats: int, options: list[str]) -> dict[int, float]:
    """Microseconds one way, by size."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "np.out")
        mpirun = ["mpirun", "-np", "2", "--mca", "btl", f"self,{btl}", *options]
        # Any other PML would bypass both transports.
        mpirun += ["--mca", "pml", "ob1"]
        netpipe = f"NPopenmpi -p 0 -l {low} -u {high} -n {repeats} -o".split()
        subprocess.run(
            [*mpirun, *netpipe, out], check=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        rows = [line.split() for line in out.read_text().splitlines()]
    # The time has too few digits. The rate is in 2^20 bits a second.
    return {int(size): int(size) * 8 / float(rate) / 1.048576 for size, rate, _ in rows}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to mpirun.")
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--smallest", type=int, default=1)
    parser.add_argument("--largest", type=int, default=8 << 20)
    arguments, options = parser.parse_known_args()

    print("| bytes | vader, µs | fastbox, µs | ratio |\n|--:|--:|--:|--:|")
    for low, high, repeats in (
        (1, 3072, 2000),
        (4096, 98304, 500),
        (131072, 1 << 20, 50),
        (3 << 19, 1 << 30, 5),
    ):
        low, high = max(low, arguments.smallest), min(high, arguments.largest)
        if low > high:
            continue
        turns = [
            [run(btl, low, high, repeats, options) for btl in ("vader", "fastbox")]
            for _ in range(arguments.turns)
        ]
        for size in turns[0][0]:
            pairs = [(vader[size], fastbox[size]) for vader, fastbox in turns]
            vader, fastbox = (statistics.median(times) for times in zip(*pairs))
            ratio = statistics.median(theirs / ours for theirs, ours in pairs)
            print(f"| {size} | {vader:.3f} | {fastbox:.3f} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()
