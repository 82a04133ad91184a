/* Packed, padded and paged batches, positions, and decoding with split keys. */
#include <stdlib.h>
#include <string.h>

#include "cli/data/array.h"
#include "tests/gpu/mods.h"
#include "tests/gpu/rig/expect.h"
#include "tests/gpu/rig/graph.h"
#include "tests/gpu/rig/suite.h"

#define POSITIONAL .source = POSITIONAL_MOD
#define CAUSAL .example = "causal"
#define AT_END .flags = FM_CALL_QUERIES_AT_END
#define TOKEN_MAJOR \
  { .order = "0213" }

static void add_packed(void) {
#define PACKED                                                                   \
  .sequence_count = 7, .queries.starts = {0, 130, 130, 131, 400, 417, 417, 480}, \
  .keys.starts = {0, 130, 170, 171, 500, 500, 500, 700}
  CASE("packed", POSITIONAL, PACKED, SHAPE(1, 4, 2, 480, 700, 64));
  CASE("packed_at_end", POSITIONAL, PACKED, AT_END, SHAPE(1, 3, 1, 480, 700, 64),
       .q_layout = TOKEN_MAJOR, .kv_layout = TOKEN_MAJOR, .out_layout = TOKEN_MAJOR);
  CASE("packed_dense", .example = "dense", PACKED, SHAPE(1, 2, 2, 480, 700, 64),
       .without_lse = true);
  CASE("packed_bf16_d128", CAUSAL, PACKED, .dtype = FM_BF16, SHAPE(1, 2, 1, 480, 700, 128));
  CASE("packed_with_unowned_rows", CAUSAL, .sequence_count = 3, SHAPE(1, 2, 1, 300, 300, 64),
       .queries = {.starts = {5, 70, 71, 200}, .max_length = 129},
       .keys = {.starts = {9, 90, 91, 290}, .max_length = 199});
  CASE("packed_with_padding", POSITIONAL, PACKED, SHAPE(1, 2, 1, 480, 700, 64),
       .queries.lengths = {100, 0, 1, 129, 3, 0, 63}, .keys.lengths = {129, 40, 0, 200, 0, 0, 7});
  CASE("packed_past_the_tensor", CAUSAL, .sequence_count = 2, SHAPE(1, 2, 1, 100, 150, 64),
       .queries.starts = {-7, 40, INT32_MAX}, .keys.starts = {0, 70, 100000});
}

static void add_padded(void) {
#define PADDED .queries.lengths = {200, 0, 77, 1, 129}, .keys.lengths = {300, 50, 129, 255, 0}
  CASE("padded", POSITIONAL, PADDED, SHAPE(5, 4, 2, 200, 300, 64));
  CASE("padded_dense", .example = "dense", PADDED, SHAPE(5, 2, 2, 200, 300, 64));
  CASE("padded_bf16_d256", CAUSAL, PADDED, AT_END, .dtype = FM_BF16, SHAPE(5, 2, 1, 200, 300, 256));
  CASE("padded_past_the_tensor", CAUSAL, SHAPE(2, 2, 1, 70, 90, 64),
       .queries.lengths = {INT32_MAX, -3}, .keys.lengths = {91, INT32_MIN});
  CASE("positions", POSITIONAL, SHAPE(2, 2, 1, 150, 260, 64),
       .queries = {.position = 1033, .global_length = 5000}, .keys.position = 907);
  CASE("positions_on_the_device", POSITIONAL, SHAPE(3, 2, 1, 150, 260, 64),
       .queries = {.positions = {3, 0, 1000000},
                   .global_lengths = {900, 150, 1 << 21},
                   .position = 7},
       .keys = {.positions = {0, 140, 999901}, .global_lengths = {901, 400, 1 << 21}});
}

