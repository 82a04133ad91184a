#include "tests/gpu/rig/rig_lists.h"

#include <stdlib.h>

#include "base/integer.h"
#include "cli/data/array.h"
#include "cli/data/seeded.h"

typedef enum list_kind { FULL, STRAYS, EMPTY_START, EMPTY_END, EMPTY, LIST_KINDS } list_kind;

static int64_t draw_entry(const gpu_case *spec, int64_t list, int64_t entry, uint64_t *state) {
  const lists_spec *lists = &spec->lists;
  int64_t blocks = fm_divide_up(spec->sizes[4], lists->key_block ? lists->key_block : 1);
  const int64_t strays[] = {-1,        blocks,  INT32_MAX,
                            INT32_MIN, 1 << 26, lists->is_wide ? INT64_C(1) << 32 : -2};
  list_kind kind = (list_kind)(list % LIST_KINDS);
  bool is_stray = kind == EMPTY || !blocks ||
                  (kind == STRAYS && random_between(state, 0, 3) == 0) ||
                  (kind == EMPTY_START && entry < lists->entries * 3 / 4) ||
                  (kind == EMPTY_END && entry > lists->entries / 4);
  if (!is_stray) return random_between(state, 0, blocks - 1);
  return strays[random_between(state, 0, sizeof strays / sizeof *strays - 1)];
}

bool rig_lists_prepare(rig *made) {
  const gpu_case *spec = &made->spec;
  const lists_spec *lists = &spec->lists;
  if (!lists->entries) return true;
  fm_call *call = &made->host.call;
  bool is_packed = call->queries.starts && lists->query_block <= 1;
  int64_t batch = spec->sequence_count ? spec->sequence_count : spec->sizes[0];
  int64_t sizes[] = {
      is_packed || lists->is_shared ? 1 : batch, lists->is_shared ? 1 : spec->sizes[2],
      fm_divide_up(spec->sizes[3], lists->query_block ? lists->query_block : 1), lists->entries};
  call->key_lists =
      (fm_key_lists){.query_block = lists->query_block, .key_block = lists->key_block};
  fm_tensor *indices = &call->key_lists.indices;
  if (!array_create("the key lists", lists->is_wide ? FM_I64 : FM_I32, 4, sizes, indices))
    return false;
  uint64_t state = 7;
  for (int64_t i = 0; i < (int64_t)array_count(indices); i++) {
    int64_t entry = draw_entry(spec, i / lists->entries, i % lists->entries, &state);
    if (lists->is_wide) {
      ((int64_t *)indices->data)[i] = entry;
    } else {
      ((int32_t *)indices->data)[i] = (int32_t)entry;
    }
  }
  return buffer_create(indices, spec->bound_layout, made->desc.backend != FM_BACKEND_CPU,
                       &made->lists);
}

void rig_lists_write(rig *ready) {
  if (!ready->spec.lists.entries) return;
  buffer_write(&ready->lists);
  ready->call.key_lists = ready->host.call.key_lists;
  ready->call.key_lists.indices = ready->lists.view;
}

void rig_lists_free(rig *made) { buffer_free(&made->lists); }
