# The C interface of fastbox. See docs/guides/c.md.

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
CARGO ?= cargo
CBINDGEN ?= cbindgen

TARGET := $(abspath $(or $(CARGO_TARGET_DIR),../../target))
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' ../../Cargo.toml)
STAGE := $(TARGET)/c
STRICT := -Wall -Wextra -Wpedantic -Werror
PKG_CONFIG := PKG_CONFIG_PATH=$(STAGE)/lib/pkgconfig pkg-config

.PHONY: all install header check

all:
	$(CARGO) build --release -p fastbox-c --target-dir $(TARGET)

# It does not build, so that it can run as another user than `make` did.
install: | $(TARGET)/release/libfastbox_c.a
	install -Dm644 include/fastbox.h $(DESTDIR)$(INCLUDEDIR)/fastbox.h
	install -Dm644 $(TARGET)/release/libfastbox_c.a $(DESTDIR)$(LIBDIR)/libfastbox.a
	install -Dm755 $(TARGET)/release/libfastbox_c.so $(DESTDIR)$(LIBDIR)/libfastbox.so.0
	ln -sf libfastbox.so.0 $(DESTDIR)$(LIBDIR)/libfastbox.so
	install -d $(DESTDIR)$(LIBDIR)/pkgconfig
	sed -e 's|@LIBDIR@|$(LIBDIR)|' -e 's|@INCLUDEDIR@|$(INCLUDEDIR)|' -e 's|@VERSION@|$(VERSION)|' \
	    fastbox.pc.in >$(DESTDIR)$(LIBDIR)/pkgconfig/fastbox.pc

$(TARGET)/release/libfastbox_c.a:
	$(MAKE) all

header:
	$(CBINDGEN) --quiet --config cbindgen.toml --output include/fastbox.h src/lib.rs

# Tests what is installed, as a user would build against it.
check: all
	$(CBINDGEN) --quiet --config cbindgen.toml src/lib.rs | diff -u include/fastbox.h -
	$(MAKE) install DESTDIR= PREFIX=$(STAGE) LIBDIR=$(STAGE)/lib INCLUDEDIR=$(STAGE)/include
	awk -f tests/nulls.awk include/fastbox.h >$(STAGE)/nulls.c
	$(CC) -std=c11 -g $(STRICT) -pthread -Itests tests/*.c $(STAGE)/nulls.c \
	    $$($(PKG_CONFIG) --cflags --libs fastbox) \
	    -Wl,-rpath,$(STAGE)/lib -o $(STAGE)/tests
	$(STAGE)/tests
	valgrind -q --error-exitcode=1 --leak-check=full --fair-sched=yes $(STAGE)/tests
	$(CXX) -x c++ -std=c++11 $(STRICT) examples/hello.c -o $(STAGE)/hello \
	    $$($(PKG_CONFIG) --static --cflags --libs fastbox | sed s/-lfastbox/-l:libfastbox.a/)
	test "$$($(STAGE)/hello)" = hello
