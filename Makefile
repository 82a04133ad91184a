# make            the libraries, the command and the examples; installs nothing
# make demo       compile a mod, run it and verify it        } these two first install
# make test       every test; those for a GPU may be skipped } whatever is missing
# make test ONLY='dsl cli/test_run'   some folders or programs of tests/, and only what they need
# make check      the tests that are quick to run again after a change
# make test-gpu   the GPU tests alone; fails without a GPU
# make test-python   the Python package's tests; needs PyTorch and pytest, and takes PYTEST_FLAGS
# make sanitize-gpu   small GPU tests under compute-sanitizer
# make gpu-kit    gather them in build/gpu-kit, for `make test-gpu KIT=build/gpu-kit` elsewhere
# make bench      time flashmod beside PyTorch's peers; BENCH_FLAGS go to bench/run.py
# make install    into PREFIX (default: /usr/local), under DESTDIR if that is set
# make dist       a source tarball that builds without flex or bison

BUILD ?= build
CFLAGS ?= -O2 -g
PYTHON ?= python3
WARNINGS = -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
# The language rounds each float operation, so the evaluator must not fuse any.
ALL_CFLAGS = -std=c11 -D_GNU_SOURCE -fPIC -fvisibility=hidden -ffp-contract=off -pthread \
  $(WARNINGS) -I. -Iinclude -I$(BUILD)/generated -I$(BUILD)/standalone $(CPPFLAGS) $(CFLAGS)
# Each file gets a short line. V=1 shows the commands instead, and `make -s` neither.
say = $(if $(V)$(findstring s,$(firstword -$(MAKEFLAGS))),,$(info $(1) $(2)))
COMPILE = $(call say,compile,$<)$(CC) $(ALL_CFLAGS) -MMD -MP -c $< -o $@
LINK = $(call say,link   ,$@)$(CC) $(CFLAGS) $(LDFLAGS)
LIBS = -lm -ldl -pthread
SONAME = libflashmod.so.0
# A library's archive where there is one, so that the command runs on machines without it.
prefer_static = $(or $(filter /%,$(shell $(CC) -print-file-name=lib$(1).a)),-l$(1))

objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))
sources = $(filter-out $(SHIPPED_GRAMMAR)/%,$(wildcard $(1:=/*.c) $(1:=/*/*.c) $(1:=/*/*/*.c)))
TEMPLATES = $(sort $(wildcard templates/*.cuh templates/*/*.h templates/*/*.cuh))
GRAMMAR = $(BUILD)/generated/parser.c $(BUILD)/generated/lexer.c
SHIPPED_GRAMMAR = dsl/generated
LIBRARY_OBJECTS = $(call objects,$(call sources,base dsl codegen runtime)) \
  $(GRAMMAR:.c=.o) $(BUILD)/generated/templates.o $(BUILD)/generated/standalone_parts.o
TESTS = $(patsubst %.c,$(BUILD)/%,$(wildcard tests/*/test_*.c))
GPU_TESTS = $(filter $(BUILD)/tests/gpu/%,$(TESTS))
CLI_TESTS = $(filter $(BUILD)/tests/cli/%,$(TESTS))
GPU_HARNESS = $(call objects,$(filter-out tests/gpu/test_%,$(call sources,tests/gpu)))
FAILING_HEAP = -Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=free

SETUP = CC='$(CC)' CXX='$(CXX)' PYTHON='$(PYTHON)' BUILD='$(BUILD)' FONT='$(FONT)' tools/setup.sh
# On every core, unless the caller has said how many.
IN_PARALLEL = --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$$(nproc))
# Kernels that tests compile are kept here, apart from the user's own, for every build folder.
export FLASHMOD_TEST_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/flashmod-tests
RUN_TESTS = $(PYTHON) tools/run_tests.py

all: $(BUILD)/libflashmod.a $(BUILD)/libflashmod.so $(BUILD)/flashmod \
  $(BUILD)/examples/embed $(BUILD)/examples/decode

# ---- Building ------------------------------------------------------------------------------------

$(BUILD)/tools-found:
	@$(SETUP) check build
	@mkdir -p $(@D) && touch $@

ifneq ($(wildcard $(SHIPPED_GRAMMAR)),)
$(GRAMMAR): $(BUILD)/generated/%.c: $(SHIPPED_GRAMMAR)/%.c
	@mkdir -p $(@D)
	cp $(<:.c=.h) $< $(@D)
else
$(BUILD)/generated/parser.c: dsl/syntax/parser.y | $(BUILD)/tools-found
	@mkdir -p $(@D)
	bison -Wall -Werror --defines=$(@:.c=.h) -o $@ $<

$(BUILD)/generated/lexer.c: dsl/syntax/lexer.l $(BUILD)/generated/parser.c
	flex --header-file=$(@:.c=.h) -o $@ $<
endif

$(BUILD)/generated/templates.c: $(TEMPLATES) tools/embed.sh
	@mkdir -p $(@D)
	tools/embed.sh fm_templates fm_template_count $(TEMPLATES) > $@

