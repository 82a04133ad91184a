/* On disk, a set's winners are one entry of the cache, whose code is an array of records. */
#include "runtime/kernels/tuning.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/args/validate.h"
#include "runtime/launch/targets.h"

typedef struct stored_tuning {
  uint64_t key;
  char config_name[FM_CONFIG_NAME_SIZE];
} stored_tuning;

fm_status fm_tuning_add(fm_mod *mod, fm_kernel_set *set, uint64_t key, const char *config_name,
                        fm_fault *fault) {
  fm_tuning *tuning = FM_ARENA_NEW(&mod->arena, fm_tuning, 1);
  if (!tuning) return FM_FAIL_MEMORY(fault);
  *tuning = (fm_tuning){.older = atomic_load(&set->tunings), .key = key};
  memcpy(tuning->config_name, config_name, sizeof tuning->config_name - 1);
  atomic_store(&set->tunings, tuning);
  return FM_OK;
}

/* Another release has other kernels, whatever their names. */
static fm_hash entry_key(const fm_mod *mod, const fm_kernel_set *set) {
  fm_hash key = mod->program.hash;
  fm_hash_add_string(&key, "tuning " FM_VERSION);
  fm_hash_add(&key, &set->spec, sizeof set->spec);
  return key;
}

static bool read_record(const fm_compiled *entry, size_t index, stored_tuning *record) {
  if (index >= entry->code.size / sizeof *record) return false;
  memcpy(record, entry->code.bytes + index * sizeof *record, sizeof *record);
  return true;
}

fm_status fm_tunings_load(fm_mod *mod, fm_kernel_set *set, fm_fault *fault) {
  fm_compiled entry = {0};
  if (!fm_disk_cache_read(fm_runtime_disk(mod->runtime), entry_key(mod, set), &entry)) return FM_OK;
  fm_status status = FM_OK;
  stored_tuning record;
  for (size_t i = 0; status == FM_OK && read_record(&entry, i, &record); i++) {
    status = fm_tuning_add(mod, set, record.key, record.config_name, fault);
  }
  fm_compiled_free(&entry);
  return status;
}

/* Reads the entry afresh, since another process may have added to it. */
static void store(const fm_kernel_set *set, uint64_t key, const fm_kernel *winner) {
  const fm_disk_cache *disk = fm_runtime_disk(winner->mod->runtime);
  fm_hash name = entry_key(winner->mod, set);
  fm_compiled before = {0}, after = {0};
  stored_tuning record;
  (void)fm_disk_cache_read(disk, name, &before);
  for (size_t i = 0; read_record(&before, i, &record); i++) {
    if (record.key != key) fm_text_append(&after.code, &record, sizeof record);
  }
  record.key = key;
  memcpy(record.config_name, winner->config_name, sizeof record.config_name);
  fm_text_append(&after.code, &record, sizeof record);
  char label[FM_LABEL_SIZE];
  (void)snprintf(label, sizeof label, "tuning %s sm_%d %s d%d", fm_backend_label(set->spec.backend),
                 set->spec.arch, fm_dtype_label(set->spec.dtype), set->spec.head_dim);
  if (!after.code.failed) fm_disk_cache_write(disk, name, label, &after);
  fm_compiled_free(&before);
  fm_compiled_free(&after);
}

fm_status fm_tuning_keep(fm_kernel_set *set, uint64_t key, const fm_kernel *winner,
                         fm_fault *fault) {
  fm_mod *mod = winner->mod;
  pthread_mutex_lock(&mod->lock);
  fm_status status = fm_tuning_add(mod, set, key, winner->config_name, fault);
  if (status == FM_OK) store(set, key, winner);
  pthread_mutex_unlock(&mod->lock);
  return status;
}

static const fm_tuning *latest(const fm_kernel_set *set, uint64_t key) {
  const fm_tuning *tuning = atomic_load(&set->tunings);
  while (tuning && tuning->key != key) tuning = tuning->older;
  return tuning;
}

int fm_tuning_find(const fm_kernel_set *set, uint64_t key, const fm_candidates *candidates) {
  const fm_tuning *tuning = latest(set, key);
  for (int i = 0; tuning && i < set->kernel_count; i++) {
    if (strcmp(set->kernels[i].config_name, tuning->config_name) == 0 &&
        fm_candidate(candidates, i))
      return i;
  }
  return -1;
}

static int rising(const void *left, const void *right) {
  uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
  return (a > b) - (a < b);
}

const uint64_t *fm_tuning_wins(const fm_kernel_set *set, const fm_kernel *kernel, fm_arena *arena,
                               size_t *count) {
  const fm_tuning *newest = atomic_load(&set->tunings);
  size_t room = 1;
  for (const fm_tuning *tuning = newest; tuning; tuning = tuning->older) room++;
  uint64_t *wins = FM_ARENA_NEW(arena, uint64_t, room);
  if (!wins) return NULL;
  *count = 0;
  for (const fm_tuning *tuning = newest; tuning; tuning = tuning->older) {
    if (strcmp(kernel->config_name, tuning->config_name) == 0 && latest(set, tuning->key) == tuning)
      wins[(*count)++] = tuning->key;
  }
  qsort(wins, *count, sizeof *wins, rising);
  return wins;
}
