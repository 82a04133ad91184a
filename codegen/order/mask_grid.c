/* Finds the periods by which a mask divides positions, and turns their values into axes. */
#include "codegen/order/mask_grid.h"

#include <stdlib.h>
#include <string.h>

#include "codegen/passes/optimised.h"

enum { MOST_PERIODS = 32 };

/* A value that counts tokens in units of `scale`, from where `base` is zero. */
typedef struct coordinate {
  fm_id base, scale;
} coordinate;

typedef struct grid_side {
  fm_id base, periods[MOST_PERIODS];
  bool wraps[MOST_PERIODS]; /* the period is a remainder's, and not a quotient's */
  int period_count;
} grid_side;

struct fm_mask_grid {
  fm_rewritten local;
  fm_work work;
  grid_side sides[FM_ORDER_SIDES];
  bool has_remainder;
  fm_tile_test test;
  fm_needed test_nodes, period_nodes;
};

static bool is_known_to_host(const fm_work *work, fm_id id) {
  return work->facts[id].level == FM_LEVEL_HEAD &&
         !(work->graph.nodes[id].uses & (FM_USES_TENSOR | FM_USES_SIZE)) &&
         !work->graph.nodes[id].counters;
}

static void add_period(fm_mask_grid *grid, fm_id id, coordinate of) {
  grid_side *side = &grid->sides[grid->work.facts[id].level == FM_LEVEL_COLUMN];
  if (!side->period_count) side->base = of.base;
  if (side->period_count == MOST_PERIODS) return;
  side->wraps[side->period_count] = grid->work.graph.nodes[id].op == FM_OP_MOD;
  side->periods[side->period_count++] = of.scale;
}

static coordinate follow(fm_mask_grid *grid, const coordinate *coordinates, fm_id id) {
  const coordinate none = {FM_NO_NODE, FM_NO_NODE};
  fm_work *work = &grid->work;
  fm_node node = fm_work_node(work, id);
  if (node.op == FM_OP_INPUT && (node.index == FM_INPUT_Q || node.index == FM_INPUT_KV)) {
    return (coordinate){id, fm_int(work, 1)};
  }
  if (node.type != FM_TYPE_INT || node.operand_count != 2 || fm_op_is_bound(node.op)) return none;
  int own = fm_op_commutes(node.op) && is_known_to_host(work, node.operands[0]);
  coordinate from = coordinates[node.operands[own]];
  fm_id other = node.operands[1 - own];
  if (from.base == FM_NO_NODE || !is_known_to_host(work, other)) return none;
  if (node.op == FM_OP_ADD || node.op == FM_OP_SUB || node.op == FM_OP_MIN ||
      node.op == FM_OP_MAX) {
    return from.base == node.operands[own] ? (coordinate){id, from.scale} : from;
  }
  if (node.op != FM_OP_FLOOR_DIV && node.op != FM_OP_MOD) return none;
  coordinate whole = {from.base, fm_op2(work, FM_OP_MUL, from.scale, other)};
  add_period(grid, id, whole);
  grid->has_remainder |= node.op == FM_OP_MOD;
  return node.op == FM_OP_MOD ? from : whole;
}

/* What only indexes a tensor is left out, since the host cannot see what it keeps. */
static void find_periods(fm_mask_grid *grid, fm_id mask) {
  fm_work *work = &grid->work;
  bool *live = fm_work_live(work, NULL, 0);
  coordinate *coordinates = fm_work_array(work, mask + 1, sizeof *coordinates);
  if (coordinates) live[mask] = true;
  for (fm_id id = mask; coordinates && id >= 0; id--) {
    const fm_node *node = &work->graph.nodes[id];
    if (!live[id] || fm_op_is_bound(node->op)) continue;
    for (int i = 0; i < node->operand_count; i++) live[node->operands[i]] = true;
  }
  for (fm_id id = 0; coordinates && id <= mask; id++) {
    if (live[id]) coordinates[id] = follow(grid, coordinates, id);
  }
  free(coordinates);
  free(live);
}

static void list_nodes(fm_mask_grid *grid) {
  fm_id roots[FM_ORDER_SIDES * (1 + MOST_PERIODS)];
  int count = 0;
  for (const grid_side *side = grid->sides; side < grid->sides + FM_ORDER_SIDES; side++) {
    if (side->period_count) roots[count++] = side->base;
    for (int i = 0; i < side->period_count; i++) roots[count++] = side->periods[i];
  }
  grid->period_nodes = fm_list_needed(&grid->work, roots, count);
  grid->test_nodes =
      fm_list_needed(&grid->work, (fm_id[]){grid->test.keeps_all, grid->test.may_keep}, 2);
}

const fm_rewritten *fm_mask_grid_local(const fm_mask_grid *grid) { return &grid->local; }

bool fm_mask_grid_has_globals(const fm_mask_grid *grid, int side) {
  return grid->local.globals[side] != FM_NO_NODE;
}