# What standalone C carries: all that it takes to check a call and launch it.
STANDALONE = base/dtype.c base/fault.c base/half.c base/spelling.c runtime/api/device.c \
  runtime/api/tensor.c \
  $(sort $(call sources,runtime/cuda runtime/args runtime/launch runtime/dispatch))

$(BUILD)/generated/standalone.txt: $(STANDALONE) $(wildcard base/*.h runtime/*/*.h templates/*/*.h) \
  $(wildcard runtime/*/*/*.h) tools/join.awk
	@mkdir -p $(@D)
	awk -f tools/join.awk $(STANDALONE) templates/mod/ops.h > $@

$(BUILD)/generated/standalone_parts.c: include/flashmod.h $(BUILD)/generated/standalone.txt tools/embed.sh
	tools/embed.sh fm_standalone_parts fm_standalone_part_count $(filter-out tools/%,$^) > $@

$(BUILD)/generated/%.o: $(BUILD)/generated/%.c | $(BUILD)/tools-found $(GRAMMAR)
	$(COMPILE)

$(BUILD)/obj/%.o: %.c | $(BUILD)/tools-found $(GRAMMAR)
	@mkdir -p $(@D)
	$(COMPILE)

$(BUILD)/libflashmod.a: $(LIBRARY_OBJECTS)
$(BUILD)/cli.a: $(call objects,$(filter-out cli/main.c,$(call sources,cli)))
$(BUILD)/support.a: $(call objects,$(wildcard tests/support/*.c))
$(BUILD)/libflashmod.a $(BUILD)/cli.a $(BUILD)/support.a:
	rm -f $@ && $(AR) rcs $@ $^

$(BUILD)/libflashmod.so: $(LIBRARY_OBJECTS) packaging/exports.map
	$(LINK) -shared -Wl,-soname,$(SONAME),--version-script=packaging/exports.map \
	  $(LIBRARY_OBJECTS) $(LIBS) -o $@
	ln -sf $(@F) $(@D)/$(SONAME)

# The command draws its figures with these, and carries the font in itself.
FONT ?= $(firstword $(wildcard $(patsubst %,/usr/share/fonts/%/DejaVuSans.ttf,* */*)))
FREETYPE_LIBS = $(patsubst -l%,%,$(shell pkg-config --static --libs-only-l freetype2))
FIGURE_LIBS = $(filter-out m pthread,$(FREETYPE_LIBS)) png z resolv
FONT_CFLAGS = -DFONT_FILE='"$(FONT)"' $(patsubst -I%,-isystem %,$(shell pkg-config --cflags freetype2))
$(call objects,cli/figure/font.c) print-cflags: ALL_CFLAGS += $(FONT_CFLAGS)

$(BUILD)/flashmod: $(BUILD)/obj/cli/main.o $(BUILD)/cli.a $(BUILD)/libflashmod.a
	$(LINK) $^ $(foreach name,$(FIGURE_LIBS),$(call prefer_static,$(name))) $(LIBS) -o $@

$(BUILD)/examples/%: $(BUILD)/obj/examples/%.o $(BUILD)/libflashmod.so
	@mkdir -p $(@D)
	$(LINK) $^ -lm -ldl -Wl,-rpath,'$$ORIGIN/..' -o $@

# Ahead-of-time output. Making it takes NVRTC, so `all` leaves it out.
BUILD_AHEAD = $(SETUP) install nvrtc && \
  FLASHMOD_CACHE_DIR=$(FLASHMOD_TEST_CACHE)/kernels $(BUILD)/flashmod build $< -o $(@D)

$(BUILD)/standalone/window.c: examples/window.mod $(BUILD)/flashmod
	$(BUILD_AHEAD) --arch sm_80,sm_90 --dtype f16 --head-dim 64

$(BUILD)/standalone/%.o: $(BUILD)/standalone/%.c
	$(CC) -std=c11 $(WARNINGS) -Wpedantic $(CFLAGS) -c $< -o $@

standalone $(BUILD)/obj/examples/ahead_of_time.o: $(BUILD)/standalone/window.c
$(BUILD)/examples/ahead_of_time: $(BUILD)/obj/examples/ahead_of_time.o $(BUILD)/standalone/window.o
	@mkdir -p $(@D)
	$(LINK) $^ $(LIBS) -o $@

$(BUILD)/tests/%: $(BUILD)/obj/tests/%.o $(BUILD)/support.a $(BUILD)/libflashmod.a
	@mkdir -p $(@D)
	$(LINK) $^ -lcmocka $(LIBS) $(TEST_LDFLAGS) -o $@

# These are clients of the shared library, and use the command's inputs and tolerances.
$(GPU_TESTS): $(GPU_HARNESS)
$(GPU_TESTS) $(CLI_TESTS): $(BUILD)/%: $(BUILD)/obj/%.o $(BUILD)/cli.a $(BUILD)/libflashmod.so
	@mkdir -p $(@D)
	$(LINK) $(filter %.o,$^) $(filter-out %.o,$^) -lcmocka $(LIBS) -Wl,-rpath,'$$ORIGIN/../..' -o $@

# ---- Running -------------------------------------------------------------------------------------

