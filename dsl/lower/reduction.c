/* sum, any and all, which are unrolled when short and loops otherwise; and list comprehensions. */
#include "dsl/lower/lower.h"

/* The variable takes the values start + step * i, or those members of a sequence. */
typedef struct range {
  fm_item start, count; /* the count is unknown if anything is */
  int64_t step;
  fm_item sequence; /* unknown for a plain range */
  unsigned outer;   /* the counters of outer loops that its bounds vary with */
  bool fixed;       /* its bounds are constants once those loops are unrolled */
} range;

static fm_item constant_count(fm_lowering *lowering, const range *values, int64_t stop, int at) {
  int count = 0;
  int64_t i = fm_constant_value(lowering, values->start).i;
  while (values->step > 0 ? i < stop : i > stop) {
    if (++count > FM_MAX_TERMS) {
      FM_EXCEED(lowering->source, at, "this range has more than %d values, the limit",
                FM_MAX_TERMS);
    }
    if (__builtin_add_overflow(i, values->step, &i)) break;
  }
  return fm_int_constant(lowering, count, at);
}

static fm_item count_at_launch(fm_lowering *lowering, const range *values, fm_item stop, int at) {
  fm_item span = fm_apply_binary(lowering, FM_MINUS, stop, values->start);
  int64_t slack = values->step > 0 ? values->step - 1 : values->step + 1;
  span = fm_apply_binary(lowering, FM_PLUS, span, fm_int_constant(lowering, slack, at));
  fm_item count =
      fm_apply_binary(lowering, FM_FLOOR_DIVIDE, span, fm_int_constant(lowering, values->step, at));
  count =
      fm_promoted_binary(lowering, FM_OP_MAX, FM_TYPE_INT, count, fm_int_constant(lowering, 0, at));
  return fm_promoted_binary(lowering, FM_OP_MIN, FM_TYPE_INT, count,
                            fm_int_constant(lowering, FM_MAX_LENGTH, at));
}

static void set_bounds(fm_lowering *lowering, range *values, fm_item start, fm_item stop, int at) {
  values->start = start;
  values->outer = fm_counters_of(lowering, start) | fm_counters_of(lowering, stop);
  values->fixed = fm_could_be_constant(lowering, start) && fm_could_be_constant(lowering, stop);
  values->count = start.constant && stop.constant
                      ? constant_count(lowering, values, fm_constant_value(lowering, stop).i, at)
                      : count_at_launch(lowering, values, stop, at);
}

static range lower_range(fm_lowering *lowering, const fm_ast *call) {
  fm_source *source = lowering->source;
  int count = call->items.count;
  if (count < 1 || count > 3) {
    FM_REJECT(source, call->at, "a reduction runs over 'range(N)' or 'range(start, stop, step)'");
  }
  const fm_item *bounds = fm_lower_list(lowering, call->items);
  range values = {.step = 1};
  for (int i = 0; i < count; i++) {
    if (!fm_check_type(lowering, bounds[i], FM_TYPE_INT, "a bound of 'range'")) return values;
  }
  if (count == 3) {
    if (fm_unroll_for(lowering, bounds[2])) return values;
    if (!bounds[2].constant)
      FM_REJECT(source, bounds[2].at, "the step of 'range' must be a constant");
    values.step = fm_constant_value(lowering, bounds[2]).i;
    if (values.step == 0) FM_REJECT(source, call->at, "the step of 'range' cannot be zero");
  }
  fm_item start = count == 1 ? fm_int_constant(lowering, 0, call->at) : bounds[0];
  set_bounds(lowering, &values, start, bounds[count > 1], call->at);
  return values;
}

