# make compatibility-records    at a release: records what it promises, once and for all
RECORDS = tests/compatibility/$(VERSION)
RECORDED = $(patsubst tests/compatibility/%/flashmod.h,%,$(wildcard tests/compatibility/*/flashmod.h))

compatibility-records:
	@if [ -e $(RECORDS) ]; then \
	  echo '$(VERSION) is released, so its records are final. Raise FM_VERSION first.' >&2; exit 1; fi
	$(MAKE) --no-print-directory $(BUILD)/flashmod $(BUILD)/libflashmod.so
	$(SETUP) install nvrtc
	$(BUILD)/flashmod build tests/compatibility/sample.mod -DLAG=0 -o $(BUILD)/sample --arch sm_90 \
	  --template hopper --config 1 --dtype f16 --head-dim 16 --learn bias \
	  --features plain,ragged+dropout,backward
	install -D -m 644 -t $(RECORDS) $(BUILD)/sample/sample.fmb include/flashmod.h
	install -D -m 644 -t $(RECORDS)-kernels templates/abi/*.h
	CC='$(CC)' $(PYTHON) -B tests/compatibility/records.py $(BUILD)/libflashmod.so $(RECORDS)

# The client, as it would have been built against each release's header, and against today's.
COMPATIBILITY_CLIENTS = $(addprefix $(BUILD)/tests/compatibility/client-,$(RECORDED) today)
$(COMPATIBILITY_CLIENTS): $(BUILD)/tests/compatibility/client-%: tests/compatibility/client.c \
  $(BUILD)/libflashmod.so $(wildcard tests/compatibility/*/flashmod.h)
	@mkdir -p $(@D)
	$(LINK) -std=c11 $(WARNINGS) -Itests/compatibility/$* -Iinclude $< $(BUILD)/libflashmod.so -lm \
	  -Wl,-rpath,'$$ORIGIN/../..' -o $@

needs/tests/compatibility/test_compatibility.py: $(COMPATIBILITY_CLIENTS) \
  $(BUILD)/tests/aot/libcuda.so.1
.PHONY: compatibility-records
