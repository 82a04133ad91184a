/* Pads and pages a case's inputs, with NaN wherever no kernel may look. */
#include "tests/gpu/rig/rig_sequences.h"

#include <stdlib.h>
#include <string.h>

#include "cli/data/array.h"
#include "cli/data/seeded.h"
#include "tests/gpu/rig/expect.h"

enum { SPARE_PAGES = 3 };

static bool is_zero(const void *bytes, size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (((const char *)bytes)[i]) return false;
  }
  return true;
}

#define HAS(field) (!is_zero(&(field), sizeof(field)))

uint32_t rig_sequences_features(const rig *made) {
  const gpu_case *spec = &made->spec;
  bool ragged = HAS(spec->queries) || HAS(spec->keys) || spec->page_size ||
                (spec->flags & FM_CALL_QUERIES_AT_END);
  return (ragged ? FM_FEATURE_RAGGED : 0) | (spec->dropout > 0 ? FM_FEATURE_DROPOUT : 0);
}

static fm_extent extent_at(const extent_spec *spec, const extent_spec *copy) {
  return (fm_extent){.starts = HAS(spec->starts) ? copy->starts : NULL,
                     .lengths = HAS(spec->lengths) ? copy->lengths : NULL,
                     .positions = HAS(spec->positions) ? copy->positions : NULL,
                     .global_lengths = HAS(spec->global_lengths) ? copy->global_lengths : NULL,
                     .max_length = spec->max_length,
                     .position = spec->position,
                     .global_length = spec->global_length};
}

static void point_call(const gpu_case *spec, const rig_values *values, fm_tensor table,
                       fm_call *call) {
  call->queries = extent_at(&spec->queries, &values->queries);
  call->keys = extent_at(&spec->keys, &values->keys);
  call->sequence_count = spec->sequence_count;
  call->page_table = table;
  call->dropout =
      (fm_dropout){spec->dropout, UINT64_C(0x123456789), 5, &values->seed, &values->offset};
}

static bool is_valid(const gpu_case *spec, const extent_spec *extent, int64_t b, int64_t row) {
  if (!HAS(extent->starts)) return !HAS(extent->lengths) || row < extent->lengths[b];
  for (int i = 0; i < (spec->sequence_count ? spec->sequence_count : spec->sizes[0]); i++) {
    if (row < extent->starts[i] || row >= extent->starts[i + 1]) continue;
    return !HAS(extent->lengths) || row - extent->starts[i] < extent->lengths[i];
  }
  return false;
}

static char *row_of(const fm_tensor *tensor, int64_t b, int64_t h, int64_t row) {
  int64_t offset = b * tensor->strides[0] + h * tensor->strides[1] + row * tensor->strides[2];
  return (char *)tensor->data + (size_t)offset * fm_dtype_size(tensor->dtype);
}

/* `table` is NULL unless `to` is a pool. */
static void copy_valid_rows(const gpu_case *spec, const extent_spec *extent, const fm_tensor *from,
                            const fm_tensor *table, const fm_tensor *to) {
  const int64_t *sizes = from->sizes, page_size = to->sizes[2];
  memset(to->data, INPUT_POISON, array_bytes(to));
  for (int64_t i = 0; i < sizes[0] * sizes[1] * sizes[2]; i++) {
    int64_t b = i / sizes[2] / sizes[1], h = i / sizes[2] % sizes[1], row = i % sizes[2];
    if (!is_valid(spec, extent, b, row)) continue;
    int64_t page = table ? ((int32_t *)table->data)[b * table->sizes[1] + row / page_size] : b;
    if (page < 0 || page >= to->sizes[0]) continue;
    memcpy(row_of(to, page, h, row % page_size), row_of(from, b, h, row),
           (size_t)(from->rank == 4 ? sizes[3] : 1) * fm_dtype_size(from->dtype));
  }
}

/* Entries past a sequence's end name a page of NaN, or no page at all. */
static void deal_pages(rig *made) {
  static const int32_t strays[] = {-1, INT32_MAX, INT32_MIN};
  rig_sequences *own = &made->sequences;
  int32_t *table = own->table.data;
  int64_t count = (int64_t)array_count(&own->table), width = own->table.sizes[1];
  for (int64_t i = 0; i < count; i++) {
    int64_t other = random_between(&own->shuffle, 0, i);
    table[i] = table[other];
    table[other] = (int32_t)i + 1;
  }
  for (int64_t i = 0; i < count; i++) {
    bool used =
        is_valid(&made->spec, &made->spec.keys, i / width, i % width * made->spec.page_size);
    if (used ? !made->spec.has_stray_pages || i % 5 != 2 : i % 2) continue;
    table[i] = i % 4 == 3 ? (int32_t)count + SPARE_PAGES : strays[i % 3];
  }
}