static range lower_iterable(fm_lowering *lowering, const fm_ast *ast) {
  if (ast->kind == FM_AST_CALL && fm_is_named(ast->left, "range"))
    return lower_range(lowering, ast);
  range values = {.step = 1, .sequence = fm_lower(lowering, ast)};
  if (values.sequence.kind == FM_ITEM_SCALAR) {
    FM_REJECT(lowering->source, ast->at,
              "a 'for' runs over 'range(N)', a list or a tensor, and this is %s",
              fm_describe(values.sequence));
  }
  if (values.sequence.kind == FM_ITEM_UNKNOWN) return values;
  set_bounds(lowering, &values, fm_int_constant(lowering, 0, ast->at),
             fm_length(lowering, values.sequence), ast->at);
  return values;
}

static fm_item lower_with(fm_lowering *lowering, const fm_ast *generator, fm_item variable) {
  const fm_local *mark = lowering->locals;
  fm_bind(lowering, generator->name, variable);
  fm_item term = fm_lower(lowering, generator->left);
  fm_unbind_to(lowering, mark);
  return term;
}

/* There is no term to keep, but its names are still checked. */
static void check_term(fm_lowering *lowering, const fm_ast *generator) {
  bool before = lowering->unreached;
  lowering->unreached = true;
  (void)lower_with(lowering, generator, fm_unknown(generator->at));
  lowering->unreached = before;
}

static fm_item lower_term(fm_lowering *lowering, const fm_ast *generator, const range *values,
                          fm_item i) {
  fm_item step = fm_int_constant(lowering, values->step, generator->at);
  fm_item variable = fm_apply_binary(lowering, FM_PLUS,
                                     fm_apply_binary(lowering, FM_TIMES, i, step), values->start);
  if (values->sequence.kind != FM_ITEM_UNKNOWN) {
    variable = fm_index_once(lowering, values->sequence, variable);
  }
  return lower_with(lowering, generator, variable);
}

static bool check_term_type(fm_lowering *lowering, fm_operator op, fm_item term) {
  if (op == FM_PLUS) return fm_check_scalar(lowering, term);
  return fm_check_type(lowering, term, FM_TYPE_BOOL, "a term of 'any' or 'all'");
}

static fm_item unroll(fm_lowering *lowering, const fm_ast *generator, const range *values,
                      fm_operator op) {
  int64_t count = fm_constant_value(lowering, values->count).i;
  if (count == 0) check_term(lowering, generator);
  fm_item result = fm_int_constant(lowering, op == FM_AND, generator->at);
  if (op != FM_PLUS) result = fm_convert(lowering, result, FM_TYPE_BOOL);
  for (int i = 0; i < count; i++) {
    fm_item term =
        lower_term(lowering, generator, values, fm_int_constant(lowering, i, generator->at));
    (void)check_term_type(lowering, op, term);
    result = fm_apply_binary(lowering, op, result, term);
  }
  return result;
}

bool fm_could_be_constant(const fm_lowering *lowering, fm_item item) {
  if (item.constant) return true;
  unsigned counters = fm_counters_of(lowering, item);
  for (int depth = 0; depth < FM_MAX_LOOP_DEPTH; depth++) {
    if ((counters >> depth & 1U) && !lowering->unrolls[depth]) return false;
  }
  return counters && !(lowering->graph->nodes[item.node].uses & ~FM_USES_LOOP);
}

static unsigned loops_to_unroll(const fm_lowering *lowering, unsigned counters) {
  unsigned loops = 0;
  for (int depth = 0; depth < FM_MAX_LOOP_DEPTH; depth++) {
    if (counters >> depth & 1U) loops |= lowering->unrolls[depth];
  }
  return loops;
}

bool fm_unroll_for(fm_lowering *lowering, fm_item item) {
  if (item.constant || !fm_could_be_constant(lowering, item)) return false;
  lowering->must_unroll |= loops_to_unroll(lowering, fm_counters_of(lowering, item));
  return true;
}

