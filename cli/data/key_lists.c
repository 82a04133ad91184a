#include "cli/data/key_lists.h"

#include "base/integer.h"
#include "cli/data/array.h"
#include "cli/data/inputs.h"
#include "cli/data/seeded.h"
#include "cli/data/sequences.h"

/* As an indexer's picks: all different, none past the list's own queries, and -1 for the rest. Each
 * entry draws from its own share of the blocks. */
static void seed_list(const list_sizes *sizes, sequence at, int64_t list, uint64_t *state,
                      int32_t *entries) {
  int64_t reach = fm_clamp(at.first_query + (list + 1) * sizes->query_block, 0, at.keys);
  int64_t blocks = fm_divide_up(reach, sizes->key_block), count = sizes->entries;
  for (int64_t i = 0; i < count; i++) {
    if (blocks <= count) {
      entries[i] = i < blocks ? (int32_t)i : -1;
    } else {
      entries[i] = (int32_t)random_between(state, i * blocks / count, (i + 1) * blocks / count - 1);
    }
  }
}

bool key_lists_load(const options *given, problem *made) {
  if (!GIVEN(given, LISTS)) return true;
  const list_sizes *sizes = &given->lists;
  fm_key_lists *lists = &made->call.key_lists;
  *lists = (fm_key_lists){.query_block = sizes->query_block, .key_block = sizes->key_block};
  int64_t count = fm_divide_up(made->shape.q_len, sizes->query_block);
  if (given->inputs) {
    fm_declaration expected = {.name = "key_lists",
                               .dtype = FM_I32,
                               .rank = 4,
                               .dims = {FM_DIM_ANY, FM_DIM_ANY, count, sizes->entries}};
    return tensor_load(given->inputs, &expected, "[B or 1, H_KV or 1, lists, entries]",
                       &lists->indices);
  }
  const int64_t dims[] = {made->shape.batch, made->shape.kv_heads, count, sizes->entries};
  if (!array_create("key_lists", FM_I32, 4, dims, &lists->indices)) return false;
  uint64_t state = (uint64_t)given->seed + 0x11575;
  int32_t *entries = lists->indices.data;
  for (int64_t i = 0; i < dims[0] * dims[1] * count; i++, entries += sizes->entries) {
    seed_list(sizes, sequence_of(made, i / count / dims[1]), i % count, &state, entries);
  }
  return true;
}