SHOWN = echo && set -x && $(BUILD)/flashmod

demo:
	@$(SETUP) install build
	@$(MAKE) $(IN_PARALLEL) all
	@$(SETUP) install nvrtc
	$(SHOWN) show examples/alibi.mod --shape 1,4,2,1024,1024,128
	$(SHOWN) emit examples/alibi.mod --arch sm_90 --format cubin -v -o $(BUILD)/alibi.cubin
	$(SHOWN) run examples/alibi.mod --shape 1,4,2,1024,1024,128 --verify

# ONLY names folders or programs under tests/, and SKIP leaves some out: ONLY='dsl cli/test_run'.
# The slowest start first.
SLOW_TESTS = $(filter $(BUILD)/tests/emulation/%,$(TESTS)) $(wildcard tests/*/test_*.py)
EVERY_TEST = $(SLOW_TESTS) $(filter-out $(SLOW_TESTS),$(TESTS))
named = $(foreach name,$(1),$(BUILD)/tests/$(name) $(BUILD)/tests/$(name)/% tests/$(name).py tests/$(name)/%)
CHOSEN = $(filter-out $(call named,$(SKIP)),$(filter $(if $(ONLY),$(call named,$(ONLY)),%),$(EVERY_TEST)))
$(foreach name,$(ONLY),$(if $(filter $(call named,$(name)),$(EVERY_TEST)),,$(error no test is named $(name))))

# A script needs `all`. Its folder's .mk file adds what else it runs, as `needs/SCRIPT: ...`.
SCRIPT_NEEDS = $(addprefix needs/,$(filter %.py,$(EVERY_TEST)))
$(SCRIPT_NEEDS): all
test-programs: $(BUILD)/flashmod $(patsubst tests/%.py,needs/tests/%.py,$(CHOSEN))
gpu-test-programs: all $(GPU_TESTS) $(BUILD)/examples/ahead_of_time

test-setup gpu-test-setup: %-setup:
	@$(SETUP) install build test
	@$(MAKE) $(IN_PARALLEL) $*-programs
	@$(SETUP) install nvrtc

test: test-setup
	@$(RUN_TESTS) --build $(BUILD) $(CHOSEN)

# Leaves out the tests that compile dozens of kernels anew after any change to the library.
check:
	@$(MAKE) --no-print-directory test SKIP='gpu aot/test_replay aot/test_build $(SKIP)'

test-gpu: $(if $(KIT),,gpu-test-setup)
	@FLASHMOD_REQUIRE_GPU=1 $(RUN_TESTS) --build $(or $(KIT),$(BUILD)) --stream \
	  --shards $$(( ($$(nproc) + 1) / 2 )) \
	  $(patsubst $(BUILD)/%,$(or $(KIT),$(BUILD))/%,$(filter $(CHOSEN),$(GPU_TESTS)))

gpu-kit: gpu-test-programs
	rm -rf $(BUILD)/gpu-kit && mkdir -p $(BUILD)/gpu-kit/tests/gpu
	install -s $(BUILD)/flashmod $(BUILD)/libflashmod.so $(BUILD)/gpu-kit
	ln -s libflashmod.so $(BUILD)/gpu-kit/$(SONAME)
	install -s -D -t $(BUILD)/gpu-kit/examples $(BUILD)/examples/ahead_of_time $(BUILD)/examples/decode
	install -s $(GPU_TESTS) $(BUILD)/gpu-kit/tests/gpu
	cp -L $(shell $(CC) -print-file-name=libcmocka.so.0) $(BUILD)/gpu-kit

# Python with the checkout's package and this build's library, whatever is installed.
CHECKOUT_PYTHON = PYTHONPATH=$(abspath python)$${PYTHONPATH:+:$$PYTHONPATH} \
  FLASHMOD_LIBRARY=$(abspath $(or $(KIT),$(BUILD)))/libflashmod.so $(PYTHON)

test-python: $(if $(KIT),,$(BUILD)/libflashmod.so)
	$(CHECKOUT_PYTHON) -m pytest -q -p no:cacheprovider $(PYTEST_FLAGS)

bench: $(if $(KIT),,$(BUILD)/libflashmod.so)
	$(CHECKOUT_PYTHON) bench/run.py -o $(BUILD)/bench.tsv $(BENCH_FLAGS)

# For tools that parse the sources as the compiler does.
print-cflags:
	@echo $(ALL_CFLAGS)

clean:
	rm -rf $(BUILD)

-include $(wildcard $(BUILD)/obj/*/*.d $(BUILD)/obj/*/*/*.d $(BUILD)/obj/*/*/*/*.d $(BUILD)/generated/*.d)
-include $(wildcard tests/*/*.mk)
include packaging/packaging.mk
MAKEFLAGS += --no-builtin-rules
$(if $(V),,.SILENT:)
.SECONDARY:
.DELETE_ON_ERROR:
.PHONY: all demo test check test-gpu test-python gpu-kit bench standalone print-cflags clean
.PHONY: $(SCRIPT_NEEDS) test-programs gpu-test-programs test-setup gpu-test-setup
