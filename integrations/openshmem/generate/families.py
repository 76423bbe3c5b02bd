"""Every call of the library, and the function of ../src that carries it out."""

from collections.abc import Iterator
from zlib import crc32

from model import (
    BITWISE_AMO,
    BYTES,
    COMPLEX,
    EXACT,
    EXTENDED_AMO,
    REAL,
    RMA,
    SIGNED,
    STANDARD_AMO,
    UNSIGNED,
    Chapter,
    Family,
    Types,
    named,
    sized,
)

ARRAYS = "{TYPE} *dest, const {TYPE} *source"
LEN = "bytes_of(nelems, {SIZE})"
STRIDES = "(struct strides){dst, sst, nelems, {SIZE}}"
ACTIVE_SET = "int PE_start, int logPE_stride, int PE_size"
SET_TEAM = "active_set(CALL, &storage, PE_start, logPE_stride, PE_size, pSync)"


def untyped(bodies: dict[str, str]) -> list[Family]:
    return [Family(declaration, body) for declaration, body in bodies.items()]


def on_active_set(statement: str) -> str:
    return f"struct shmem_team storage; {statement.replace('TEAM', SET_TEAM)}"


def on_team(statement: str) -> str:
    return f"{statement.replace('TEAM', 'team_of(CALL, team)')} return 0;"


SETUP = {
    "void shmem_init(void)": "job_start(CALL, SHMEM_THREAD_SINGLE);",
    "int shmem_init_thread(int requested, int *provided)": (
        "int level = job_start(CALL, requested); if (provided) { *provided = level; } return 0;"
    ),
    "void shmem_query_thread(int *provided)": "check_running(CALL); *provided = job.thread_level;",
    "void shmem_finalize(void)": "job_finalize(CALL);",
    "FASTBOX_SHMEM_NORETURN void shmem_global_exit(int status)": "job_exit(status);",
    "int shmem_my_pe(void)": "return job_my_pe(CALL);",
    "int shmem_n_pes(void)": "return job_n_pes(CALL);",
    "int shmem_pe_accessible(int pe)": "return pe >= 0 && pe < job_n_pes(CALL);",
    "int shmem_addr_accessible(const void *addr, int pe)": (
        "return pointer_to_copy(CALL, addr, pe) != NULL;"
    ),
    "void *shmem_ptr(const void *dest, int pe)": "return pointer_to_copy(CALL, dest, pe);",
    "void shmem_info_get_version(int *major, int *minor)": (
        "*major = SHMEM_MAJOR_VERSION; *minor = SHMEM_MINOR_VERSION;"
    ),
    "void shmem_info_get_name(char *name)": "strcpy(name, SHMEM_VENDOR_STRING);",
    "void shmem_pcontrol(int level, ...)": "",
}

HEAP = {
    "void *shmem_malloc(size_t size)": "return heap_malloc(CALL, size, 0);",
    "void *shmem_malloc_with_hints(size_t size, long hints)": (
        "return heap_malloc(CALL, size, hints);"
    ),
    "void *shmem_calloc(size_t count, size_t size)": (
        "return heap_calloc(CALL, bytes_of(count, size));"
    ),
    "void *shmem_align(size_t alignment, size_t size)": "return heap_align(CALL, alignment, size);",
    "void *shmem_realloc(void *ptr, size_t size)": "return heap_realloc(CALL, ptr, size);",
    "void shmem_free(void *ptr)": "heap_free(CALL, ptr);",
}

