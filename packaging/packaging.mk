# Installation, and the source tarball.

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
DATADIR ?= $(PREFIX)/share
VERSION := $(shell sed -n 's/^.define FM_VERSION "\(.*\)"/\1/p' include/flashmod.h)

# Copies packaging/NAME.in to FOLDER/NAME with its @WORDS@ filled in: $(call fill,NAME,FOLDER)
fill = install -d '$(DESTDIR)$(2)' && \
  sed -e 's|@VERSION@|$(VERSION)|' -e 's|@SONAME@|$(SONAME)|' -e 's|@PREFIX@|$(PREFIX)|' \
    -e 's|@LIBDIR@|$(LIBDIR)|' -e 's|@INCLUDEDIR@|$(INCLUDEDIR)|' -e 's|@DATADIR@|$(DATADIR)|' \
    -e 's|@BINDIR@|$(BINDIR)|' \
    packaging/$(1).in > '$(DESTDIR)$(2)/$(1)' && chmod 644 '$(DESTDIR)$(2)/$(1)'

install: $(BUILD)/flashmod $(BUILD)/libflashmod.a $(BUILD)/libflashmod.so
	@case '$(PREFIX)' in /*) ;; *) echo 'PREFIX must be an absolute path.' >&2; exit 1 ;; esac
	install -D -t '$(DESTDIR)$(BINDIR)' $(BUILD)/flashmod
	install -D -m 644 -t '$(DESTDIR)$(INCLUDEDIR)' include/flashmod.h
	install -D -m 644 -t '$(DESTDIR)$(LIBDIR)' $(BUILD)/libflashmod.a
	install $(BUILD)/libflashmod.so '$(DESTDIR)$(LIBDIR)/libflashmod.so.$(VERSION)'
	ln -sf libflashmod.so.$(VERSION) '$(DESTDIR)$(LIBDIR)/$(SONAME)'
	ln -sf $(SONAME) '$(DESTDIR)$(LIBDIR)/libflashmod.so'
	$(call fill,flashmod.pc,$(LIBDIR)/pkgconfig)
	$(call fill,flashmod-config.cmake,$(LIBDIR)/cmake/flashmod)
	$(call fill,flashmod-config-version.cmake,$(LIBDIR)/cmake/flashmod)
	$(call fill,flashmod.1,$(DATADIR)/man/man1)
	install -D -m 644 -t '$(DESTDIR)$(DATADIR)/doc/flashmod' LICENSE docs/*.md
	install -D -m 644 -t '$(DESTDIR)$(DATADIR)/doc/flashmod/gallery' docs/gallery/*.png
	install -D -m 644 -t '$(DESTDIR)$(DATADIR)/doc/flashmod/examples' examples/*.mod examples/*.c
	$(call say,installed into,$(DESTDIR)$(PREFIX))

# The tracked files, and what flex and bison make of the grammar.
DIST = flashmod-$(VERSION)
dist: $(GRAMMAR)
	rm -rf $(BUILD)/dist && mkdir -p $(BUILD)/dist/$(DIST)/$(SHIPPED_GRAMMAR)
	git ls-files -z > $(BUILD)/dist/files
	xargs -0 cp --parents -t $(BUILD)/dist/$(DIST) < $(BUILD)/dist/files
	cp $(GRAMMAR) $(GRAMMAR:.c=.h) $(BUILD)/dist/$(DIST)/$(SHIPPED_GRAMMAR)
	tar -C $(BUILD)/dist --sort=name --owner=0 --group=0 --numeric-owner --mode=go=u,go-w \
	  --mtime=@$$(git log -1 --format=%ct) -cf $(BUILD)/$(DIST).tar $(DIST)
	gzip -9nf $(BUILD)/$(DIST).tar
	rm -rf $(BUILD)/dist
	$(call say,archive,$(BUILD)/$(DIST).tar.gz)

.PHONY: install dist
