# btl/fastbox, a transport for Open MPI 4 and 5. See docs/guides/open-mpi.md.

MPICC ?= mpicc
# Folders with Open MPI's internal headers, or those of PMIx, that MPICC does not know of.
HEADERS ?=
COMPONENTS ?= $(HOME)/.openmpi/components
CFLAGS ?= -O2 -g

TARGET := $(abspath $(or $(CARGO_TARGET_DIR),../../target))
LIBRARY := $(TARGET)/release/libfastbox_c.a
COMPONENT := $(TARGET)/openmpi/mca_btl_fastbox.so

.PHONY: all library headers install uninstall

all: $(COMPONENT)

library:
	$(MAKE) -C ../c

$(LIBRARY): library ;

# As system headers, since Open MPI's own do not pass -Wextra. Those in `missing` come last, so that
# they serve only where Open MPI has not installed its own.
INCLUDES = $(addprefix -isystem ,$(HEADERS) $(shell $(MPICC) --showme:incdirs)) \
    $(patsubst -I%,-idirafter %,$(shell pkg-config --cflags-only-I pmix 2>/dev/null)) \
    -idirafter missing

headers:
	@echo '#include "opal/mca/btl/btl.h"' | $(MPICC) $(INCLUDES) -E -x c - >/dev/null || { \
	    echo "This needs Open MPI 4 or 5 with its internal headers. Install libopenmpi-dev, or set" \
	         "MPICC and HEADERS as docs/guides/open-mpi.md describes." >&2; exit 1; }

# It is built each time, since MPICC or HEADERS may now name another Open MPI.
# fastbox is linked in and hidden. It stays loaded, as the shared library does.
$(COMPONENT): $(LIBRARY) headers
	mkdir -p $(@D)
	$(MPICC) -std=gnu11 -Wall -Wextra -Werror $(CFLAGS) -fPIC -shared -I../c/include $(INCLUDES) \
	    src/*.c $(LIBRARY) -Wl,--exclude-libs,ALL,--gc-sections,-z,nodelete $(LDFLAGS) \
	    -lopen-pal -lpthread -ldl -o $@

install: $(COMPONENT)
	install -Dm755 $< $(DESTDIR)$(COMPONENTS)/mca_btl_fastbox.so

uninstall:
	rm -f $(DESTDIR)$(COMPONENTS)/mca_btl_fastbox.so