TEAMS = {
    "int shmem_team_my_pe(shmem_team_t team)": "return team_my_pe(CALL, team);",
    "int shmem_team_n_pes(shmem_team_t team)": "return team_n_pes(CALL, team);",
    "int shmem_team_get_config(shmem_team_t team, long config_mask, shmem_team_config_t *config)": (
        "return team_get_config(CALL, team, config_mask, config);"
    ),
    "int shmem_team_translate_pe(shmem_team_t src_team, int src_pe, shmem_team_t dest_team)": (
        "return team_translate_pe(CALL, src_team, src_pe, dest_team);"
    ),
    "int shmem_team_split_strided(shmem_team_t parent_team, int start, int stride, int size, "
    "const shmem_team_config_t *config, long config_mask, shmem_team_t *new_team)": (
        "return team_split_strided(CALL, parent_team, start, stride, size, "
        "(struct new_team){config, config_mask, new_team});"
    ),
    "int shmem_team_split_2d(shmem_team_t parent_team, int xrange, "
    "const shmem_team_config_t *xaxis_config, long xaxis_mask, shmem_team_t *xaxis_team, "
    "const shmem_team_config_t *yaxis_config, long yaxis_mask, shmem_team_t *yaxis_team)": (
        "return team_split_2d(CALL, parent_team, xrange, "
        "(struct new_team){xaxis_config, xaxis_mask, xaxis_team}, "
        "(struct new_team){yaxis_config, yaxis_mask, yaxis_team});"
    ),
    "void shmem_team_destroy(shmem_team_t team)": "team_destroy(CALL, team);",
    "void *shmem_team_ptr(shmem_team_t team, const void *dest, int pe)": (
        "return pointer_to_copy(CALL, dest, team_translate_pe(CALL, team, pe, SHMEM_TEAM_WORLD));"
    ),
    "int shmem_ctx_create(long options, shmem_ctx_t *ctx)": (
        "return team_create_ctx(CALL, SHMEM_TEAM_WORLD, options, ctx);"
    ),
    "int shmem_team_create_ctx(shmem_team_t team, long options, shmem_ctx_t *ctx)": (
        "return team_create_ctx(CALL, team, options, ctx);"
    ),
    "void shmem_ctx_destroy(shmem_ctx_t ctx)": "ctx_destroy(CALL, ctx);",
    "int shmem_ctx_get_team(shmem_ctx_t ctx, shmem_team_t *team)": (
        "return ctx_get_team(ctx, team);"
    ),
}

ORDERING = {
    "void shmem_fence(void)": "fence();",
    "void shmem_ctx_fence(shmem_ctx_t ctx)": "fence();",
    "void shmem_quiet(void)": "quiet();",
    "void shmem_ctx_quiet(shmem_ctx_t ctx)": "quiet();",
    "void shmem_barrier_all(void)": "pass_round(CALL, team_of(CALL, SHMEM_TEAM_WORLD), BARRIER);",
    "void shmem_sync_all(void)": "pass_round(CALL, team_of(CALL, SHMEM_TEAM_WORLD), BARRIER);",
    "int shmem_team_sync(shmem_team_t team)": on_team("pass_round(CALL, TEAM, BARRIER);"),
    "void shmem_set_lock(long *lock)": "lock_set(CALL, lock);",
    "int shmem_test_lock(long *lock)": "return lock_test(CALL, lock);",
    "void shmem_clear_lock(long *lock)": "lock_clear(CALL, lock);",
}


def transfers() -> Iterator[Family]:
    yield Family(
        "void shmem_{NAME}_p({TYPE} *dest, {TYPE} value, int pe)",
        "put_word(CALL, dest, &value, sizeof value, pe);",
        RMA,
        has_context=True,
    )
    yield Family(
        "{TYPE} shmem_{NAME}_g(const {TYPE} *source, int pe)",
        "{TYPE} value; get_word(CALL, &value, source, sizeof value, pe); return value;",
        RMA,
        has_context=True,
    )
    bits = sized(8, 16, 32, 64, 128)

    def forms(verb: str, suffix: str, parameters: str, body: str, raw: Types) -> Iterator[Family]:
        for stem, types in ((f"{{NAME}}_{verb}", RMA), (f"{verb}{{NAME}}", raw)):
            declaration = f"void shmem_{stem}{suffix}({ARRAYS}, {parameters}, int pe)"
            yield Family(declaration, body, types, has_context=True)

    for verb in ("put", "get"):
        for suffix in ("", "_nbi"):
            body = f"{verb}(CALL, dest, source, {LEN}, pe);"
            yield from forms(verb, suffix, "size_t nelems", body, bits + BYTES)
        body = f"{verb}_strided(CALL, dest, source, {STRIDES}, pe);"
        yield from forms(f"i{verb}", "", "ptrdiff_t dst, ptrdiff_t sst, size_t nelems", body, bits)
    for suffix in ("_signal", "_signal_nbi"):
        parameters = "size_t nelems, uint64_t *sig_addr, uint64_t signal, int sig_op"
        signal = "(struct signal){sig_addr, signal, sig_op}"
        body = f"put_with_signal(CALL, dest, source, {LEN}, {signal}, pe);"
        yield from forms("put", suffix, parameters, body, bits + BYTES)