/* Moves the pages to the end of a pool of more than 2^31 elements, which k and v share. */
static void check_huge_pool(rig *ready, fm_kernel *kernel) {
  const fm_call *host = &ready->host.call;
  int64_t skipped = (INT64_C(1) << 31) / host->k.strides[0] + 1;
  size_t used = array_bytes(&host->k),
         gap = (size_t)(skipped * host->k.strides[0]) * fm_dtype_size(host->k.dtype);
  bool device = ready->q.on_device;
  void *pool = memory_allocate(device, gap + 2 * used);
  memory_write(device, (char *)pool + gap, host->k.data, used);
  memory_write(device, (char *)pool + gap + used, host->v.data, used);
  int32_t *table = host->page_table.data;
  size_t entries = array_count(&host->page_table);
  int32_t *moved = test_malloc(entries * sizeof *moved);
  for (size_t i = 0; i < entries; i++)
    moved[i] = table[i] >= 0 && table[i] < host->k.sizes[0] ? table[i] + (int32_t)skipped : -1;
  memory_write(device, ready->call.page_table.data, moved, entries * sizeof *moved);
  test_free(moved);
  ready->call.k.data = pool;
  ready->call.v.data = (char *)pool + used;
  ready->call.k.sizes[0] = ready->call.v.sizes[0] = skipped + host->k.sizes[0];
  rig_check(ready, kernel);
  memory_free(device, pool);
}

static void add_pages(void) {
  static const int sizes[] = {1, 16, 256, 3, 48, 1000};
  for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
    gpu_case spec = {POSITIONAL, AT_END, SHAPE(4, 4, 2, 70, 700, 64), .page_size = sizes[i],
                     .keys.lengths = {700, 257, 0, 99}};
    if (i % 2) spec.kv_layout = (arrangement)TOKEN_MAJOR;
    suite_add(spec, "pages_of_%d", sizes[i]);
    if (i > 2) continue;
    spec.has_stray_pages = true;
    suite_add(spec, "stray_pages_of_%d", sizes[i]);
    suite_add((gpu_case){CAUSAL, AT_END, SHAPE(3, 8, 2, 1, 1500, 128), .dtype = FM_BF16,
                         .page_size = sizes[i], .keys.lengths = {1500, 1, 641}},
              "decode_pages_of_%d", sizes[i]);
  }
#define PAGED AT_END, .page_size = 16, .keys.lengths = {300, 17}
  CASE("pages_without_lengths", .example = "dense", .page_size = 32, SHAPE(2, 2, 1, 40, 160, 64),
       .bound_layout = {.order = "10"});
  CASE("pages_without_a_mask", .example = "softcap", .dtype = FM_BF16, .page_size = 8,
       .keys.lengths = {2500, 0, 641}, SHAPE(3, 8, 2, 1, 2500, 128));
  CASE("pages_bf16_d256", CAUSAL, PAGED, .dtype = FM_BF16, SHAPE(2, 2, 1, 5, 300, 256));
  CASE("pages_f32", CAUSAL, PAGED, .dtype = FM_F32, .arch = 80, .once = true,
       SHAPE(2, 2, 1, 20, 300, 40));
  CASE("pool_past_2_31", CAUSAL, PAGED, SHAPE(2, 4, 2, 9, 300, 64), .check = check_huge_pool);
}

/* The second sequence alone, in a batch whose longest sequence is then its own. */
static fm_call second_alone(fm_call call, int32_t length) {
  fm_tensor *tensors[] = {&call.q, &call.out, &call.lse, &call.page_table};
  for (size_t i = 0; i < sizeof tensors / sizeof(fm_tensor *); i++) {
    tensors[i]->data = (char *)tensors[i]->data +
                       (size_t)tensors[i]->strides[0] * fm_dtype_size(tensors[i]->dtype);
    tensors[i]->sizes[0] = 1;
  }
  call.keys.lengths++;
  call.keys.max_length = length;
  return call;
}

static void launch_with_own_choice(rig *ready, const fm_call *call) {
  fm_kernel *kernel = NULL;
  const fm_call whole = ready->call;
  ready->call = *call;
  EXPECT_OK(fm_kernel_get(ready->host.mod, &ready->desc, call, &kernel));
  rig_new_workspace(ready, kernel, INPUT_POISON);
  EXPECT_OK(fm_launch(kernel, &ready->call));
  if (ready->q.on_device) EXPECT_OK(fm_device_synchronize());
  ready->call = whole;
}

