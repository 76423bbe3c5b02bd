"""Finds the library's atomic operations and orderings in its source."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
ORDERING = re.compile(r"\b(Acquire|Release|AcqRel|SeqCst)\b")
MARK = re.compile(r"SYNC: ([\w-]+(?: [\w-]+)*)")
FUNCTION = re.compile(r"\b(?:fn|macro_rules!) (\w+)")
MACRO = re.compile(r"\bmacro_rules! (\w+)")
TESTS_BEGIN = re.compile(r"^#\[cfg\((all\()?test\b.*\n(#.*\n)*mod \w+ \{", re.MULTILINE)
# A SeqCst fence that is weakened where it is called.
CHEAP_FENCE = "fence_after_atomic"
# Every atomic operation takes an argument, which tells it from a wrapper such as `self.load()`.
METHOD = re.compile(
    r"\.(load|store|swap|compare_exchange\w*|fetch_(?:add|sub|n?and|x?or|not|min|max|update))"
    r"\((?!\))"
)
FENCE = re.compile(rf"(?<!fn )\b(?:fence|{CHEAP_FENCE})\(")
# Slices and cells have a `swap` too, but only an atomic's takes an ordering.
ANY_ORDERING = re.compile(rf"{ORDERING.pattern}|Relaxed|order", re.IGNORECASE)


@dataclass(frozen=True)
class Site:
    """An ordering in the source, and the lines that the model may report for its operation."""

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
class Atomic:
    """An atomic operation or a fence, and the lines that the model may report for it."""

    file: str
    line: int
    lines: frozenset[int]
    operation: str
    statement: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line} {self.operation} in `{self.statement}`"


class SourceFile:
    """A file without its unit tests. `code` has its lines without strings, comments or indent."""

    def __init__(self, path: Path) -> None:
        self.name = str(path.relative_to(ROOT))
        self.lines = TESTS_BEGIN.split(path.read_text())[0].splitlines()
        self.code = [re.sub(r'"[^"]*"|//.*', "", line).strip() for line in self.lines]

    def statement_start(self, index: int) -> int:
        while self.code[index - 1] and not self.code[index - 1].endswith((";", "{", "}")):
            index -= 1
        return index

    def statement(self, index: int) -> str:
        """The code of a line, and of as many more as it takes to close its parentheses."""
        text = ""
        for line in self.code[index:]:
            text += line
            if text.count("(") <= text.count(")"):
                break
        # A method at the start of a line belongs to the lines before it.
        before = self.code[self.statement_start(index) : index] if text.startswith(".") else []
        return "".join(before) + text

    def sites(self) -> Iterator[Site]:
        lines, code, function = self.lines, self.code, ""
        for index, text in enumerate(code):
            function = next(iter(FUNCTION.findall(text)), function)
            ordering = ORDERING.search(text.replace(f"::{CHEAP_FENCE}()", "::fence(SeqCst)"))
            if not ordering or text.startswith("use ") or function == CHEAP_FENCE:
                continue
            first = self.statement_start(index)
            # The mark is on the statement, or in a comment of its own next to it.
            beside = [lines[at] for at in (first - 1, index + 1) if at < len(code) and not code[at]]
            mark = MARK.search("\n".join([*reversed(lines[first : index + 1]), *beside]))
            is_constant = re.search(r"\bconst \w+: Ordering", text)
            yield Site(
                file=self.name,
                line=index + 1,
                lines=range(1, len(lines) + 1) if is_constant else range(first + 1, index + 2),
                function=function,
                ordering=ordering[1],
                is_fence=bool(re.search(r"\bfence\w*\(", text)),
                mark=mark[1] if mark else None,
            )

    def atomics(self) -> Iterator[Atomic]:
        macro = None
        for index, text in enumerate(self.code):
            if FUNCTION.search(text):
                macro = next(iter(MACRO.findall(text)), None)
            operations = METHOD.findall(text) + ["fence"] * len(FENCE.findall(text))
            for operation in dict.fromkeys(operations):
                statement = self.statement(index)
                if operation != "swap" or ANY_ORDERING.search(statement):
                    # Rust gives code in a macro the location of the macro's call.
                    lines = {index + 1} | (self.calls_of(macro) if macro else set())
                    yield Atomic(self.name, index + 1, frozenset(lines), operation, statement)

    def calls_of(self, macro: str) -> set[int]:
        return {index + 1 for index, text in enumerate(self.code) if f"{macro}!" in text}


def source_files() -> list[SourceFile]:
    """All of the library, but for its tests and the model of the machine."""

    def ships(path: Path) -> bool:
        return not {"tests", "model"} & set(path.relative_to(ROOT).with_suffix("").parts)

    return [SourceFile(path) for path in sorted(ROOT.glob("src/**/*.rs")) if ships(path)]