WORD = "{TYPE} *dest, int pe"
WORD_AND_VALUE = "{TYPE} *dest, {TYPE} value, int pe"
# The parameters, the expression and the types of each atomic that gives the old value.
FETCHING = {
    "fetch": ("const {TYPE} *source, int pe", "ATOMIC_FETCH(CALL, source, pe)", EXTENDED_AMO),
    "swap": (WORD_AND_VALUE, "ATOMIC_SWAP(CALL, dest, value, pe)", EXTENDED_AMO),
    "compare_swap": (
        "{TYPE} *dest, {TYPE} cond, {TYPE} value, int pe",
        "ATOMIC_COMPARE_SWAP(CALL, dest, cond, value, pe)",
        STANDARD_AMO,
    ),
    "fetch_inc": (WORD, "ATOMIC_UPDATE(add, CALL, dest, 1, pe)", STANDARD_AMO),
    "fetch_add": (WORD_AND_VALUE, "ATOMIC_UPDATE(add, CALL, dest, value, pe)", STANDARD_AMO),
} | {
    f"fetch_{op}": (WORD_AND_VALUE, f"ATOMIC_UPDATE({op}, CALL, dest, value, pe)", BITWISE_AMO)
    for op in ("and", "or", "xor")
}


def atomics() -> Iterator[Family]:
    def family(result: str, verb: str, parameters: str, body: str, types: Types) -> Family:
        declaration = f"{result} shmem_{{NAME}}_atomic_{verb}({parameters})"
        return Family(declaration, body, types, has_context=True)

    yield family("void", "set", WORD_AND_VALUE, "ATOMIC_SET(CALL, dest, value, pe);", EXTENDED_AMO)
    for verb, (parameters, old, types) in FETCHING.items():
        yield family("{TYPE}", verb, parameters, f"return {old};", types)
        yield family(
            "void", f"{verb}_nbi", f"{{TYPE}} *fetch, {parameters}", f"*fetch = {old};", types
        )
        if verb.startswith("fetch_"):
            yield family("void", verb.removeprefix("fetch_"), parameters, f"(void){old};", types)


def condition(variables: str, comparison: str, values: str) -> str:
    """The parts are the fields of a `struct condition`, in their order."""
    fields = f"CALL, {variables}, {comparison}, {values}, {{SIZE}}, SIGN_OF({{TYPE}})"
    return f"&(struct condition){{{fields}}}"


def waits() -> Iterator[Family]:
    one = condition("ivar, 1, NULL", "cmp", "&cmp_value, 0")
    types = STANDARD_AMO + named("short ushort")
    parameters = "{TYPE} *ivar, int cmp, {TYPE} cmp_value"
    yield Family(f"void shmem_{{NAME}}_wait_until({parameters})", f"wait_until_all({one});", types)
    yield Family(f"int shmem_{{NAME}}_test({parameters})", f"return test_all({one});", types)
    results = {"wait_until_all": "void", "test_all": "int"}
    values = {
        "": ("{TYPE} cmp_value", "&cmp_value, 0"),
        "_vector": ("{TYPE} *cmp_values", "cmp_values, 1"),
    }
    for verb in (f"{act}_{n}" for act in ("wait_until", "test") for n in ("all", "any", "some")):
        result = results.get(verb, "size_t")
        indices, argument = ("size_t *indices, ", ", indices") if "some" in verb else ("", "")
        for suffix, (last, value) in values.items():
            many = condition("ivars, nelems, status", "cmp", value)
            yield Family(
                f"{result} shmem_{{NAME}}_{verb}{suffix}({{TYPE}} *ivars, size_t nelems, "
                f"{indices}const int *status, int cmp, {last})",
                f"{'' if result == 'void' else 'return '}{verb}({many}{argument});",
                types,
            )
    yield Family(
        "uint64_t shmem_signal_wait_until(uint64_t *sig_addr, int cmp, uint64_t cmp_value)",
        f"return wait_until_all({condition('sig_addr, 1, NULL', 'cmp', '&cmp_value, 0')});",
        named("uint64"),
    )
    yield Family(
        "uint64_t shmem_signal_fetch(const uint64_t *sig_addr)",
        "return fetch_signal(CALL, sig_addr);",
    )


