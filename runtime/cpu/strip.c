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
  int width = fm_stage_of(&strip->part.graph.nodes[id]) & FM_STAGE_COLUMN ? 0 : strip->width;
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
    result[lane] = fm_eval_node(graph, node, &strip->environment, strip->values);
  }
}

static void evaluate_loop(fm_strip *strip, fm_id id);

/* Works out a node that may depend on the key, or on a counter. */
static void evaluate_node(fm_strip *strip, fm_id id) {
  const fm_node *node = &strip->part.graph.nodes[id];
  if (!(fm_stage_of(node) & FM_STAGE_COLUMN)) {
    strip->values[id] = fm_eval_node(&strip->part.graph, node, &strip->environment, strip->values);
  } else {
    (fm_op_is_loop(node->op) ? evaluate_loop : evaluate_lanes)(strip, id);
  }
}

/* Whether the term is an `and` that its operands without a key already make false. */
static bool fails_for_every_key(const fm_strip *strip, fm_id id, int depth) {
  const fm_node *node = &strip->part.graph.nodes[id];
  if (!(fm_stage_of(node) & FM_STAGE_COLUMN)) return !strip->values[id].i;
  return node->op == FM_OP_AND && depth > 0 &&
         (fails_for_every_key(strip, node->operands[0], depth - 1) ||
          fails_for_every_key(strip, node->operands[1], depth - 1));
}

/* Gives false if the term adds nothing. Most spans of a mask miss the query, and end here early. */
static bool evaluate_term(fm_strip *strip, const fm_node *loop, int64_t term) {
  enum { DEEPEST_AND = 4 };
  const fm_graph *graph = &strip->part.graph;
  fm_id_list body = fm_graph_body(graph, loop);
  for (int has_key = 0; has_key < 2; has_key++) {
    if (has_key && loop->op == FM_OP_ANY &&
        fails_for_every_key(strip, loop->operands[0], DEEPEST_AND))
      return false;
    for (int i = 0; i < body.count; i++) {
      const fm_node *node = &graph->nodes[body.ids[i]];
      if (((fm_stage_of(node) & FM_STAGE_COLUMN) != 0) != has_key) continue;
      if (node->op == FM_OP_COUNTER) {
        strip->values[body.ids[i]].i = term;
      } else {
        evaluate_node(strip, body.ids[i]);
      }
    }
  }
  return true;
}

static void evaluate_loop(fm_strip *strip, fm_id id) {
  const fm_node *loop = &strip->part.graph.nodes[id];
  const fm_value *counts = spread(strip, loop->operands[1]);
  fm_value *result = lanes_of(strip, id);
  int64_t most = 0;
  for (int lane = 0; lane < strip->width; lane++) {
    result[lane].i = 0;
    if (counts[lane].i > most) most = counts[lane].i;
  }
  for (int64_t term = 0; term < most; term++) {
    if (!evaluate_term(strip, loop, term)) continue;
    const fm_value *terms = spread(strip, loop->operands[0]);
    for (int lane = 0; lane < strip->width; lane++) {
      if (term < counts[lane].i) result[lane] = fm_eval_add_term(loop, result[lane], terms[lane]);
    }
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
    int64_t kv = first + lane * step;
    strip->inputs[FM_INPUT_KV].i = strip->keys ? strip->keys[kv] : kv;
    evaluate_stage(strip, FM_STAGE_COLUMN);
    for (int i = 0; i < strip->stages.nodes[FM_STAGE_COLUMN].count; i++) {
      fm_id id = strip->stages.nodes[FM_STAGE_COLUMN].ids[i];
      lanes_of(strip, id)[lane] = strip->values[id];
    }
  }
}

const fm_value *fm_strip_row(fm_strip *strip, int64_t q) {
  strip->inputs[FM_INPUT_Q].i = strip->queries ? strip->queries[q] : q;
  evaluate_stage(strip, FM_STAGE_ROW);
  for (int i = 0; i < strip->stages.nodes[FM_STAGE_ELEMENT].count; i++) {
    evaluate_node(strip, strip->stages.nodes[FM_STAGE_ELEMENT].ids[i]);
  }
  return spread(strip, strip->part.roots[0]);
}

static uint64_t scalar_work(const fm_strip *strip, const fm_id *ids, int count) {
  return FM_SCALAR_WORK * fm_eval_work(&strip->part.graph, ids, count, strip->values);
}

uint64_t fm_strip_work(const fm_strip *strip, uint64_t queries, uint64_t keys) {
  const fm_node *nodes = strip->part.graph.nodes;
  const fm_id_list *stages = strip->stages.nodes;
  uint64_t for_element = 1;
  for (int i = 0; i < stages[FM_STAGE_ELEMENT].count; i++) {
    const fm_node *node = &nodes[stages[FM_STAGE_ELEMENT].ids[i]];
    bool is_plain = node->operand_count == 2 && nodes[node->operands[0]].type != FM_TYPE_FLOAT &&
                    evaluate_plain_ints(node->op, NULL, NULL, 0, NULL);
    for_element += is_plain ? 1 : scalar_work(strip, &stages[FM_STAGE_ELEMENT].ids[i], 1);
  }
  return queries * keys * for_element +
         queries * scalar_work(strip, stages[FM_STAGE_ROW].ids, stages[FM_STAGE_ROW].count) +
         keys * scalar_work(strip, stages[FM_STAGE_COLUMN].ids, stages[FM_STAGE_COLUMN].count);
}
