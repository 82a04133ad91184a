#include "tests/support/full_call.h"

#include "tests/support/fake_driver.h"

enum { FIRST_EXTRA = 5, FIRST_SPARE = 32, PAGES = 6 };

static void *slot(int index) { return fake_memory + index * API_TENSOR_SPACING; }

void *full_call_spare(int index) { return slot(FIRST_SPARE + index); }

static fm_tensor moved(fm_tensor tensor, void *data) {
  tensor.data = data;
  return tensor;
}

static fm_extent extent_at(int *next) {
  *next += 3;
  return (fm_extent){
      .lengths = slot(*next - 3), .positions = slot(*next - 2), .global_lengths = slot(*next - 1)};
}

static void add_gradients(full_call *full, int next) {
  const fm_call *call = &full->call;
  full->bias_gradient = moved(full->bias, slot(next));
  full->learned = (fm_binding){"bias", &full->bias_gradient, 0};
  full->gradients = (fm_gradients){sizeof full->gradients,
                                   .dout = moved(call->out, slot(next + 1)),
                                   .dlse = moved(call->lse, slot(next + 2)),
                                   .dq = moved(call->q, slot(next + 3)),
                                   .dk = moved(call->k, slot(next + 4)),
                                   .dv = moved(call->v, slot(next + 5)),
                                   .learned = &full->learned,
                                   .learned_count = 1};
  full->call.gradients = &full->gradients;
}

void full_call_make(full_call *full, full_kind kind, api_shape shape) {
  int next = FIRST_EXTRA;
  fm_call *call = &full->call;
  full->doc = fm_tensor_contiguous(slot(next++), FM_I32, 2, (int64_t[]){shape.batch, shape.kv_len});
  full->bias = fm_tensor_contiguous(slot(next++), FM_F32, 2, (int64_t[]){shape.heads, 4});
  full->bindings[0] = (fm_binding){"doc", &full->doc, 0};
  full->bindings[1] = (fm_binding){"bias", &full->bias, 0};
  int64_t sequences = shape.batch;
  if (kind == FULL_PACKED) shape.batch = 1;
  *call = api_call(shape, FM_F16, fake_memory);
  call->bindings = full->bindings;
  call->binding_count = COUNT_OF(full->bindings);
  if (kind == FULL_PAGED) {
    call->queries = extent_at(&next);
    call->keys = extent_at(&next);
    call->page_table = fm_tensor_contiguous(slot(next), FM_I32, 2, (int64_t[]){sequences, PAGES});
  } else if (kind == FULL_PACKED) {
    call->sequence_count = (int32_t)sequences;
    call->queries.starts = slot(next);
    call->keys.starts = slot(next + 1);
    call->dropout =
        (fm_dropout){0.5, .device_seed = slot(next + 2), .device_offset = slot(next + 3)};
  } else if (kind == FULL_BACKWARD) {
    add_gradients(full, next);
  }
}

fm_merge_desc full_call_merge(const full_call *full, fm_tensor parts[4]) {
  parts[0] = full->call.out;
  parts[1] = moved(parts[0], slot(FIRST_SPARE - 2));
  parts[2] = full->call.lse;
  parts[3] = moved(parts[2], slot(FIRST_SPARE - 1));
  return (fm_merge_desc){sizeof(fm_merge_desc), parts, parts + 2, 2, parts[0], .lse = parts[2]};
}
