/* Compiled kernels on disk, a file each, shared between processes without locks. */
#ifndef FM_RUNTIME_JIT_DISK_CACHE_H
#define FM_RUNTIME_JIT_DISK_CACHE_H

#include "runtime/jit/cache_entry.h"

typedef struct fm_disk_cache {
  char *folder;   /* absolute; NULL when there is no disk cache */
  uint64_t limit; /* in bytes */
  bool is_off;    /* by the caller's wish */
} fm_disk_cache;

/* Settles on a folder, by the environment where `folder` is NULL. Creates nothing. */
fm_status fm_disk_cache_locate(fm_disk_cache *cache, const char *folder, fm_fault *fault);

/* Fails, and says why, without a folder and for one that is refused. */
fm_status fm_disk_cache_check(const fm_disk_cache *cache, fm_fault *fault);

/* Of a cache that passes that check: fails where new entries could not be kept. */
fm_status fm_disk_cache_check_writable(const fm_disk_cache *cache, fm_fault *fault);

/* Any failure is a miss. */
bool fm_disk_cache_read(const fm_disk_cache *cache, fm_hash key, fm_compiled *compiled);

/* Also drops the entries used longest ago, to keep within the limit. Failures are ignored. */
void fm_disk_cache_write(const fm_disk_cache *cache, fm_hash key, const char *label,
                         const fm_compiled *compiled);

/* Visits the most recently used first. */
fm_status fm_disk_cache_list(const fm_disk_cache *cache, fm_cache_visitor *visit, void *user,
                             fm_fault *fault);

fm_status fm_disk_cache_clear(const fm_disk_cache *cache, fm_fault *fault);

#endif
