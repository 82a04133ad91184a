#include "base/hash.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

fm_hash fm_hash_of(const void *bytes, size_t size) {
  XXH128_hash_t hash = XXH3_128bits(size ? bytes : "", size);
  return (fm_hash){hash.low64, hash.high64};
}

void fm_hash_add(fm_hash *hash, const void *bytes, size_t size) {
  fm_hash field = fm_hash_of(bytes, size);
  uint64_t chain[] = {hash->low, hash->high, field.low, field.high};
  *hash = fm_hash_of(chain, sizeof chain);
}

void fm_hash_add_int(fm_hash *hash, int64_t value) { fm_hash_add(hash, &value, sizeof value); }

void fm_hash_add_string(fm_hash *hash, const char *string) {
  fm_hash_add(hash, string, strlen(string));
}
