# A program that makes the same calls through the JIT, a bundle or standalone C, and a driver that prints
# what it is asked to do. test_replay.py compares them.
REPLAYED_FEATURES = plain,ragged,dropout,backward,ragged+dropout+backward+deterministic

$(BUILD)/standalone/replayed.c: tests/aot/replayed.mod tests/aot/aot.mk $(BUILD)/flashmod
	$(BUILD_AHEAD) --arch sm_90 --head-dim 32 --features $(REPLAYED_FEATURES) --learn errno

$(BUILD)/obj/tests/aot/replay.o: $(BUILD)/standalone/replayed.c $(BUILD)/standalone/window.c

$(BUILD)/tests/aot/replay: $(BUILD)/obj/tests/aot/replay.o $(BUILD)/standalone/replayed.o \
  $(BUILD)/standalone/window.o $(BUILD)/libflashmod.a
	@mkdir -p $(@D)
	$(LINK) $^ $(LIBS) -o $@

# Each function that the recording driver leaves out does nothing, and succeeds.
$(BUILD)/tests/aot/libcuda.so.1: tests/aot/recording_driver.c runtime/cuda/driver.c runtime/cuda/driver.h
	@mkdir -p $(@D)
	sed -n 's/^ *DRIVER_SYMBOL(\(cu.*\)),/__attribute__((weak)) int \1(void) { return 0; }/p' \
	  runtime/cuda/driver.c > $(@D)/idle_driver.c
	$(CC) $(ALL_CFLAGS) -fvisibility=default -Wno-missing-prototypes -shared $< \
	  $(@D)/idle_driver.c -o $@

needs/tests/aot/test_replay.py: $(BUILD)/tests/aot/replay $(BUILD)/tests/aot/libcuda.so.1 \
  $(BUILD)/examples/ahead_of_time
standalone: $(BUILD)/standalone/replayed.c