fm_status fm_mask_grid_find(const fm_program *program, fm_mask_grid **found, fm_fault *fault) {
  *found = NULL;
  if (program->mask == FM_NO_NODE) return FM_OK;
  fm_mask_grid *grid = calloc(1, sizeof *grid);
  if (!grid) return FM_FAIL_MEMORY(fault);
  fm_work *work = &grid->work;
  fm_rewrite_without_globals(program, &grid->local);
  work->program = &grid->local.program;
  work->graph.status = work->program->graph.status;
  fm_id mask = fm_normalise(work, work->program->mask, false);
  find_periods(grid, mask);
  /* With quotients alone, the tokens of a block are together already. */
  bool may_help = grid->has_remainder || fm_mask_grid_has_globals(grid, FM_ORDER_QUERIES) ||
                  fm_mask_grid_has_globals(grid, FM_ORDER_KEYS);
  if (may_help) {
    grid->test = fm_derive_grid_test(work, mask);
    list_nodes(grid);
  }
  fm_status status = work->graph.status;
  if (may_help && status == FM_OK) {
    *found = grid;
    return FM_OK;
  }
  fm_mask_grid_free(grid);
  return status == FM_ERROR_MEMORY ? FM_FAIL_MEMORY(fault) : FM_OK;
}

void fm_mask_grid_free(fm_mask_grid *grid) {
  if (!grid) return;
  free(grid->test_nodes.ids);
  free(grid->period_nodes.ids);
  fm_work_free(&grid->work);
  fm_rewritten_free(&grid->local);
  free(grid);
}

static void evaluate(fm_grid_view *view, fm_needed nodes) {
  fm_eval_nodes(&view->grid->work.graph, nodes.ids, nodes.count, &view->environment, view->values);
}

/* The periods of a grid, which rise from the first and each divide the next. */
typedef struct period_chain {
  int count;
  int periods[FM_ORDER_AXES];
} period_chain;

static void add_if_nested(period_chain *chain, int period) {
  int place = 0;
  while (place < chain->count && chain->periods[place] < period) place++;
  if (chain->count == FM_ORDER_AXES || (place && period % chain->periods[place - 1]) ||
      (place < chain->count &&
       (chain->periods[place] == period || chain->periods[place] % period))) {
    return;
  }
  for (int i = chain->count++; i > place; i--) chain->periods[i] = chain->periods[i - 1];
  chain->periods[place] = period;
}

/* Where periods do not divide each other, those of remainders come first, and then the longest. */
static period_chain nest_periods(const grid_side *side, const fm_value *values, int length) {
  period_chain chain = {0};
  for (int wraps = 1; wraps >= 0; wraps--) {
    for (int64_t below = length / 2 + 1, next; below > 1; below = next) {
      next = 1;
      for (int i = 0; i < side->period_count; i++) {
        int64_t period = values[side->periods[i]].i;
        if (side->wraps[i] == wraps && period > next && period < below) next = period;
      }
      if (next > 1) add_if_nested(&chain, (int)next);
    }
  }
  return chain;
}

/* `middle` is where the base was evaluated. */
static fm_token_order axes_of(const grid_side *side, const fm_value *values, int length,
                              int64_t middle) {
  period_chain chain = nest_periods(side, values, length);
  fm_token_order order = {chain.count, .line = 1};
  for (int axis = 0; axis < order.axes; axis++) {
    order.sizes[axis] = order.widths[axis] = chain.periods[axis] / order.line;
    order.line = chain.periods[axis];
  }
  if (!order.axes) return (fm_token_order){0};
  int64_t base = values[side->base].i;
  bool starts_inside = base >= 0 && base <= middle;
  order.origin =
      (int)(starts_inside ? middle - base : (middle + order.line - base % order.line) % order.line);
  return order;
}

bool fm_grid_view_open(fm_grid_view *view, const fm_mask_grid *grid,
                       const fm_environment *environment) {
  fm_value *inputs = calloc((size_t)grid->work.graph.count + FM_INPUT_SUMMARY, sizeof *inputs);
  *view = (fm_grid_view){grid, {inputs, .bound = environment->bound}, .inputs = inputs};
  if (!inputs) return false;
  view->values = inputs + FM_INPUT_SUMMARY;
  memcpy(inputs, environment->inputs, FM_INPUT_COUNT * sizeof *inputs);
  view->lengths[FM_ORDER_QUERIES] = (int)inputs[FM_INPUT_Q_LEN].i;
  view->lengths[FM_ORDER_KEYS] = (int)inputs[FM_INPUT_KV_LEN].i;
  inputs[FM_INPUT_Q].i = inputs[FM_INPUT_Q_LEN].i / 2;
  inputs[FM_INPUT_KV].i = inputs[FM_INPUT_KV_LEN].i / 2;
  evaluate(view, grid->period_nodes);
  for (int side = 0; side < FM_ORDER_SIDES; side++) {
    int length = view->lengths[side];
    view->whole.sides[side] = axes_of(&grid->sides[side], view->values, length, length / 2);
  }
  return true;
}

void fm_grid_view_close(fm_grid_view *view) { free(view->inputs); }

fm_verdict fm_grid_view_test(fm_grid_view *view, fm_box box) {
  view->inputs[FM_INPUT_Q_FIRST].i = box.q_first;
  view->inputs[FM_INPUT_Q_LAST].i = box.q_last;
  view->inputs[FM_INPUT_KV_FIRST].i = box.kv_first;
  view->inputs[FM_INPUT_KV_LAST].i = box.kv_last;
  evaluate(view, view->grid->test_nodes);
  if (view->values[view->grid->test.keeps_all].i) return FM_TILE_FULL;
  return view->values[view->grid->test.may_keep].i ? FM_TILE_UNDECIDED : FM_TILE_EMPTY;
}
