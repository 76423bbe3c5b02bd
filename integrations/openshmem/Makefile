# OpenSHMEM 1.5 on fastbox. See docs/guides/openshmem.md.

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
LIBEXECDIR ?= $(PREFIX)/libexec/fastbox-shmem
CARGO ?= cargo
PYTHON ?= python3
CFLAGS ?= -O2
# Cargo's profile for the launcher and the runtime: release or dev. Neither is on a hot path.
PROFILE ?= release

TARGET := $(abspath $(or $(CARGO_TARGET_DIR),../../target))
CRATES := $(TARGET)/$(PROFILE:dev=debug)
BUILD := $(TARGET)/openshmem
STAGE := $(BUILD)/stage
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' ../../Cargo.toml)
SONAME := libfastbox-shmem.so.0
LIBRARY := $(BUILD)/$(PROFILE)/$(SONAME)
HEADER := $(BUILD)/generated/shmem.h

# Those of generate/families.py, the longest first.
CHAPTERS := atomics transfers reductions waits moves deprecated setup memory teams ordering
OBJECTS := $(CHAPTERS:%=$(BUILD)/generated/%.o) $(patsubst src/%.c,$(BUILD)/%.o,$(wildcard src/*.c))
WARNINGS := -Wall -Wextra
# A sum of signed integers wraps, and a collective copies any type through the same memory.
COMPILE = $(CC) -std=gnu11 -D_GNU_SOURCE -fPIC -fvisibility=hidden -ftls-model=initial-exec \
    -fno-plt -fwrapv -fno-strict-aliasing -fopenmp-simd -Isrc -I$(BUILD)/generated \
    $(WARNINGS) $(CPPFLAGS) $(CFLAGS) -c

# A shell passes on the tilde of PREFIX=~/.local as it is, and the scripts need whole paths.
whole = $(if $(filter /%,$(firstword $1)),$1,$(if $(filter ~/%,$1),$(1:~/%=$(HOME)/%),$(or $(PWD),$(CURDIR))/$1))
override BINDIR := $(call whole,$(BINDIR))
override LIBDIR := $(call whole,$(LIBDIR))
override INCLUDEDIR := $(call whole,$(INCLUDEDIR))
override LIBEXECDIR := $(call whole,$(LIBEXECDIR))
FILL = sed -e 's|@LIBDIR@|$(LIBDIR)|g' -e 's|@INCLUDEDIR@|$(INCLUDEDIR)|g' \
    -e 's|@LIBEXECDIR@|$(LIBEXECDIR)|g' -e 's|@VERSION@|$(VERSION)|g'

.PHONY: all crates install interface check
.DELETE_ON_ERROR:

all: $(LIBRARY)

crates:
	$(CARGO) build --profile $(PROFILE) -p fastbox-shmem-runtime -p fastbox-cli --target-dir $(TARGET)

# Under sudo there may be no cargo, and what `make` has built is then installed as it is.
RUNTIME := $(CRATES)/libfastbox_shmem_runtime.a
$(RUNTIME): $(if $(and $(SUDO_USER),$(wildcard $(RUNTIME))),,crates) ;

$(HEADER): $(wildcard generate/*.py include/*.in)
	$(PYTHON) -B generate/generate.py $(@D)

$(BUILD)/generated/%.o: $(HEADER) $(wildcard src/*.h)
	$(COMPILE) $(@:.o=.c) -o $@

$(BUILD)/%.o: src/%.c $(HEADER) $(wildcard src/*.h)
	$(COMPILE) $< -o $@

# It stays loaded, since its fork and exit handlers do.
$(LIBRARY): $(RUNTIME) $(OBJECTS) exports.map
	mkdir -p $(@D)
	$(CC) -shared $(LDFLAGS) -Wl,-soname,$(SONAME),--version-script=exports.map,--gc-sections \
	    -Wl,-z,nodelete,-z,defs,-z,now $(OBJECTS) $(RUNTIME) -pthread -ldl -lm -o $@

install: $(LIBRARY)
	install -d "$(DESTDIR)$(BINDIR)" "$(DESTDIR)$(LIBDIR)/pkgconfig" "$(DESTDIR)$(INCLUDEDIR)/mpp"
	install -m644 $(HEADER) $(BUILD)/generated/pshmem.h include/shmemx.h "$(DESTDIR)$(INCLUDEDIR)"
	for name in shmem.h pshmem.h shmemx.h; do \
	    echo "#include \"../$$name\"" >"$(DESTDIR)$(INCLUDEDIR)/mpp/$$name"; done
	install -m755 $(LIBRARY) "$(DESTDIR)$(LIBDIR)"
	ln -sf $(SONAME) "$(DESTDIR)$(LIBDIR)/libfastbox-shmem.so"
	install -Dm755 $(CRATES)/fastbox "$(DESTDIR)$(LIBEXECDIR)/fastbox"
	$(FILL) fastbox-shmem.pc.in >"$(DESTDIR)$(LIBDIR)/pkgconfig/fastbox-shmem.pc"
	cd "$(DESTDIR)$(BINDIR)" && rm -f oshrun oshcc oshc++
	$(FILL) bin/oshrun.in >"$(DESTDIR)$(BINDIR)/oshrun"
	$(FILL) -e s/@VARIABLE@/SHMEM_CC/ -e s/@COMPILER@/cc/ bin/oshcc.in >"$(DESTDIR)$(BINDIR)/oshcc"
	$(FILL) -e s/@VARIABLE@/SHMEM_CXX/ -e s/@COMPILER@/c++/ bin/oshcc.in >"$(DESTDIR)$(BINDIR)/oshc++"
	cd "$(DESTDIR)$(BINDIR)" && chmod 755 oshrun oshcc oshc++

# Prints all that is public, a line for each.
interface: $(HEADER)
	sed -nE -e 's/^(__extension__|FASTBOX_SHMEM_NORETURN) //' -e 's/^(#define shmem_[a-z_]+)\(.*/\1/p' \
	    -e '/^#define _?SHMEM_|^[a-z_].*;$$/p' $(HEADER) | grep -v shmem_has_no_call
	bash bin/oshrun.in --help | grep -oE '(^  |, )--?[a-zA-Z-]+' | sed -E 's/^[ ,]+/oshrun /'

# Tests what is installed, as a user would build against it.
check:
	$(MAKE) install WARNINGS="$(WARNINGS) -Werror" DESTDIR= PREFIX=$(STAGE)
	$(PYTHON) -B tests/run.py $(STAGE)