void rig_sequences_arrange(rig *made) {
  const gpu_case *spec = &made->spec;
  rig_sequences *own = &made->sequences;
  fm_call *call = &made->host.call;
  own->values = (rig_values){spec->queries, spec->keys, UINT64_MAX - 2, own->values.offset + 4};
  const fm_tensor *table = spec->page_size ? &own->table : NULL;
  if (table) deal_pages(made);
  copy_valid_rows(spec, &spec->queries, &own->seeded[0], NULL, &call->q);
  copy_valid_rows(spec, &spec->keys, &own->seeded[1], table, &call->k);
  copy_valid_rows(spec, &spec->keys, &own->seeded[2], table, &call->v);
  fm_tensor *scales[] = {&call->q_scale, &call->k_scale, &call->v_scale};
  for (int i = 0; i < 3; i++) {
    if (!own->seeded_scales[i].rank) continue;
    copy_valid_rows(spec, i ? &spec->keys : &spec->queries, &own->seeded_scales[i],
                    i ? table : NULL, scales[i]);
  }
  if (spec->backward)
    copy_valid_rows(spec, &spec->queries, &own->seeded[3], NULL, &made->host.gradients.of.dout);
}

/* Gives each token's scales the sizes that their tensors now have. */
static bool resize_scales(rig *made) {
  fm_call *call = &made->host.call;
  const fm_tensor *scaled[] = {&call->q, &call->k, &call->v};
  fm_tensor *scales[] = {&call->q_scale, &call->k_scale, &call->v_scale};
  for (int i = 0; i < 3; i++) {
    if (scales[i]->rank != 3) continue;
    made->sequences.seeded_scales[i] = *scales[i];
    made->sequences.seeded_scales[i].sizes[0] = made->sequences.seeded[i].sizes[0];
    scales[i]->data = NULL;
    if (!array_create("scales", FM_F32, 3, scaled[i]->sizes, scales[i])) return false;
  }
  return true;
}

bool rig_sequences_prepare(rig *made) {
  const gpu_case *spec = &made->spec;
  rig_sequences *own = &made->sequences;
  fm_call *call = &made->host.call;
  call->split_keys = spec->split_keys;
  if (!rig_sequences_features(made)) return true;
  int64_t table[] = {spec->sizes[0],
                     spec->page_size ? (spec->sizes[4] - 1) / spec->page_size + 1 : 0};
  fm_tensor *inputs[] = {&call->q, &call->k, &call->v, &made->host.gradients.of.dout};
  for (int i = 0; i < 3 + spec->backward; i++) {
    fm_tensor like = own->seeded[i] = *inputs[i];
    inputs[i]->data = NULL;
    if (spec->page_size && (i == 1 || i == 2)) {
      like.sizes[0] = table[0] * table[1] + SPARE_PAGES;
      like.sizes[2] = spec->page_size;
    }
    if (!array_create("an input", like.dtype, 4, like.sizes, inputs[i])) return false;
  }
  /* A paged case's queries may be packed, with its B still that of the keys. */
  if (HAS(spec->queries.starts)) call->q.sizes[0] = own->seeded[0].sizes[0] = 1;
  if (!resize_scales(made)) return false;
  bool device = made->desc.backend != FM_BACKEND_CPU;
  if (spec->page_size &&
      !(array_create("the page table", FM_I32, 2, table, &own->table) &&
        buffer_create(&own->table, spec->bound_layout, device, &own->table_buffer))) {
    return false;
  }
  own->values_view = fm_tensor_contiguous(&own->values, FM_U8, 1, &(int64_t){sizeof own->values});
  rig_sequences_arrange(made);
  point_call(spec, &own->values, own->table, call);
  return buffer_create(&own->values_view, (arrangement){0}, device, &own->values_buffer);
}

void rig_sequences_write(rig *ready) {
  rig_sequences *own = &ready->sequences;
  ready->call.split_keys = ready->spec.split_keys;
  if (!rig_sequences_features(ready)) return;
  buffer_write(&own->values_buffer);
  if (ready->spec.page_size) buffer_write(&own->table_buffer);
  point_call(&ready->spec, own->values_buffer.view.data, own->table_buffer.view, &ready->call);
}

void rig_sequences_free(rig *made) {
  rig_sequences *own = &made->sequences;
  for (size_t i = 0; i < sizeof own->seeded / sizeof *own->seeded; i++) free(own->seeded[i].data);
  for (int i = 0; i < 3; i++) free(own->seeded_scales[i].data);
  free(own->table.data);
  /* The problem would free these as its own. */
  made->host.call.page_table.data = NULL;
  made->host.call.keys.lengths = made->host.call.queries.lengths = NULL;
  buffer_free(&own->values_buffer);
  buffer_free(&own->table_buffer);
}
