#include "base/hash.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

void fm_hash_add(fm_hash *hash, const void *bytes, size_t size) {
  XXH128_hash_t field = XXH3_128bits(size ? bytes : "", size);
  uint64_t chain[] = {hash->low, hash->high, field.low64, field.high64};
  XXH128_hash_t next = XXH3_128bits(chain, sizeof chain);
  *hash = (fm_hash){next.low64, next.high64};
}

void fm_hash_add_int(fm_hash *hash, int64_t value) { fm_hash_add(hash, &value, sizeof value); }

void fm_hash_add_string(fm_hash *hash, const char *string) {
  fm_hash_add(hash, string, strlen(string));
}
