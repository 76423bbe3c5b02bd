"""Tests an installation of the library: run.py PREFIX [the arguments of unittest]."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).parent
PREFIX = Path(sys.argv.pop(1)).resolve()
OSHCC, OSHCXX, OSHRUN = (PREFIX / "bin" / name for name in ("oshcc", "oshc++", "oshrun"))
SCRATCH = tempfile.TemporaryDirectory()
BUILT = Path(SCRATCH.name)
CASES = BUILT / "cases"
STRICT = ("-Wall", "-Wextra", "-Wpedantic", "-Werror")
# Only a hang takes this long.
PATIENCE = 120

Result = subprocess.CompletedProcess[str]

# A part of the message with which each wrong call ends the job.
MISUSES = {
    "private_address": "shmem_long_p: 0x.* is not symmetric",
    "constant_address": "is a constant",
    "no_such_pe": "there is no PE 2; give one from 0 to 1",
    "no_such_member": "team has no PE -1",
    "endless_count": "past the end of symmetric memory",
    "endless_stride": "past the end of symmetric memory",
    "misaligned_atomic": "not aligned to 8 bytes",
    "no_such_comparison": "0 is no comparison",
    "no_such_signal": "0 is no operation on a signal",
    "invalid_context": "SHMEM_CTX_INVALID",
    "invalid_team": "SHMEM_TEAM_INVALID",
    "predefined_team": "is predefined",
    "no_such_root": "PE_root is 2",
    "no_such_active_set": "do not lie within the 2 PEs",
    "outside_the_active_set": "not in the active set",
    "different_sizes": "shmem_malloc: PE . is in another collective, or has given other arguments",
    "different_operations": "has given other arguments",
    "freed_twice": "is freed already",
    "odd_alignment": "give a power of two",
    "lock_not_held": "is not set",
    "after_finalize": "called after shmem_finalize",
    "barrier_that_one_skips": "PE 0: shmem_barrier_all: PE 1 has finalized or exited",
    "wait_that_nobody_ends": "nothing can end this wait",
}


def start(*command: object, **variables: str) -> subprocess.Popen[str]:
    kept = {name: it for name, it in os.environ.items() if not name.startswith(("SHMEM_", "SMA_"))}
    return subprocess.Popen(
        [str(part) for part in command],
        env=kept | variables,
        cwd=BUILT,
        text=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )


def finish(process: subprocess.Popen[str]) -> Result:
    """The pipes end only once every process that has them is gone, so none was left behind."""
    with process:
        try:
            out, errors = process.communicate(timeout=PATIENCE)
        finally:
            process.kill()
    return Result(process.args, process.returncode, out, errors)


def run(*command: object, **variables: str) -> Result:
    return finish(start(*command, **variables))


def output(*command: object, **variables: str) -> str:
    result = run(*command, **variables)
    assert result.returncode == 0, result
    return result.stdout


def scene(name: str, pes: int = 2, **variables: str) -> Result:
    return run(OSHRUN, "-n", pes, CASES, name, **variables)


def build(compiler: Path, source: str, *flags: str) -> Path:
    program = BUILT / Path(source).stem
    output(compiler, *STRICT, *flags, HERE.resolve() / "programs" / source, "-o", program)
    return program


def setUpModule() -> None:
    sources = sorted(HERE.resolve().glob("cases/*.c"))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda source: output(OSHCC, "-std=c11", *STRICT, "-c", source), sources))
    output(OSHCC, *BUILT.glob("*.o"), "-o", CASES)


def tearDownModule() -> None:
    SCRATCH.cleanup()


class Test(unittest.TestCase):
    def assert_ends(self, result: Result, status: int, errors: str = "") -> None:
        self.assertEqual(result.returncode, status, result)
        self.assertRegex(result.stderr, errors or r"\A\Z")


class Calls(Test):
    def test_each_case_alone_in_a_pair_and_in_a_crowd(self) -> None:
        listed = [line.split() for line in output(CASES).splitlines()]
        names = [name for kind, name in listed if kind != "scene"]
        self.assertIn("transfers_of_every_type", names)
        for name in names:
            for launcher in ((), (OSHRUN, "-n", 2), (OSHRUN, "-n", 7)):
                with self.subTest(name, launcher=launcher[1:]):
                    output(*launcher, CASES, name)

    def test_all_that_is_declared_is_exported_and_nothing_else(self) -> None:
        headers = output(OSHCC, "-E", "-P", PREFIX / "include/pshmem.h")
        declared = set(re.findall(r"(\w+)\([^()]*\);", headers)) - {
            "shmem_has_no_call_for_this_type"
        }
        symbols = output("nm", "-D", "--defined-only", PREFIX / "lib/libfastbox-shmem.so")
        self.assertEqual({line.split()[-1] for line in symbols.splitlines()}, declared)

    def test_variables_are_reached_while_their_owner_computes_is_stopped_or_sleeps(self) -> None:
        self.assert_ends(scene("variables_are_reached_without_their_owner"), 0)

    def test_a_write_wakes_only_a_wait_for_its_bytes(self) -> None:
        self.assert_ends(scene("writes_end_a_wait_that_sleeps"), 0)

    def test_long_blocks_go_back_to_the_system(self) -> None:
        self.assert_ends(scene("long_blocks_go_back_to_the_system"), 0)

    def test_a_wrong_call_ends_the_job_and_says_why(self) -> None:
        for name, message in MISUSES.items():
            with self.subTest(name):
                self.assert_ends(scene(name), 1, message)

    def test_a_forked_child_is_no_pe(self) -> None:
        self.assert_ends(scene("call_in_a_forked_child"), 0, "called in a forked child")


class Endings(Test):
    """PE 0 goes, while the others are in a barrier, in a wait, at a lock and computing."""

    def by_hand(self, name: str, **variables: str) -> list[Result]:
        """No launcher is there to end the others, or to cut their output short."""
        variables |= {"FASTBOX_JOB": f"{BUILT.name}-{name}", "FASTBOX_SIZE": "5"}
        pes = [start(CASES, name, FASTBOX_RANK=str(pe), **variables) for pe in range(5)]
        for pe in pes:
            self.addCleanup(pe.kill)
        results = [finish(pe) for pe in pes]
        self.assertEqual([it.stdout for it in results], [f"output of {pe}\n" for pe in range(5)])
        return results

    def test_a_death_ends_all_with_one_message(self) -> None:
        for name, status in (("killed", -signal.SIGKILL), ("vanished", 0)):
            results = self.by_hand(name)
            self.assertEqual([it.returncode for it in results], [status, 1, 1, 1, 1])
            self.assertRegex("".join(it.stderr for it in results), r"\A.*PE 0 has died.*\n\Z")

    def test_the_launcher_reports_a_death(self) -> None:
        for name in ("killed", "killed_while_its_child_lives"):
            self.assert_ends(scene(name, 5), 128 + signal.SIGKILL, "rank 0 .*SIGKILL")
        self.assert_ends(scene("vanished", 5), 1, "PE 0 has died")

    def test_a_failure_gives_all_its_status(self) -> None:
        for result in self.by_hand("failed"):
            self.assert_ends(result, 7)

    def test_a_global_exit_gives_all_its_status(self) -> None:
        for result in self.by_hand("global_exit", STATUS="3"):
            self.assert_ends(result, 3)
        self.assert_ends(scene("global_exit", 5, STATUS="0"), 0)


class Variables(Test):
    def test_sizes(self) -> None:
        sizes = {"100000": 100000, "64k": 64 << 10, "3.1M": 3250586, ".5m": 1 << 19}
        sizes |= {"20kk": 20 << 10, "1 GB": 1 << 30, " 2MiB ": 2 << 20, "1e6": 10**6}
        sizes |= {"0.0001T": 109951163, "50000 bytes": 50000}
        for text, size in sizes.items():
            with self.subTest(text):
                result = scene("heap_size", SHMEM_SYMMETRIC_SIZE=text, EXPECTED_SIZE=str(size))
                self.assert_ends(result, 0, r"\A.*raise SHMEM_SYMMETRIC_SIZE\n\Z")

    def test_the_old_name_counts_unless_the_new_is_set(self) -> None:
        for sizes in (("1M", None), ("8M", "1M")):
            names = ("SMA_SYMMETRIC_SIZE", "SHMEM_SYMMETRIC_SIZE")
            variables = [f"{name}={size}" for name, size in zip(names, sizes, strict=True) if size]
            output("env", *variables, CASES, "heap_size", EXPECTED_SIZE=str(1 << 20))

    def test_bad_sizes(self) -> None:
        for text in ("lots", "-1M", "1,5G", "M", "nan", "12x"):
            result = scene("locks_exclude", SHMEM_SYMMETRIC_SIZE=text)
            self.assert_ends(result, 1, f'SHMEM_SYMMETRIC_SIZE="{text}" is not a size')
        for text in ("9999T", "1e30"):
            result = scene("locks_exclude", SHMEM_SYMMETRIC_SIZE=text)
            self.assert_ends(result, 1, "as set by SHMEM_SYMMETRIC_SIZE")

    def test_version_info_and_debug(self) -> None:
        quiet = scene("locks_exclude")
        self.assertEqual(quiet.stdout + quiet.stderr, "")
        version = scene("locks_exclude", SHMEM_VERSION="").stdout
        self.assertRegex(version, r"\AOpenSHMEM 1.5, fastbox .*\n\Z")
        self.assertIn("SHMEM_SYMMETRIC_SIZE", scene("locks_exclude", SHMEM_INFO="1").stdout)
        self.assert_ends(scene("locks_exclude", SHMEM_DEBUG="1"), 0, "PE 1: .* has a heap of")


class Programs(Test):
    def test_c89_with_the_deprecated_names(self) -> None:
        program = build(OSHCC, "old.c", "-std=c89", "-no-pie")
        self.assertEqual(output(OSHRUN, "-np", 3, program), "8 2.5\n" * 3)

    def test_cxx(self) -> None:
        program = build(OSHCXX, "objects.cpp", "-std=c++11")
        self.assertEqual(output(OSHRUN, "-n2", program.name), "fastbox 1.5 sum 2\n" * 2)

    def test_a_profiler_built_with_pkg_config(self) -> None:
        path = str(PREFIX / "lib/pkgconfig")
        flags = output("pkg-config", "--cflags", "--libs", "fastbox-shmem", PKG_CONFIG_PATH=path)
        output("cc", HERE.resolve() / "programs/profiler.c", *flags.split(), "-o", "profiler")
        self.assertEqual(output(OSHRUN, "-n", 2, "./profiler"), "1 5\n" * 2)
        self.assert_ends(run("./profiler", "skip"), 1, "called before shmem_init")

    def test_what_comes_before_init(self) -> None:
        program = build(OSHCC, "host.c")
        for steps in ("thread", "fork", "close", "close,fork"):
            with self.subTest(steps):
                self.assertEqual(output(OSHRUN, "-n", 2, program, steps), "3\n" * 2)
        limited = 'ulimit -v 1000000 && ulimit -f 100000 && exec "$@"'
        self.assertEqual(output("sh", "-c", limited, "-", OSHRUN, "-n", 2, program, ""), "3\n" * 2)

    def test_the_launcher(self) -> None:
        options = ("--oversubscribe", "--np=1", "-x", "A=b c", "--bind-to", "core", "--tag-output")
        self.assertEqual(output(OSHRUN, *options, "sh", "-c", "echo $A $(nproc)"), "[0] b c 1\n")
        self.assert_ends(run(OSHRUN, "true"), 2, "say how many PEs")
        self.assert_ends(run(OSHRUN, "-n", "0", "true"), 2, "from 1 up")
        self.assert_ends(run(OSHRUN, "-n", "2"), 2, "name the program")
        self.assert_ends(run(OSHRUN, "--host", "a", "true"), 2, "no option --host")
        self.assert_ends(run(OSHRUN, "-n", "2", "./absent"), 127, "absent")


if __name__ == "__main__":
    unittest.main()
