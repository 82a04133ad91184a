/* Unrolls sum, any and all. */
#include "dsl/lower/lower.h"

typedef struct range {
  int64_t start, step;
  int count; /* negative when a bound is unknown */
} range;

static range lower_range(fm_lowering *lowering, const fm_ast *call) {
  fm_source *source = lowering->source;
  int count = call->items.count;
  if (call->kind != FM_AST_CALL || !fm_is_named(call->left, "range") || count < 1 || count > 3) {
    FM_REJECT(source, call->at, "a reduction runs over 'range(N)' or 'range(start, stop, step)'");
  }
  const fm_item *arguments = fm_lower_list(lowering, call->items);
  int64_t bounds[] = {0, 0, 1};
  for (int i = 0; i < count; i++) {
    if (!fm_check_type(lowering, arguments[i], FM_TYPE_INT, "a bound of 'range'")) {
      return (range){.count = -1};
    }
    if (!arguments[i].constant) {
      FM_REJECT(source, arguments[i].at,
                "a bound of 'range' must be a constant; run to a constant "
                "maximum, and test 'i < n' in the term");
    }
    bounds[count == 1 ? 1 : i] = fm_constant_value(lowering, arguments[i]).i;
  }
  range result = {bounds[0], bounds[2], 0};
  int64_t stop = bounds[1];
  if (result.step == 0) FM_REJECT(source, call->at, "the step of 'range' cannot be zero");
  for (int64_t i = result.start; result.step > 0 ? i < stop : i > stop;) {
    if (++result.count > FM_MAX_TERMS) {
      FM_EXCEED(source, call->at, "this range has more than %d values, the limit", FM_MAX_TERMS);
    }
    if (__builtin_add_overflow(i, result.step, &i)) break;
  }
  return result;
}

static fm_item lower_term(fm_lowering *lowering, const fm_ast *generator, fm_item variable) {
  const fm_local *mark = lowering->locals;
  fm_bind(lowering, generator->name, variable);
  fm_item term = fm_lower(lowering, generator->left);
  fm_unbind_to(lowering, mark);
  return term;
}

fm_item fm_lower_reduction(fm_lowering *lowering, const fm_ast *call, fm_operator op) {
  const fm_ast *callee = call->left;
  const fm_ast *generator = call->items.first;
  bool method = callee->kind == FM_AST_ATTRIBUTE && !fm_is_prefix(callee->left);
  if (method || call->items.count != 1 || generator->kind != FM_AST_GENERATOR) {
    FM_REJECT(lowering->source, callee->at, "write '%s(term for i in range(N))'",
              callee->name->text);
  }
  range values = lower_range(lowering, generator->right);
  if (values.count <= 0) {
    /* There is no term to keep, but its names are still checked. */
    bool before = lowering->unreached;
    lowering->unreached = true;
    (void)lower_term(lowering, generator, fm_unknown(generator->at));
    lowering->unreached = before;
  }
  if (values.count < 0) return fm_unknown(call->at);
  fm_item result = fm_int_constant(lowering, op == FM_AND, call->at);
  if (op != FM_PLUS) result = fm_convert(lowering, result, FM_TYPE_BOOL);
  for (int i = 0; i < values.count; i++) {
    int64_t value = (int64_t)((uint64_t)values.start + (uint64_t)values.step * (uint64_t)i);
    fm_item term = lower_term(lowering, generator, fm_int_constant(lowering, value, generator->at));
    if (op != FM_PLUS)
      (void)fm_check_type(lowering, term, FM_TYPE_BOOL, "a term of 'any' or 'all'");
    result = fm_apply_binary(lowering, op, result, term);
  }
  return result;
}
