#include "runtime/cpu/strip.h"

#include <string.h>

enum { WIDEST_STRIP = 256, MOST_LANE_VALUES = 1 << 22 };

fm_status fm_strip_init(fm_strip *strip, const fm_graph *graph, fm_id root, const fm_value *inputs,
                        fm_fault *fault) {
  *strip = (fm_strip){.environment.inputs = strip->inputs, .capacity = WIDEST_STRIP};
  memcpy(strip->inputs, inputs, sizeof strip->inputs);
  fm_arena *arena = &strip->arena;
  FM_TRY(fm_subgraph_copy(graph, &root, 1, arena, &strip->part, fault));
  size_t count = (size_t)strip->part.graph.count;
  while (count * (size_t)strip->capacity > MOST_LANE_VALUES) strip->capacity /= 2;
  strip->values = FM_ARENA_NEW(arena, fm_value, count);
  strip->lanes = FM_ARENA_NEW(arena, fm_value, count * (size_t)strip->capacity);
  bool ready = strip->values && strip->lanes &&
               fm_stages_init(&strip->stages, &strip->part.graph, strip->part.roots, 1, arena);
  return ready ? FM_OK : FM_FAIL_MEMORY(fault);
}

void fm_strip_free(fm_strip *strip) { fm_arena_free(&strip->arena); }

static void evaluate_stage(fm_strip *strip, fm_stage stage) {
  fm_stages_run(&strip->stages, stage, &strip->environment, strip->values);
}

static fm_value *lanes_of(const fm_strip *strip, fm_id id) {
  return strip->lanes + (size_t)id * (size_t)strip->capacity;
}

/* A node's value for each key of the strip. One that is the same for all is spread out. */
static const fm_value *spread(const fm_strip *strip, fm_id id) {
  fm_value *lanes = lanes_of(strip, id), value = strip->values[id];
  int width = strip->stages.stage_of[id] & FM_STAGE_COLUMN ? 0 : strip->width;
  for (int lane = 0; lane < width; lane++) lanes[lane] = value;
  return lanes;
}

#define EACH_LANE(expression)                    \
  for (int lane = 0; lane < width; lane++) {     \
    int64_t a = left[lane].i, b = right[lane].i; \
    result[lane].i = (int64_t)(expression);      \
  }                                              \
  return true

/* Masks are made almost wholly of these, and counting a mask's elements takes billions of them. */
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

static void evaluate_lanes(fm_strip *strip, fm_id id) {
  const fm_graph *graph = &strip->part.graph;
  const fm_node *node = &graph->nodes[id];
  const fm_value *operands[FM_MAX_RANK];
  fm_value *result = lanes_of(strip, id);
  int count = node->operand_count;
  for (int i = 0; i < count; i++) operands[i] = spread(strip, node->operands[i]);
  if (count == 2 && graph->nodes[node->operands[0]].type != FM_TYPE_FLOAT &&
      evaluate_plain_ints(node->op, operands[0], operands[1], strip->width, result)) {
    return;
  }
  for (int lane = 0; lane < strip->width; lane++) {
    for (int i = 0; i < count; i++) strip->values[node->operands[i]] = operands[i][lane];
    fm_eval_nodes(graph, &id, 1, &strip->environment, strip->values);
    result[lane] = strip->values[id];
  }
}

void fm_strip_set_head(fm_strip *strip, int64_t b, int64_t h, float score) {
  strip->inputs[FM_INPUT_SCORE].f = score;
  strip->inputs[FM_INPUT_B].i = b;
  strip->inputs[FM_INPUT_H].i = h;
  evaluate_stage(strip, FM_STAGE_HEAD);
}

void fm_strip_set_keys(fm_strip *strip, int64_t first, int64_t step, int count) {
  strip->width = count;
  for (int lane = 0; lane < count; lane++) {
    strip->inputs[FM_INPUT_KV].i = first + lane * step;
    evaluate_stage(strip, FM_STAGE_COLUMN);
    for (int i = 0; i < strip->stages.nodes[FM_STAGE_COLUMN].count; i++) {
      fm_id id = strip->stages.nodes[FM_STAGE_COLUMN].ids[i];
      lanes_of(strip, id)[lane] = strip->values[id];
    }
  }
}

const fm_value *fm_strip_row(fm_strip *strip, int64_t q) {
  strip->inputs[FM_INPUT_Q].i = q;
  evaluate_stage(strip, FM_STAGE_ROW);
  for (int i = 0; i < strip->stages.nodes[FM_STAGE_ELEMENT].count; i++) {
    evaluate_lanes(strip, strip->stages.nodes[FM_STAGE_ELEMENT].ids[i]);
  }
  return spread(strip, strip->part.roots[0]);
}

uint64_t fm_strip_work(const fm_strip *strip, uint64_t queries, uint64_t keys) {
  const fm_node *nodes = strip->part.graph.nodes;
  const fm_id_list *stages = strip->stages.nodes;
  uint64_t for_element = 1;
  for (int i = 0; i < stages[FM_STAGE_ELEMENT].count; i++) {
    const fm_node *node = &nodes[stages[FM_STAGE_ELEMENT].ids[i]];
    bool is_plain = node->operand_count == 2 && nodes[node->operands[0]].type != FM_TYPE_FLOAT &&
                    evaluate_plain_ints(node->op, NULL, NULL, 0, NULL);
    for_element += is_plain ? 1 : FM_SCALAR_WORK;
  }
  return queries * keys * for_element +
         FM_SCALAR_WORK * (queries * (uint64_t)stages[FM_STAGE_ROW].count +
                           keys * (uint64_t)stages[FM_STAGE_COLUMN].count);
}
