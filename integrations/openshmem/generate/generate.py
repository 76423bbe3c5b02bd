"""Writes the headers, and a source file for each chapter of calls, into a folder."""

import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from families import CHAPTERS, OLD_ATOMICS, OLD_CONSTANTS
from model import Chapter, Family, Function, with_context

TEMPLATES = Path(__file__).parent.parent / "include"


def prototype(function: Function, prefix: str) -> str:
    return f"{function.result}{prefix}{function.name}({function.parameters})"


def declarations(prefix: str) -> Iterator[str]:
    for chapter in CHAPTERS:
        yield f"\n/* {chapter.title} */"
        for family in chapter.families:
            yield ""
            for function in family.functions():
                # Complex types are no part of C++, or of C before 1999.
                is_extension = re.search("_Complex|long long", prototype(function, prefix))
                yield f"{'__extension__ ' if is_extension else ''}{prototype(function, prefix)};"


def associations(family: Family, rename: Callable[[str], str]) -> str:
    """Selects by the type of the family's first pointer, however the program has qualified it."""
    qualifiers = ["", "volatile "]
    if family.parameters.startswith("const"):
        qualifiers.append("const ")
    distinct = {member.basic: member for member in reversed(family.types)}
    return ", ".join(
        f"{qualifier}{member.spelling} *: {rename(member.fill(family.pattern))}"
        for member in distinct.values()
        for qualifier in qualifiers
    )


def generic_form(family: Family) -> str:
    # Programs use an old name on every type that its successor has.
    if new := OLD_ATOMICS.get(family.pattern.removeprefix("shmem_{NAME}_")):
        return f"#define {family.generic_name}(...) shmem_atomic_{new}(__VA_ARGS__)"
    first, second = (f"FASTBOX_SHMEM_{nth}(__VA_ARGS__, 0)" for nth in ("FIRST", "SECOND"))
    plain = associations(family, str)
    if family.parameters.startswith("shmem_team_t"):
        selection = f"{second}, {plain}"
    elif family.has_context:
        # Without a context, the second argument may be anything, and must still select.
        inner = f"{associations(family, with_context)}, default: shmem_has_no_call_for_this_type"
        selection = f"{first}, \\\n    shmem_ctx_t: _Generic({second}, {inner}), \\\n    {plain}"
    else:
        selection = f"{first}, {plain}"
    return f"#define {family.generic_name}(...) _Generic({selection})(__VA_ARGS__)"


def header(name: str, prefix: str) -> str:
    families = [family for chapter in CHAPTERS for family in chapter.families]
    parts = {
        "@OLD_CONSTANTS@": (f"#define _SHMEM_{it} SHMEM_{it}" for it in OLD_CONSTANTS),
        "@DECLARATIONS@": declarations(prefix),
        "@GENERIC_FORMS@": (generic_form(it) for it in families if it.generic_name),
    }
    text = (TEMPLATES / f"{name}.in").read_text()
    for mark, lines in parts.items():
        text = text.replace(mark, "\n".join(lines).strip())
    return text


def source(chapter: Chapter) -> Iterator[str]:
    yield '#include "calls.h"'
    yield chapter.helpers
    for family in chapter.families:
        for function in family.functions():
            body = function.body.replace("CALL", f'"{function.name}"')
            yield f"EXPORT {prototype(function, 'p')} {{ {body} }}"
            yield f"WEAK_ALIAS({function.name})"


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for chapter in CHAPTERS:
        (folder / f"{chapter.name}.c").write_text("\n".join(source(chapter)) + "\n")
    (folder / "pshmem.h").write_text(header("pshmem.h", "p"))
    (folder / "shmem.h").write_text(header("shmem.h", ""))


if __name__ == "__main__":
    main()
