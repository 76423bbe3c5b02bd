"""What a family of calls is, and the types that families range over."""

from collections.abc import Iterator
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Type:
    """One member of a family. The fields stand for NAME, TYPE and SIZE in its text."""

    name: str
    spelling: str
    size: str
    # The basic type that it is on a 64-bit machine. A generic selection may name each only once.
    basic: str

    def fill(self, text: str) -> str:
        text = text.replace("{NAME}", self.name).replace("{TYPE}", self.spelling)
        return text.replace("{SIZE}", self.size)


BASIC = {
    "float": "float",
    "double": "double",
    "longdouble": "long double",
    "char": "char",
    "schar": "signed char",
    "short": "short",
    "int": "int",
    "long": "long",
    "longlong": "long long",
    "uchar": "unsigned char",
    "ushort": "unsigned short",
    "uint": "unsigned int",
    "ulong": "unsigned long",
    "ulonglong": "unsigned long long",
    "complexf": "float _Complex",
    "complexd": "double _Complex",
}
TYPEDEFS = {
    "int8": "schar",
    "int16": "short",
    "int32": "int",
    "int64": "long",
    "uint8": "uchar",
    "uint16": "ushort",
    "uint32": "uint",
    "uint64": "ulong",
    "size": "ulong",
    "ptrdiff": "long",
}

Types = tuple[Type, ...]


def named(names: str) -> Types:
    def one(name: str) -> Type:
        spelling = BASIC.get(name, f"{name}_t")
        return Type(name, spelling, f"sizeof({spelling})", TYPEDEFS.get(name, name))

    return tuple(map(one, names.split()))


def sized(*bits: int) -> Types:
    return tuple(Type(str(width), "void", str(width // 8), "void") for width in bits)


BYTES = (Type("mem", "void", "1", "void"),)
UNTYPED = (Type("", "", "", ""),)

REAL = named("float double longdouble")
COMPLEX = named("complexf complexd")
UNSIGNED = named("uchar ushort uint ulong ulonglong")
SIGNED = named("short int long longlong")
EXACT = named("int8 int16 int32 int64 uint8 uint16 uint32 uint64 size")
RMA = REAL + named("char schar") + SIGNED + UNSIGNED + EXACT + named("ptrdiff")

BITWISE_AMO = named("uint ulong ulonglong int32 int64 uint32 uint64")
STANDARD_AMO = named("int long longlong") + BITWISE_AMO + named("size ptrdiff")
EXTENDED_AMO = named("float double") + STANDARD_AMO


@dataclass(frozen=True)
class Function:
    name: str
    result: str
    parameters: str
    body: str


@dataclass(frozen=True)
class Family:
    """A call for each of some types. In the body, CALL is the name of the call."""

    # Its C declaration, without the semicolon.
    declaration: str
    body: str
    types: Types = UNTYPED
    # Whether each call has a twin that takes a context first.
    has_context: bool = False

    @property
    def pattern(self) -> str:
        return self.declaration.partition("(")[0].replace("*", " ").split()[-1]

    @property
    def parameters(self) -> str:
        return self.declaration.partition("(")[2].removesuffix(")")

    @property
    def generic_name(self) -> str | None:
        """The name of its C11 form, which every family with a type in the middle has."""
        return self.pattern.replace("_{NAME}_", "_") if "_{NAME}_" in self.pattern else None

    def functions(self) -> Iterator[Function]:
        result = self.declaration.partition(self.pattern)[0]
        for member in self.types:
            parts = (self.pattern, result, self.parameters, self.body)
            plain = Function(*map(member.fill, parts))
            yield plain
            if self.has_context:
                yield replace(
                    plain,
                    name=with_context(plain.name),
                    parameters=f"shmem_ctx_t ctx, {plain.parameters}",
                    body=f"pe = pe_in(CALL, ctx, pe); {plain.body}",
                )


def with_context(name: str) -> str:
    return name.replace("shmem_", "shmem_ctx_", 1)


@dataclass(frozen=True)
class Chapter:
    """Families that share a heading in the header, and a source file."""

    name: str
    title: str
    families: list[Family]
    # C that the bodies need.
    helpers: str = ""
