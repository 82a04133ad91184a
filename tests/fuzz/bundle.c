/* Any bytes as a bundle with the right checksum: loaded, then launched on the fake driver. */
#include "base/hash.h"
#include "tests/fuzz/fuzz.h"
#include "tests/support/api.h"
#include "tests/support/fake_driver.h"

/* Any of these may be refused. None may crash. */
static void launch(fm_runtime *runtime, fm_mod *mod) {
  fm_call call = api_call((api_shape){1, 2, 1, 16, 16, 64}, FM_BF16, fake_memory);
  (void)fm_attention(mod, NULL, &call);

  fm_call dropping = call;
  dropping.dropout.probability = 0.5;
  (void)fm_attention(mod, NULL, &dropping);

  fm_call ragged = call;
  ragged.flags = FM_CALL_QUERIES_AT_END;
  ragged.split_keys = 1;
  (void)fm_attention(mod, NULL, &ragged);

  fm_call spare =
      api_call((api_shape){1, 2, 1, 16, 16, 64}, FM_BF16, fake_memory + FAKE_MEMORY_BYTES / 2);
  (void)fm_merge(&(fm_merge_desc){sizeof(fm_merge_desc), &call.out, &call.lse, 1, .out = spare.out,
                                  .runtime = runtime, .backend = FM_BACKEND_GPU});

  call.gradients = &(fm_gradients){sizeof(fm_gradients), .dout = spare.out, .dq = spare.q,
                                   .dk = spare.k, .dv = spare.v};
  (void)fm_attention(mod, NULL, &call);
}

static void load(const char *bytes, size_t size) {
  fm_runtime_desc desc = {sizeof desc, .flags = FM_RUNTIME_NO_DISK_CACHE | FM_RUNTIME_NO_JIT};
  fm_runtime *runtime = NULL;
  fm_mod *mod = NULL;
  REQUIRE(fm_runtime_create(&desc, &runtime) == FM_OK);
  fm_status status = fm_bundle_load(runtime, bytes, size, &mod);
  REQUIRE((status == FM_OK) == (mod != NULL));
  for (int arch = 80; mod && arch <= 90; arch += 10) {
    fake.arch = arch;
    fake.context_id = (unsigned)arch; /* the library remembers each context that it meets */
    launch(runtime, mod);
  }
  fm_mod_free(mod);
  fm_runtime_free(runtime);
  REQUIRE(fake.open_count == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (!fake.arch) fake_driver_install(13000);
  fm_hash sum = fm_hash_of(data, size);
  char *sealed = fuzz_copy(data, size, sizeof sum);
  memcpy(sealed + size, &sum, sizeof sum);
  load(sealed, size + sizeof sum);
  free(sealed);
  return 0;
}
