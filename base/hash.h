/* 128-bit hashes, for signatures, cache keys and checksums. */
#ifndef FM_BASE_HASH_H
#define FM_BASE_HASH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct fm_hash {
  uint64_t low, high;
} fm_hash;

/* XXH3's 128 bits, with no seed. Stored formats rely on that. */
fm_hash fm_hash_of(const void *bytes, size_t size);

/* Extends a hash, which starts zeroed, by one field. Field boundaries count. */
void fm_hash_add(fm_hash *hash, const void *bytes, size_t size);
void fm_hash_add_int(fm_hash *hash, int64_t value);
void fm_hash_add_string(fm_hash *hash, const char *string);

static inline bool fm_hash_equal(fm_hash a, fm_hash b) {
  return a.low == b.low && a.high == b.high;
}

#endif
