$(BUILD)/tests/dsl/test_memory: TEST_LDFLAGS = $(FAILING_HEAP)
