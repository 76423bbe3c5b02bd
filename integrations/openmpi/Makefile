# btl/fastbox, a transport for Open MPI 4. See docs/guides/open-mpi.md.

MPICC ?= mpicc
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

# As system headers, since Open MPI's own do not pass -Wextra.
INCLUDES = $(addprefix -isystem ,$(shell $(MPICC) --showme:incdirs))

headers:
	@echo '#include "opal/mca/btl/btl.h"' | $(MPICC) $(INCLUDES) -E -x c - >/dev/null || { \
	    echo "This needs Open MPI 4 with its internal headers: install libopenmpi-dev, or configure" \
	         "Open MPI with --with-devel-headers, and set MPICC to its mpicc." >&2; exit 1; }

# fastbox is linked in and hidden. It stays loaded, as the shared library does.
$(COMPONENT): $(wildcard src/*) ../c/include/fastbox.h $(LIBRARY) | headers
	mkdir -p $(@D)
	$(MPICC) -std=gnu11 -Wall -Wextra -Werror $(CFLAGS) -fPIC -shared -I../c/include $(INCLUDES) \
	    src/*.c $(LIBRARY) -Wl,--exclude-libs,ALL,--gc-sections,-z,nodelete $(LDFLAGS) \
	    -lopen-pal -lpthread -ldl -o $@

install: $(COMPONENT)
	install -Dm755 $< $(DESTDIR)$(COMPONENTS)/mca_btl_fastbox.so

uninstall:
	rm -f $(DESTDIR)$(COMPONENTS)/mca_btl_fastbox.so