# The parameters after the arrays, and the statement, of each collective that moves data.
MOVES = {
    "broadcast": (
        "size_t nelems, int PE_root",
        f"broadcast(CALL, TEAM, dest, source, {LEN}, PE_root, ROOT_RECEIVES);",
    ),
    "collect": ("size_t nelems", f"collect(CALL, TEAM, dest, source, {LEN});"),
    "fcollect": ("size_t nelems", f"fcollect(CALL, TEAM, dest, source, {LEN});"),
    "alltoall": (
        "size_t nelems",
        "alltoall(CALL, TEAM, dest, source, (struct strides){1, 1, nelems, {SIZE}});",
    ),
    "alltoalls": (
        "ptrdiff_t dst, ptrdiff_t sst, size_t nelems",
        f"alltoall(CALL, TEAM, dest, source, {STRIDES});",
    ),
}


def moves() -> Iterator[Family]:
    for verb, (parameters, statement) in MOVES.items():
        for stem, types in ((f"{{NAME}}_{verb}", RMA), (f"{verb}{{NAME}}", BYTES)):
            declaration = f"int shmem_{stem}(shmem_team_t team, {ARRAYS}, {parameters})"
            yield Family(declaration, on_team(statement), types)
        yield Family(
            f"void shmem_{verb}{{NAME}}({ARRAYS}, {parameters}, {ACTIVE_SET}, long *pSync)",
            on_active_set(statement.replace("ROOT_RECEIVES", "ROOT_KEEPS")),
            sized(32, 64),
        )


# How each reduction combines a and b, and its types on teams and on active sets.
REDUCTIONS = {
    "and": ("a & b", UNSIGNED + EXACT, UNSIGNED + SIGNED),
    "or": ("a | b", UNSIGNED + EXACT, UNSIGNED + SIGNED),
    "xor": ("a ^ b", UNSIGNED + EXACT, UNSIGNED + SIGNED),
    "max": ("a < b ? b : a", RMA, UNSIGNED + SIGNED + REAL),
    "min": ("b < a ? b : a", RMA, UNSIGNED + SIGNED + REAL),
    "sum": ("a + b", RMA + COMPLEX, UNSIGNED + SIGNED + REAL + COMPLEX),
    "prod": ("a * b", RMA + COMPLEX, UNSIGNED + SIGNED + REAL + COMPLEX),
}


def reductions() -> Iterator[Family]:
    for op, (_, team_types, set_types) in REDUCTIONS.items():
        statement = f"reduce(CALL, TEAM, dest, source, (size_t)nreduce, &{op}_of_{{NAME}});"
        yield Family(
            f"int shmem_{{NAME}}_{op}_reduce(shmem_team_t team, {ARRAYS}, size_t nreduce)",
            on_team(statement),
            team_types,
        )
        yield Family(
            f"void shmem_{{NAME}}_{op}_to_all({ARRAYS}, int nreduce, {ACTIVE_SET}, "
            "{TYPE} *pWrk, long *pSync)",
            on_active_set(statement),
            set_types,
        )


