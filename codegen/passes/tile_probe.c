#include "codegen/passes/tile_probe.h"

#include <math.h>
#include <string.h>

#include "codegen/passes/optimised.h"

/* Summaries are kept for this many spans of a side: one for each tile, until there are more. */
enum { MOST_SPANS = 4096 };

typedef struct bounds {
  fm_value low, high;
} bounds;

typedef struct axis {
  fm_needed nodes;
  int tile, first, span;
  bounds (*spans)[FM_MAX_SUMMARIES];
} axis;

struct fm_tile_probe {
  const fm_variant *variant;
  const fm_environment *given;
  fm_value inputs[FM_INPUT_SUMMARY + 2 * FM_SIDE_COUNT * FM_MAX_SUMMARIES];
  fm_value *values; /* by node */
  fm_needed test;
  axis axes[FM_SIDE_COUNT];
  uint64_t work;
};

static bool list_nodes(const fm_graph *graph, const fm_id *roots, int count, fm_arena *arena,
                       fm_needed *needed) {
  bool *live = FM_ARENA_NEW(arena, bool, (size_t)graph->count);
  needed->ids = FM_ARENA_NEW(arena, fm_id, (size_t)graph->count);
  if (!live || !needed->ids) return false;
  for (int i = 0; i < count; i++) live[roots[i]] = true;
  fm_graph_mark_operands(graph, live);
  for (fm_id id = 0; id < graph->count; id++) {
    if (live[id]) needed->ids[needed->count++] = id;
  }
  return true;
}

fm_tile_probe *fm_tile_probe_create(const fm_variant *variant, const fm_environment *environment,
                                    int tile_q, int tile_kv, fm_arena *arena) {
  const fm_work *work = &variant->work;
  fm_tile_probe *probe = FM_ARENA_NEW(arena, fm_tile_probe, 1);
  if (!probe) return NULL;
  *probe = (fm_tile_probe){variant, environment, .axes = {{.tile = tile_q}, {.tile = tile_kv}},
                           .values = FM_ARENA_NEW(arena, fm_value, (size_t)work->graph.count)};
  const fm_id roots[] = {variant->tile_test.keeps_all, variant->tile_test.may_keep};
  if (!probe->values || !list_nodes(&work->graph, roots, 2, arena, &probe->test)) return NULL;
  for (fm_side side = FM_SIDE_ROW; side < FM_SIDE_COUNT; side++) {
    axis *along = &probe->axes[side];
    int count = work->summary_counts[side];
    if (!count) continue;
    along->spans = fm_arena_array(arena, MOST_SPANS, sizeof *along->spans);
    if (!along->spans ||
        !list_nodes(&work->graph, work->summaries[side], count, arena, &along->nodes)) {
      return NULL;
    }
  }
  return probe;
}

static uint64_t work_of(const fm_tile_probe *probe, fm_needed nodes) {
  const fm_graph *graph = &probe->variant->work.graph;
  return graph->loop_count ? fm_eval_work(graph, nodes.ids, nodes.count, probe->values)
                           : (uint64_t)nodes.count;
}

static void evaluate(fm_tile_probe *probe, fm_needed nodes) {
  fm_eval_nodes(&probe->variant->work.graph, nodes.ids, nodes.count,
                &(fm_environment){probe->inputs, .bound = probe->given->bound}, probe->values);
  probe->work += work_of(probe, nodes);
}

/* A NaN passes through both, and then the test assumes nothing. */
static bounds join(const fm_work *work, fm_id id, bounds a, bounds b) {
  fm_type type = work->graph.nodes[id].type == FM_TYPE_FLOAT ? FM_TYPE_FLOAT : FM_TYPE_INT;
  return (bounds){fm_eval_op(FM_OP_MIN, type, (fm_value[]){a.low, b.low}),
                  fm_eval_op(FM_OP_MAX, type, (fm_value[]){a.high, b.high})};
}

static void summarise(fm_tile_probe *probe, fm_side side, int first, int last, uint64_t most_work) {
  const fm_work *work = &probe->variant->work;
  const fm_id *ids = work->summaries[side];
  axis *along = &probe->axes[side];
  int count = work->summary_counts[side], length = last - first + 1;
  along->first = first;
  if (!count || (uint64_t)length * work_of(probe, along->nodes) > most_work) {
    along->span = length;
    for (int slot = 0; slot < count; slot++) {
      fm_range range = work->facts[ids[slot]].range;
      if (range.may_be_nan) range.low.f = NAN;
      along->spans[0][slot] = (bounds){range.low, range.high};
    }
    return;
  }
  along->span = ((length - 1) / along->tile / MOST_SPANS + 1) * along->tile;
  for (int at = 0; at < length; at++) {
    probe->inputs[side == FM_SIDE_ROW ? FM_INPUT_Q : FM_INPUT_KV].i = first + at;
    evaluate(probe, along->nodes);
    for (int slot = 0; slot < count; slot++) {
      bounds *known = &along->spans[at / along->span][slot];
      bounds here = {probe->values[ids[slot]], probe->values[ids[slot]]};
      *known = at % along->span ? join(work, ids[slot], *known, here) : here;
    }
  }
}

void fm_tile_probe_begin(fm_tile_probe *probe, fm_box whole, uint64_t most_work) {
  memcpy(probe->inputs, probe->given->inputs, FM_INPUT_COUNT * sizeof(fm_value));
  summarise(probe, FM_SIDE_ROW, whole.q_first, whole.q_last, most_work / 2);
  summarise(probe, FM_SIDE_COLUMN, whole.kv_first, whole.kv_last, most_work / 2);
}

static void set_summaries(fm_tile_probe *probe, fm_side side, int first, int last) {
  const fm_work *work = &probe->variant->work;
  const axis *along = &probe->axes[side];
  int first_span = (first - along->first) / along->span;
  int last_span = (last - along->first) / along->span;
  for (int slot = 0; slot < work->summary_counts[side]; slot++) {
    bounds all = along->spans[first_span][slot];
    for (int span = first_span + 1; span <= last_span; span++) {
      all = join(work, work->summaries[side][slot], all, along->spans[span][slot]);
    }
    probe->work += 2 * (uint64_t)(last_span - first_span);
    probe->inputs[fm_summary_input(side, slot, false)] = all.low;
    probe->inputs[fm_summary_input(side, slot, true)] = all.high;
  }
}

fm_verdict fm_tile_probe_test(fm_tile_probe *probe, fm_box box) {
  probe->inputs[FM_INPUT_Q_FIRST].i = box.q_first;
  probe->inputs[FM_INPUT_Q_LAST].i = box.q_last;
  probe->inputs[FM_INPUT_KV_FIRST].i = box.kv_first;
  probe->inputs[FM_INPUT_KV_LAST].i = box.kv_last;
  set_summaries(probe, FM_SIDE_ROW, box.q_first, box.q_last);
  set_summaries(probe, FM_SIDE_COLUMN, box.kv_first, box.kv_last);
  evaluate(probe, probe->test);
  fm_tile_test test = probe->variant->tile_test;
  if (probe->values[test.keeps_all].i) return FM_TILE_FULL;
  return probe->values[test.may_keep].i ? FM_TILE_UNDECIDED : FM_TILE_EMPTY;
}

uint64_t fm_tile_probe_work(const fm_tile_probe *probe) { return probe->work; }

uint64_t fm_tile_probe_test_work(const fm_tile_probe *probe) { return work_of(probe, probe->test); }
