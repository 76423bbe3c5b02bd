"""Runs CPython's own tests of pipes, queues, pools and the executor against fastbox's.

They come from the package `test` of the interpreter that runs this, which on Debian is in
libpython3.11-testsuite. Arguments choose the parts whose names contain one of them.
"""

import collections
import importlib
import os
import re
import subprocess
import sys
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

METHODS = ["fork", "spawn", "forkserver"]
# A part is a module and a pattern for its classes. The parts mostly sleep, so all run at once.
PARTS = {
    f"{topic}-{method}": (module.format(method), classes.format(method.capitalize()))
    for method in METHODS
    for topic, module, classes in [
        (
            "pipes",
            "test.test_multiprocessing_{}",
            (
                "WithProcessesTest(Queue|Connection|Poll|PicklingConnections|SubclassingProcess)"
                "|Test(Wait|SimpleQueue|IgnoreEINTR|StdinBadfiledescriptor|Timeouts|StartMethod)"
            ),
        ),
        (
            "pools",
            "test.test_multiprocessing_{}",
            "WithProcessesTestPool.*|TestPoolNotLeakOnFailure|TestInitializers",
        ),
        ("futures", "test.test_concurrent_futures", "ProcessPool{}(Wait|AsCompleted)Test"),
        ("executor", "test.test_concurrent_futures", "ProcessPool{}(?!server|Wait|AsC).*Test"),
    ]
}

# The tests that depend on a private detail which fastbox lacks, each with that detail. There are none.
SKIPPED: dict[str, str] = {}


def run_part(name):
    import multiprocessing

    from test.support import script_helper

    assert multiprocessing.Queue().__module__.startswith("fastbox.")
    # The programs that the tests start would otherwise be isolated from `sitecustomize`.
    run_python = script_helper.run_python_until_end
    path = {"PYTHONPATH": os.environ["PYTHONPATH"]}
    script_helper.run_python_until_end = lambda *args, **env: run_python(*args, **path | env)

    module, pattern = importlib.import_module(PARTS[name][0]), PARTS[name][1]
    suite = unittest.TestSuite()
    for case in (
        it for class_name, it in vars(module).items() if re.fullmatch(pattern, class_name)
    ):
        for test in SKIPPED.keys() & dir(case):
            setattr(case, test, unittest.skip(SKIPPED[test])(getattr(case, test)))
        suite.addTests(unittest.defaultTestLoader.loadTestsFromTestCase(case))
    result = unittest.TextTestRunner(verbosity=2).run(suite)
    # The tests leave a line unfinished.
    print()
    for test, reason in result.skipped:
        origin = "here" if reason in SKIPPED.values() else "by CPython"
        print(f"skipped {origin}: {test.id().rpartition('.')[2]}: {reason}")
    print(f"passed {result.testsRun - len(result.skipped)}")
    return 0 if result.wasSuccessful() and result.testsRun > len(result.skipped) else 1


def start_part(name):
    here = Path(__file__).resolve()
    path = os.pathsep.join(filter(None, [str(here.parent), os.environ.get("PYTHONPATH")]))
    with tempfile.TemporaryDirectory() as folder:
        return subprocess.run(
            [
                "timeout",
                "--signal=ABRT",
                "300",
                sys.executable,
                "-Xfaulthandler",
                here,
                "--part",
                name,
            ],
            env=os.environ | {"PYTHONPATH": path},
            cwd=folder,
            capture_output=True,
            text=True,
            check=False,
        )


def main(wanted):
    names = [name for name in PARTS if any(word in name for word in wanted or [""])]
    with ThreadPoolExecutor(len(names)) as threads:
        runs = dict(zip(names, threads.map(start_part, names), strict=True))
    lines = [line for run in runs.values() for line in run.stdout.splitlines()]
    skips = collections.Counter(line for line in lines if line.startswith("skipped "))
    for line, count in sorted(skips.items()):
        print(f"{count} x {line}")
    failed = {name: run for name, run in runs.items() if run.returncode}
    for name, run in failed.items():
        print(f"FAILED: {name}", run.stderr, sep="\n")
    if not failed:
        passed = sum(int(line.split()[1]) for line in lines if line.startswith("passed "))
        print(f"CPython's tests: {passed} passed, {skips.total()} skipped")
    return len(failed)


if __name__ == "__main__":
    sys.exit(run_part(sys.argv[2]) if sys.argv[1:2] == ["--part"] else main(sys.argv[1:]))
