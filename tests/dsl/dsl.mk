$(BUILD)/tests/dsl/test_memory: TEST_LDFLAGS = $(FAILING_HEAP)

# A locale with a decimal comma, which few machines have installed.
$(BUILD)/tests/dsl/test_locale: | $(BUILD)/tests/dsl/tr_TR/LC_NUMERIC
$(BUILD)/tests/dsl/tr_TR/LC_NUMERIC:
	@mkdir -p $(@D)
	localedef --no-archive -i tr_TR -f ISO-8859-9 $(@D)
