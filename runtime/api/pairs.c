/* Sorts a root's nodes by what they depend on, and evaluates each group in its own loop. */
#include "runtime/api/pairs.h"

enum { WIDEST_STRIP = 256, MOST_LANE_VALUES = 1 << 22 };

static void sort_into_stages(fm_pairs *pairs) {
  const fm_graph *graph = &pairs->part.graph;
  for (fm_id id = 0; id < graph->count; id++) {
    const fm_node *node = &graph->nodes[id];
    int input = node->op == FM_OP_INPUT ? node->index : -1, stage = FM_PAIRS_HEAD;
    pairs->uses_batch |= input == FM_INPUT_B;
    pairs->uses_head |= input == FM_INPUT_H;
    if (input == FM_INPUT_Q) stage = FM_PAIRS_ROW;
    if (input == FM_INPUT_KV) stage = FM_PAIRS_COLUMN;
    for (int i = 0; i < node->operand_count; i++) stage |= pairs->stages[node->operands[i]];
    pairs->stages[id] = (unsigned char)stage;
    pairs->ids[stage][pairs->counts[stage]++] = id;
  }
}

fm_status fm_pairs_check_plain(const fm_job *job, fm_fault *fault) {
  if (!(job->features & FM_FEATURE_RAGGED)) return FM_OK;
  return FM_FAIL(fault, FM_ERROR_UNSUPPORTED,
                 "a mod is sampled or analysed without extents, pages or FM_CALL_QUERIES_AT_END");
}

fm_status fm_pairs_init(fm_pairs *pairs, const fm_mod *mod, fm_id root, const fm_checked *checked,
                        fm_fault *fault) {
  *pairs = (fm_pairs){.capacity = WIDEST_STRIP};
  fm_arena *arena = &pairs->arena;
  FM_TRY(fm_subgraph_copy(&mod->program.graph, &root, 1, arena, &pairs->part, fault));
  size_t count = (size_t)pairs->part.graph.count;
  while (count * (size_t)pairs->capacity > MOST_LANE_VALUES) pairs->capacity /= 2;
  fm_bound *bound = FM_ARENA_NEW(arena, fm_bound, (size_t)mod->interface.count);
  fm_id *ids = FM_ARENA_NEW(arena, fm_id, count * FM_PAIRS_STAGE_COUNT);
  pairs->stages = FM_ARENA_NEW(arena, unsigned char, count);
  pairs->values = FM_ARENA_NEW(arena, fm_value, count);
  pairs->lanes = FM_ARENA_NEW(arena, fm_value, count * (size_t)pairs->capacity);
  if (!bound || !ids || !pairs->stages || !pairs->values || !pairs->lanes)
    return FM_FAIL_MEMORY(fault);
  for (size_t stage = 0; stage < FM_PAIRS_STAGE_COUNT; stage++)
    pairs->ids[stage] = ids + stage * count;
  sort_into_stages(pairs);
  fm_shape_inputs(&checked->job.shape, pairs->inputs);
  fm_mod_bound(mod, &checked->arguments, bound);
  pairs->environment = (fm_environment){pairs->inputs, bound};
  return FM_OK;
}

void fm_pairs_free(fm_pairs *pairs) { fm_arena_free(&pairs->arena); }

static void evaluate_stage(fm_pairs *pairs, fm_pairs_stage stage) {
  fm_eval_nodes(&pairs->part.graph, pairs->ids[stage], pairs->counts[stage], &pairs->environment,
                pairs->values);
}

static fm_value *lanes_of(const fm_pairs *pairs, fm_id id) {
  return pairs->lanes + (size_t)id * (size_t)pairs->capacity;
}

/* A node's value for each key of the strip. One that is the same for all is spread out. */
static const fm_value *spread(const fm_pairs *pairs, fm_id id) {
  fm_value *lanes = lanes_of(pairs, id), value = pairs->values[id];
  int width = pairs->stages[id] & FM_PAIRS_COLUMN ? 0 : pairs->width;
  for (int lane = 0; lane < width; lane++) lanes[lane] = value;
  return lanes;
}

#define EACH_LANE(expression)                    \
  for (int lane = 0; lane < width; lane++) {     \
    int64_t a = left[lane].i, b = right[lane].i; \
    result[lane].i = (int64_t)(expression);      \
  }                                              \
  return true

/* Masks are made almost wholly of these, and counting a mask's pairs takes billions of them. */
static bool evaluate_plain_ints(fm_op op, const fm_value *left, const fm_value *right, int width,
                                fm_value *result) {
  switch (op) {
    case FM_OP_ADD:
      EACH_LANE((uint64_t)a + (uint64_t)b);
    case FM_OP_SUB:
      EACH_LANE((uint64_t)a - (uint64_t)b);
    case FM_OP_LT:
      EACH_LANE(a < b);
    case FM_OP_LE:
      EACH_LANE(a <= b);
    case FM_OP_EQ:
      EACH_LANE(a == b);
    case FM_OP_AND:
      EACH_LANE(a & b);
    case FM_OP_OR:
      EACH_LANE(a | b);
    default:
      return false;
  }
}

static void evaluate_lanes(fm_pairs *pairs, fm_id id) {
  const fm_graph *graph = &pairs->part.graph;
  const fm_node *node = &graph->nodes[id];
  const fm_value *operands[FM_MAX_RANK];
  fm_value *result = lanes_of(pairs, id);
  int count = node->operand_count;
  for (int i = 0; i < count; i++) operands[i] = spread(pairs, node->operands[i]);
  if (count == 2 && graph->nodes[node->operands[0]].type != FM_TYPE_FLOAT &&
      evaluate_plain_ints(node->op, operands[0], operands[1], pairs->width, result)) {
    return;
  }
  for (int lane = 0; lane < pairs->width; lane++) {
    for (int i = 0; i < count; i++) pairs->values[node->operands[i]] = operands[i][lane];
    fm_eval_nodes(graph, &id, 1, &pairs->environment, pairs->values);
    result[lane] = pairs->values[id];
  }
}

void fm_pairs_set_head(fm_pairs *pairs, int64_t b, int64_t h, float score) {
  pairs->inputs[FM_INPUT_SCORE].f = score;
  pairs->inputs[FM_INPUT_B].i = b;
  pairs->inputs[FM_INPUT_H].i = h;
  evaluate_stage(pairs, FM_PAIRS_HEAD);
}

void fm_pairs_set_keys(fm_pairs *pairs, int64_t first, int64_t step, int count) {
  pairs->width = count;
  for (int lane = 0; lane < count; lane++) {
    pairs->inputs[FM_INPUT_KV].i = first + lane * step;
    evaluate_stage(pairs, FM_PAIRS_COLUMN);
    for (int i = 0; i < pairs->counts[FM_PAIRS_COLUMN]; i++) {
      fm_id id = pairs->ids[FM_PAIRS_COLUMN][i];
      lanes_of(pairs, id)[lane] = pairs->values[id];
    }
  }
}

const fm_value *fm_pairs_row(fm_pairs *pairs, int64_t q) {
  pairs->inputs[FM_INPUT_Q].i = q;
  evaluate_stage(pairs, FM_PAIRS_ROW);
  for (int i = 0; i < pairs->counts[FM_PAIRS_PAIR]; i++) {
    evaluate_lanes(pairs, pairs->ids[FM_PAIRS_PAIR][i]);
  }
  return spread(pairs, pairs->part.roots[0]);
}
