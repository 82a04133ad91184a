/* Runs the mod over a block of queries and all of their keys. */
#include "runtime/cpu/walk.h"

#include <math.h>
#include <string.h>

#include "base/integer.h"

bool fm_cpu_walk_init(fm_cpu_walk *walk, const fm_job *job, const fm_cpu_schedule *schedule,
                      fm_arena *arena) {
  const fm_call *call = job->call;
  walk->job = job;
  if (!fm_cpu_mod_init(&walk->mod, schedule, arena)) return false;
  fm_value *inputs = walk->mod.inputs;
  inputs[FM_INPUT_BATCH].i = job->shape.batch;
  inputs[FM_INPUT_HEADS].i = job->shape.heads;
  inputs[FM_INPUT_KV_HEADS].i = job->shape.kv_heads;
  inputs[FM_INPUT_HEAD_DIM].i = call->q.sizes[3];
  return fm_cpu_block_init(&walk->q, FM_CPU_QUERIES, &call->q, arena) &&
         fm_cpu_block_init(&walk->k, FM_CPU_KEYS, &call->k, arena) &&
         fm_cpu_block_init(&walk->v, FM_CPU_KEYS, &call->v, arena);
}

void fm_cpu_walk_head(fm_cpu_walk *walk, int64_t b, int64_t h) {
  const fm_job *job = walk->job;
  walk->sequence = fm_cpu_sequence_of(job, b);
  walk->h = h;
  walk->kv_head = h / (job->shape.heads / job->shape.kv_heads);
  fm_value *inputs = walk->mod.inputs;
  inputs[FM_INPUT_B].i = b;
  inputs[FM_INPUT_H].i = h;
  inputs[FM_INPUT_Q_LEN].i = walk->sequence.queries.global_length;
  inputs[FM_INPUT_KV_LEN].i = walk->sequence.keys.global_length;
  inputs[FM_INPUT_Q_OFFSET].i = walk->sequence.queries.position;
  fm_cpu_mod_run(&walk->mod, FM_STAGE_HEAD);

  const fm_dropout *dropout = &job->call->dropout;
  if (dropout->probability == 0) return;
  uint64_t seed = dropout->seed + (dropout->device_seed ? *dropout->device_seed : 0);
  uint64_t offset = dropout->offset + (dropout->device_offset ? *dropout->device_offset : 0);
  walk->dropout = fm_dropout_head_of(fm_dropout_stream(seed, offset), (int)b, (int)h);
}

static void widen_row(const fm_cpu_walk *walk, const fm_tensor *tensor, const fm_tensor *scales,
                      int64_t h, fm_cpu_place place, double *row) {
  fm_cpu_load_row(tensor, fm_cpu_offset(tensor, place.batch, h, place.row), row);
  if (!scales->rank) return;
  double scale = *fm_cpu_scale(scales, walk->sequence.b, h, place);
  for (int64_t d = 0; d < tensor->sizes[3]; d++) row[d] *= scale;
}

void fm_cpu_walk_block(fm_cpu_walk *walk, int64_t q_first) {
  const fm_call *call = walk->job->call;
  const fm_cpu_span *queries = &walk->sequence.queries;
  walk->q_first = q_first;
  walk->row_count = (int)fm_clamp(walk->sequence.queries.length - q_first, 0, FM_CPU_QUERIES);
  for (int row = 0; row < walk->row_count; row++) {
    fm_cpu_place place = {queries->batch, queries->first_row + q_first + row};
    widen_row(walk, &call->q, &call->q_scale, walk->h, place, fm_cpu_row(walk->q, row));
  }
}

static void watch(fm_cpu_walk *walk, fm_id root) {
  if (walk->job->call->warn) fm_cpu_mod_watch(&walk->mod, root, walk->task);
}

static void enter_row(fm_cpu_walk *walk, int row) {
  walk->mod.inputs[FM_INPUT_Q].i = walk->sequence.queries.position + walk->q_first + row;
  fm_cpu_mod_run(&walk->mod, FM_STAGE_ROW);
}

