$(BUILD)/tests/gpu/test_random: $(call objects,tests/support/random_mod.c base/text.c)
$(BUILD)/emulated/test_random: $(call objects,tests/support/random_mod.c)

sanitize-gpu: $(if $(KIT),,gpu-test-setup)
	@$(PYTHON) tools/sanitize_gpu.py $(or $(KIT),$(BUILD))/tests/gpu/test_small \
	  --logs $(BUILD)/sanitize-gpu $(SANITIZE_FLAGS)

.PHONY: sanitize-gpu
