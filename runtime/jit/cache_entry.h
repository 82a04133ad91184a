/* The bytes of one file of the disk cache. */
#ifndef FM_RUNTIME_JIT_CACHE_ENTRY_H
#define FM_RUNTIME_JIT_CACHE_ENTRY_H

#include "runtime/jit/compiler.h"

enum { FM_LABEL_SIZE = 96 };

void fm_cache_entry_encode(fm_hash key, const char *label, const fm_compiled *compiled,
                           fm_text *bytes);

/* False unless the bytes are a whole, undamaged entry for this key. `label` gets FM_LABEL_SIZE
 * bytes, and `compiled` starts empty. */
bool fm_cache_entry_decode(const char *bytes, size_t size, fm_hash key, char *label,
                           fm_compiled *compiled);

#endif
