# libFuzzer targets, built with clang in a folder of their own.
#   make fuzz                                        a short run of each, the same every time
#   make fuzz-mod FUZZ_FLAGS=-max_total_time=600     a long run of one
FUZZ_TARGETS = mod npy cache_entry bundle
FUZZ_FLAGS ?= -seed=1 -runs=$$(($(FUZZ_RUNS) * $(FUZZ_SCALE))) -verbosity=0 -print_funcs=0
FUZZ_BUILD = $(BUILD)/fuzz
FUZZ_LEVEL = -O1
FUZZ_CFLAGS = $(FUZZ_LEVEL) -g1 -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all
FUZZERS = $(addprefix tests/fuzz/,$(FUZZ_TARGETS))

FUZZ_SCALE = 1
FUZZ_RUNS = 100000
fuzz-mod fuzz-bundle: FUZZ_RUNS = 4000

$(addprefix $(BUILD)/,$(FUZZERS)): TEST_LDFLAGS = -fsanitize=fuzzer
$(addprefix $(BUILD)/,$(FUZZERS) tests/fuzz/seeds): $(BUILD)/%: $(BUILD)/obj/%.o $(BUILD)/cli.a \
  $(BUILD)/support.a $(BUILD)/libflashmod.a
	@mkdir -p $(@D)
	$(LINK) $^ -lcmocka $(LIBS) $(TEST_LDFLAGS) -o $@

fuzzers:
	@$(SETUP) install build test fuzz
	@$(MAKE) --no-print-directory BUILD=$(FUZZ_BUILD) CC=clang CFLAGS='$(FUZZ_CFLAGS)' \
	  $(addprefix $(FUZZ_BUILD)/,$(FUZZERS) tests/fuzz/seeds)
	rm -rf $(FUZZ_BUILD)/corpus && $(FUZZ_BUILD)/tests/fuzz/seeds $(FUZZ_BUILD)/corpus
	cp examples/*.mod $(FUZZ_BUILD)/corpus/mod

# The reader reports what it refuses, which would bury the fuzzer's own output.
fuzz-npy: FUZZ_QUIET = -close_fd_mask=2

fuzz: $(addprefix fuzz-,$(FUZZ_TARGETS))

$(addprefix fuzz-,$(FUZZ_TARGETS)): fuzz-%: fuzzers
	$(FUZZ_BUILD)/tests/fuzz/$* $(FUZZ_BUILD)/corpus/$* -artifact_prefix=$(FUZZ_BUILD)/$*- \
	  -timeout=60 -rss_limit_mb=1024 -malloc_limit_mb=256 \
	  $(addprefix -dict=,$(wildcard tests/fuzz/$*.dict)) $(FUZZ_QUIET) $(FUZZ_FLAGS)

.PHONY: fuzz fuzzers $(addprefix fuzz-,$(FUZZ_TARGETS))