static fm_item close_loop(fm_lowering *lowering, fm_operator op, fm_item term, fm_item count) {
  if (!check_term_type(lowering, op, term)) return term;
  if (op != FM_OR) term = fm_apply_unary(lowering, op == FM_AND ? FM_NOT : FM_PLUS, term);
  fm_id loop = fm_graph_loop(lowering->graph, lowering->loop_depth, term.node, count.node);
  fm_item result = fm_scalar(lowering, loop, false, term.at);
  return op == FM_AND ? fm_apply_unary(lowering, FM_NOT, result) : result;
}

/* Gives false where the terms must be lowered one by one after all: because something asks for the
 * variable's value, or because the result would then be a constant. */
static bool try_loop(fm_lowering *lowering, const fm_ast *generator, const range *values,
                     fm_operator op, fm_item *result) {
  int depth = lowering->loop_depth;
  if (depth == FM_MAX_LOOP_DEPTH) {
    FM_EXCEED(lowering->source, generator->at, "long reductions nest deeper than the limit of %d",
              FM_MAX_LOOP_DEPTH);
  }
  const unsigned own = 1U << depth;
  lowering->unrolls[depth] = values->fixed ? own | loops_to_unroll(lowering, values->outer) : 0;
  fm_id counter = fm_graph_counter(lowering->graph, depth, values->count.node);
  lowering->loop_depth++;
  fm_item term =
      lower_term(lowering, generator, values, fm_scalar(lowering, counter, false, generator->at));
  lowering->loop_depth--;
  bool asked = lowering->must_unroll & own;
  lowering->must_unroll &= ~own;
  *result = asked ? fm_unknown(term.at) : close_loop(lowering, op, term, values->count);
  bool folds = result->kind == FM_ITEM_SCALAR && !fm_counters_of(lowering, *result) &&
               !(lowering->graph->nodes[result->node].uses & ~FM_USES_LOOP);
  return !values->count.constant || !(asked || folds);
}

fm_item fm_lower_reduction(fm_lowering *lowering, const fm_ast *call, fm_operator op) {
  const fm_ast *callee = call->left;
  const fm_ast *generator = call->items.first;
  bool method = callee->kind == FM_AST_ATTRIBUTE && !fm_is_prefix(callee->left);
  if (method || call->items.count != 1 || generator->kind != FM_AST_GENERATOR) {
    FM_REJECT(lowering->source, callee->at, "write '%s(term for i in range(N))'",
              callee->name->text);
  }
  range values = lower_iterable(lowering, generator->right);
  if (values.count.kind == FM_ITEM_UNKNOWN) {
    check_term(lowering, generator);
    return fm_unknown(call->at);
  }
  int64_t count = values.count.constant ? fm_constant_value(lowering, values.count).i : INT64_MAX;
  fm_item result;
  if (count > lowering->longest_unrolled) {
    if (try_loop(lowering, generator, &values, op, &result)) return result;
  } else if (count > FM_SHORT_TERMS) {
    lowering->unrolled_long = true;
  }
  return unroll(lowering, generator, &values, op);
}

fm_item fm_lower_comprehension(fm_lowering *lowering, const fm_ast *generator) {
  range values = lower_iterable(lowering, generator->right);
  if (values.count.kind == FM_ITEM_UNKNOWN || fm_unroll_for(lowering, values.count)) {
    check_term(lowering, generator);
    return fm_unknown(generator->at);
  }
  if (!values.count.constant) {
    FM_REJECT(lowering->source, generator->right->at,
              "a list's length must be a constant; 'sum', 'any' and 'all' take any range");
  }
  int count = (int)fm_constant_value(lowering, values.count).i;
  if (count == 0) check_term(lowering, generator);
  fm_item *members = FM_SOURCE_NEW(lowering->source, fm_item, count);
  for (int i = 0; i < count; i++) {
    members[i] =
        lower_term(lowering, generator, &values, fm_int_constant(lowering, i, generator->at));
  }
  return (fm_item){FM_ITEM_TUPLE, .is_list = true, .count = count, .parts = members};
}