static void widen_key(const fm_cpu_walk *walk, int64_t key) {
  const fm_call *call = walk->job->call;
  int64_t slot = key % FM_CPU_KEYS;
  fm_cpu_place place;
  if (fm_cpu_key_place(call, &walk->sequence, key, &place)) {
    widen_row(walk, &call->k, &call->k_scale, walk->kv_head, place, fm_cpu_row(walk->k, slot));
    widen_row(walk, &call->v, &call->v_scale, walk->kv_head, place, fm_cpu_row(walk->v, slot));
  } else {
    fm_cpu_block_clear(walk->k, slot, 1);
    fm_cpu_block_clear(walk->v, slot, 1);
  }
}

static double dropout_factor(const fm_cpu_walk *walk) {
  double probability = walk->job->call->dropout.probability;
  if (probability == 0) return 1;
  const fm_value *inputs = walk->mod.inputs;
  bool kept = fm_dropout_keeps(fm_dropout_word(walk->dropout.queries, (int)inputs[FM_INPUT_Q].i),
                               fm_dropout_word(walk->dropout.keys, (int)inputs[FM_INPUT_KV].i),
                               fm_dropout_threshold(probability));
  return kept ? fm_dropout_scale(probability) : 0;
}

static void visit_element(fm_cpu_walk *walk, int row, int64_t key, fm_cpu_visitor *visit,
                          void *user) {
  fm_cpu_mod *mod = &walk->mod;
  const fm_program *program = mod->schedule->program;
  mod->inputs[FM_INPUT_KV].i = walk->sequence.keys.position + key;
  if (program->mask != FM_NO_NODE) {
    fm_cpu_mod_run(mod, FM_STAGE_COLUMN);
    fm_cpu_mod_run(mod, FM_STAGE_ELEMENT);
    watch(walk, program->mask);
    if (!mod->values[program->mask].i) return;
  }
  int64_t slot = key % FM_CPU_KEYS;
  if (!walk->widened[slot]) {
    widen_key(walk, key);
    walk->widened[slot] = true;
  }
  fm_cpu_element element = {.row = row,
                            .key = key,
                            .k = fm_cpu_row(walk->k, slot),
                            .v = fm_cpu_row(walk->v, slot),
                            .dropout = dropout_factor(walk)};
  element.logit = walk->job->scale * fm_cpu_dot(fm_cpu_row(walk->q, row), element.k, walk->q.width);
  if (program->score != FM_NO_NODE) {
    mod->inputs[FM_INPUT_SCORE].f = (float)element.logit;
    fm_cpu_mod_run(mod, FM_STAGE_KEPT);
    element.logit = mod->values[program->score].f;
  }
  watch(walk, program->score);
  if (element.logit != -INFINITY || program->no_softmax) visit(user, &element);
}

static void walk_list(fm_cpu_walk *walk, int row, fm_cpu_visitor *visit, void *user) {
  const fm_job *job = walk->job;
  enter_row(walk, row);
  for (int64_t entry = 0; entry < job->call->key_lists.indices.sizes[3]; entry++) {
    int64_t key =
        fm_cpu_listed_key(job, &walk->sequence, walk->kv_head, walk->q_first + row, entry);
    if (key < 0) continue;
    int64_t end = fm_clamp(key + fm_call_key_block(job->call), 0, walk->sequence.keys.length);
    for (; key < end; key++) {
      walk->widened[key % FM_CPU_KEYS] = false;
      visit_element(walk, row, key, visit, user);
    }
  }
}

void fm_cpu_walk_elements(fm_cpu_walk *walk, fm_cpu_visitor *visit, void *user) {
  if (walk->job->features & FM_FEATURE_KEY_LISTS) {
    for (int row = 0; row < walk->row_count; row++) walk_list(walk, row, visit, user);
    return;
  }
  int64_t length = walk->row_count ? walk->sequence.keys.length : 0;
  for (int64_t first = 0; first < length; first += FM_CPU_KEYS) {
    int64_t end = fm_clamp(first + FM_CPU_KEYS, 0, length);
    memset(walk->widened, 0, sizeof walk->widened);
    for (int row = 0; row < walk->row_count; row++) {
      enter_row(walk, row);
      for (int64_t key = first; key < end; key++) visit_element(walk, row, key, visit, user);
    }
  }
}

double fm_cpu_walk_sink(fm_cpu_walk *walk, int row) {
  fm_id sink = walk->mod.schedule->program->sink;
  if (sink == FM_NO_NODE || (walk->job->call->flags & FM_CALL_NO_SINK)) return -INFINITY;
  enter_row(walk, row);
  watch(walk, sink);
  return walk->mod.values[sink].f;
}