def reduction_definitions() -> Iterator[str]:
    for op, (expression, team_types, set_types) in REDUCTIONS.items():
        for member in dict.fromkeys(team_types + set_types):
            code = crc32(f"{op} {member.basic}".encode())
            yield member.fill(f"REDUCTION({op}_of_{{NAME}}, {{TYPE}}, {expression}, {code}u)")


OLD_ATOMICS = {"cswap": "compare_swap", "finc": "fetch_inc", "fadd": "fetch_add"} | {
    verb: verb for verb in ("fetch", "set", "swap", "inc", "add")
}


def deprecated() -> Iterator[Family]:
    yield from untyped(
        {
            "void start_pes(int npes)": SETUP["void shmem_init(void)"],
            "int _my_pe(void)": "return job_my_pe(CALL);",
            "int _num_pes(void)": "return job_n_pes(CALL);",
        }
    )
    old_names = {
        "malloc": "shmalloc",
        "align": "shmemalign",
        "realloc": "shrealloc",
        "free": "shfree",
    }
    for new, old in old_names.items():
        family = next(it for it in untyped(HEAP) if it.pattern == f"shmem_{new}")
        yield Family(family.declaration.replace(family.pattern, old), family.body)
    for verb in ("barrier", "sync"):
        body = on_active_set("pass_round(CALL, TEAM, BARRIER);")
        yield Family(f"void shmem_{verb}({ACTIVE_SET}, long *pSync)", body)

    old_types = named("float double int long longlong")
    for old, new in OLD_ATOMICS.items():
        family = next(it for it in atomics() if it.generic_name == f"shmem_atomic_{new}")
        declaration = family.declaration.replace(f"atomic_{new}", old)
        yield Family(declaration, family.body, tuple(it for it in old_types if it in family.types))

    long = named("long")
    changed = f"wait_until_all({condition('ivar, 1, NULL', 'SHMEM_CMP_NE', '&cmp_value, 0')});"
    yield Family("void shmem_{NAME}_wait({TYPE} *ivar, {TYPE} cmp_value)", changed, SIGNED)
    yield Family("void shmem_wait(long *ivar, long cmp_value)", changed, long)
    yield Family(
        "void shmem_wait_until(long *ivar, int cmp, long cmp_value)", next(waits()).body, long
    )
    yield Family(
        "long shmem_swap(long *dest, long value, int pe)", f"return {FETCHING['swap'][1]};"
    )

    # The caches are coherent, so these have nothing to do.
    for verb in ("set_cache_inv", "clear_cache_inv", "udcflush"):
        yield Family(f"void shmem_{verb}(void)", "")
    for verb in ("set_cache_line_inv", "clear_cache_line_inv", "udcflush_line"):
        yield Family(f"void shmem_{verb}(void *dest)", "")


CHAPTERS = [
    Chapter("setup", "Starting, ending and asking", untyped(SETUP)),
    Chapter("memory", "The symmetric heap", untyped(HEAP)),
    Chapter("teams", "Teams and contexts", untyped(TEAMS)),
    Chapter("transfers", "Puts and gets", list(transfers())),
    Chapter("atomics", "Atomics", list(atomics())),
    Chapter("waits", "Waits and tests", list(waits())),
    Chapter("ordering", "Ordering, barriers and locks", untyped(ORDERING)),
    Chapter("moves", "Collectives that move data", list(moves())),
    Chapter("reductions", "Reductions", list(reductions()), "\n".join(reduction_definitions())),
    Chapter("deprecated", "Deprecated names", list(deprecated())),
]

# Those that programs also spell with a leading underscore.
OLD_CONSTANTS = [
    *("MAJOR_VERSION", "MINOR_VERSION", "MAX_NAME_LEN", "VENDOR_STRING", "SYNC_VALUE"),
    *(f"{call}_SYNC_SIZE" for call in ("BARRIER", "BCAST", "COLLECT", "REDUCE")),
    *(f"CMP_{comparison}" for comparison in ("EQ", "NE", "GT", "GE", "LT", "LE")),
    "REDUCE_MIN_WRKDATA_SIZE",
]