/* The last launch overwrites one sequence's rows, which must not change. */
static void check_batch_independence(rig *ready, fm_kernel *kernel) {
  if (kernel != ready->kernels[0]) return;
  const fm_tensor *out = &ready->host.call.out, *lse = &ready->host.call.lse;
  const fm_call whole = ready->call, alone = second_alone(whole, ready->spec.keys.lengths[1]);
  launch_with_own_choice(ready, &whole);
  rig_expect_outputs(ready, "the whole batch");
  void *first_out = memcpy(test_malloc(array_bytes(out)), out->data, array_bytes(out));
  void *first_lse = memcpy(test_malloc(array_bytes(lse)), lse->data, array_bytes(lse));
  launch_with_own_choice(ready, &whole);
  launch_with_own_choice(ready, &alone);
  rig_expect_outputs(ready, "one sequence alone");
  assert_true(memcmp(first_out, out->data, array_bytes(out)) == 0);
  assert_true(memcmp(first_lse, lse->data, array_bytes(lse)) == 0);
  test_free(first_out);
  test_free(first_lse);
}

static void add_decoding(void) {
  static const int tokens[] = {1, 2, 5, 16}, groups[] = {8, 1, 3, 16};
  for (size_t i = 0; i < sizeof tokens / sizeof *tokens; i++) {
    suite_add((gpu_case){POSITIONAL, AT_END, SHAPE(3, 2L * groups[i], 2, tokens[i], 2500, 64),
                         .keys.lengths = {2500, 16, 1025}},
              "decode_%d_tokens_%d_heads", tokens[i], groups[i]);
  }
  CASE("decode_plain", .example = "dense", .dtype = FM_BF16, SHAPE(1, 8, 2, 1, 20000, 128));
  CASE("decode_empty_splits", .example = "window", .setting = "window=1024", AT_END,
       SHAPE(2, 4, 1, 1, 131072, 64), .keys.lengths = {131072, 70000});
  CASE("decode_tree", AT_END, SHAPE(2, 4, 1, 16, 1000, 64), .keys.lengths = {1000, 300},
       .source = "tree: bool[16, 16]\n" MASK("kv < KV_LEN - 16 or tree[q - Q_LEN, kv - KV_LEN]"));
  CASE("prefill_and_decode", POSITIONAL, AT_END, .sequence_count = 6, .page_size = 16,
       SHAPE(6, 4, 1, 330, 1400, 64), .queries.starts = {0, 1, 301, 302, 302, 326, 330},
       .keys.lengths = {1400, 300, 777, 50, 1030, 4});
#define FIXED AT_END, .split_keys = 256, .page_size = 16
  CASE("fixed_split", POSITIONAL, FIXED, SHAPE(3, 4, 1, 3, 3000, 64),
       .keys.lengths = {3000, 0, 257});
  CASE("fixed_split_packed", POSITIONAL, FIXED, .sequence_count = 3, SHAPE(3, 2, 1, 160, 900, 64),
       .queries.starts = {2, 3, 150, 155}, .keys.lengths = {900, 400, 5});
  CASE("fixed_split_ignores_the_batch", CAUSAL, FIXED, SHAPE(12, 32, 8, 1, 2000, 64),
       .check = check_batch_independence,
       .keys.lengths = {2000, 1111, 5, 900, 1999, 64, 700, 2000, 300, 1, 1500, 256});
}

static void add_graphs(void) {
#define REPLAYED POSITIONAL, .check = graph_check_changes
  CASE("graph_of_decode", REPLAYED, AT_END, .page_size = 16, SHAPE(3, 4, 2, 1, 1500, 64),
       .keys.lengths = {9, 1500, 3});
  CASE("graph_of_padding", REPLAYED, SHAPE(2, 2, 1, 140, 200, 64),
       .queries = {.lengths = {9, 140}, .positions = {50}}, .keys.lengths = {200, 3});
  CASE("graph_of_packing", REPLAYED, AT_END, .sequence_count = 3, SHAPE(1, 2, 1, 200, 300, 64),
       .queries.starts = {0, 1, 2, 200}, .keys.starts = {0, 100, 200, 300});
}

int main(void) {
  add_packed();
  add_padded();
  add_pages();
  add_decoding();
  add_graphs();
  return suite_run("serving");
}
