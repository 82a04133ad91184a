/* Any bytes as an entry of the disk cache, with the right checksum and without. */
#include "runtime/jit/cache_entry.h"

#include "tests/fuzz/fuzz.h"

static void decode(const char *bytes, size_t size) {
  const fm_hash key = {0};
  char label[FM_LABEL_SIZE];
  fm_compiled compiled = {0};
  if (!fm_cache_entry_decode(bytes, size, key, label, &compiled)) {
    REQUIRE(!compiled.code.bytes && !compiled.log.bytes);
    return;
  }
  REQUIRE(compiled.code.size > 0 && strlen(label) < sizeof label);
  fm_text again = {0};
  fm_cache_entry_encode(key, label, &compiled, &again);
  size_t body = compiled.log.size + compiled.code.size + compiled.helpers.size;
  size_t start = size - sizeof(fm_hash) - body;
  REQUIRE(again.size == size && memcmp(again.bytes + start, bytes + start, body) == 0);
  fm_text_free(&again);
  fm_compiled_free(&compiled);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  decode((const char *)data, size);
  fm_hash sum = {0};
  fm_hash_add(&sum, data, size);
  char *sealed = fuzz_copy(data, size, sizeof sum);
  memcpy(sealed + size, &sum, sizeof sum);
  decode(sealed, size + sizeof sum);
  free(sealed);
  return 0;
}
