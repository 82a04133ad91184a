BUILD ?= build
CFLAGS ?= -O2 -g
WARNINGS = -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
# The language rounds each float operation, so the evaluator must not fuse any.
ALL_CFLAGS = -std=c11 -D_GNU_SOURCE -fPIC -fvisibility=hidden -ffp-contract=off -pthread \
  $(WARNINGS) -I. -Iinclude -I$(BUILD)/generated $(CFLAGS)
LIBS = -lm -ldl -pthread

TEMPLATES = $(sort $(wildcard templates/*.h templates/*.cuh templates/*/*.cuh))
GRAMMAR = $(if $(wildcard dsl/parser.y),$(BUILD)/generated/parser.c $(BUILD)/generated/lexer.c)
LIBRARY_OBJECTS = $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard base/*.c dsl/*.c codegen/*.c runtime/*.c)) \
  $(GRAMMAR:.c=.o) $(BUILD)/generated/templates.o
CLI_OBJECTS = $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard cli/*.c))
SUPPORT_OBJECTS = $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard tests/support/*.c))
TESTS = $(patsubst %.c,$(BUILD)/%,$(wildcard tests/*/test_*.c))

all: $(BUILD)/libflashmod.a $(if $(CLI_OBJECTS),$(BUILD)/flashmod)

$(BUILD)/generated/parser.c: dsl/parser.y
	@mkdir -p $(@D)
	bison -Wall -Werror --defines=$(@:.c=.h) -o $@ $<

$(BUILD)/generated/lexer.c: dsl/lexer.l $(BUILD)/generated/parser.c
	flex --header-file=$(@:.c=.h) -o $@ $<

$(BUILD)/generated/templates.c: $(TEMPLATES) tools/embed.sh
	@mkdir -p $(@D)
	tools/embed.sh fm_templates fm_template_count $(TEMPLATES) > $@

$(BUILD)/generated/%.o: $(BUILD)/generated/%.c | $(GRAMMAR)
	$(CC) $(ALL_CFLAGS) -MMD -MP -c $< -o $@

$(BUILD)/obj/%.o: %.c | $(GRAMMAR)
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) -MMD -MP -c $< -o $@

$(BUILD)/libflashmod.a: $(LIBRARY_OBJECTS)
	rm -f $@ && $(AR) rcs $@ $^

$(BUILD)/support.a: $(SUPPORT_OBJECTS)
	rm -f $@ && $(AR) rcs $@ $^

$(BUILD)/flashmod: $(CLI_OBJECTS) $(BUILD)/libflashmod.a
	$(CC) $(CFLAGS) $^ -lpng $(LIBS) -o $@

$(BUILD)/tests/%: $(BUILD)/obj/tests/%.o $(BUILD)/support.a $(BUILD)/libflashmod.a
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $^ -lcmocka $(LIBS) -o $@

test: all $(TESTS)
	@set -e; for test in $(TESTS); do $$test; done

-include $(wildcard $(BUILD)/obj/*/*.d $(BUILD)/obj/*/*/*.d $(BUILD)/generated/*.d)
.SECONDARY:
.DELETE_ON_ERROR:
.PHONY: all test
