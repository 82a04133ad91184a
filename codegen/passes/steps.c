/* Spares each score an int-to-float conversion. A thread's kv, and its kv - q, are a base plus a
 * constant step, so a float that is linear in one of them is base + rate * step: one FMA. The base
 * is summed as an int first, so nothing large is rounded and then cancelled. */
#include <stdlib.h>

#include "codegen/passes/passes.h"

/* base + rate * step, in the node's own type; the step is always an int. */
typedef struct line {
  bool valid;
  fm_id base, rate, step;
} line;

typedef struct stepper {
  fm_work *work;
  line *lines;     /* by node */
  fm_id *copies;   /* what stands for the node from here on */
  fm_id *as_float; /* of an int: its value with no conversion for each score, or FM_NO_NODE */
} stepper;

static line input_line(fm_work *work, int input) {
  if (input != FM_INPUT_KV && input != FM_INPUT_DISTANCE) return (line){0};
  bool kv = input == FM_INPUT_KV;
  return (line){true, fm_index(work, kv ? FM_INPUT_KV_BASE : FM_INPUT_DISTANCE_BASE),
                fm_int(work, 1), fm_index(work, kv ? FM_INPUT_KV_STEP : FM_INPUT_DISTANCE_STEP)};
}

static line to_float(fm_work *work, line a) {
  a.base = fm_op1(work, FM_OP_TO_FLOAT, a.base);
  a.rate = fm_op1(work, FM_OP_TO_FLOAT, a.rate);
  return a;
}

static fm_id build_line(fm_work *work, line a) {
  fm_id rise = fm_op2(work, FM_OP_MUL, a.rate, fm_op1(work, FM_OP_TO_FLOAT, a.step));
  return fm_op2(work, FM_OP_ADD, rise, a.base);
}

static line derive_line(const stepper *self, fm_id id) {
  fm_work *work = self->work;
  fm_node node = fm_work_node(work, id);
  if (node.op == FM_OP_INPUT) return input_line(work, node.index);
  if (node.operand_count == 0) return (line){0};
  /* The margin keeps the base, which lies a little outside the range, from wrapping too. */
  if (node.type == FM_TYPE_INT &&
      !fm_range_within(fm_work_facts(work, id).range, INT64_MIN / 4, INT64_MAX / 4)) {
    return (line){0};
  }
  int varying = self->lines[node.operands[0]].valid ? 0 : node.operand_count - 1;
  line a = self->lines[node.operands[varying]];
  if (!a.valid) return a;
  if (node.op == FM_OP_TO_FLOAT) return to_float(work, a);
  if (node.op == FM_OP_NEG) {
    return (line){true, fm_op1(work, node.op, a.base), fm_op1(work, node.op, a.rate), a.step};
  }
  bool shifts = node.type == FM_TYPE_INT && (node.op == FM_OP_ADD || node.op == FM_OP_SUB);
  if (!shifts && node.op != FM_OP_MUL) return (line){0};
  fm_id fixed = node.operands[1 - varying];
  if (fm_work_facts(work, fixed).level > FM_LEVEL_ROW) return (line){0};
  a.base =
      varying == 0 ? fm_op2(work, node.op, a.base, fixed) : fm_op2(work, node.op, fixed, a.base);
  if (node.op == FM_OP_MUL) a.rate = fm_op2(work, FM_OP_MUL, a.rate, fixed);
  if (node.op == FM_OP_SUB && varying == 1) a.rate = fm_op1(work, FM_OP_NEG, a.rate);
  return a;
}

static void step_node(stepper *self, fm_id id) {
  fm_work *work = self->work;
  fm_node node = fm_work_node(work, id);
  line own = self->lines[id] = derive_line(self, id);
  fm_id operand = node.operand_count == 1 ? self->as_float[node.operands[0]] : FM_NO_NODE;
  if (node.type == FM_TYPE_INT && own.valid) {
    self->as_float[id] = build_line(work, to_float(work, own));
  } else if (operand != FM_NO_NODE && (node.op == FM_OP_ABS || node.op == FM_OP_NEG)) {
    self->as_float[id] = fm_op1(work, node.op, operand);
  }
  if (node.type == FM_TYPE_FLOAT && own.valid) {
    self->copies[id] = build_line(work, own);
  } else if (node.op == FM_OP_TO_FLOAT && operand != FM_NO_NODE) {
    self->copies[id] = operand;
  } else {
    self->copies[id] = fm_work_copy(work, node, self->copies);
  }
}

void fm_split_steps(fm_work *work, fm_split *split) {
  int count = work->graph.count;
  stepper self = {work, fm_work_array(work, count, sizeof(line)),
                  fm_work_array(work, count, sizeof(fm_id)),
                  fm_work_array(work, count, sizeof(fm_id))};
  bool *live = fm_split_live(work, split);
  bool *exact = fm_work_exact(work, split->roots, split->root_count);
  if (self.lines && self.copies && self.as_float && live && exact) {
    for (fm_id id = 0; id < count; id++) {
      self.copies[id] = id;
      self.as_float[id] = FM_NO_NODE;
      bool is_exact_float = exact[id] && work->graph.nodes[id].type == FM_TYPE_FLOAT;
      if (live[id] && !is_exact_float && fm_split_find(work, split, id) < 0) step_node(&self, id);
    }
    for (int i = 0; i < split->root_count; i++) split->roots[i] = self.copies[split->roots[i]];
  }
  free(exact);
  free(live);
  free(self.as_float);
  free(self.copies);
  free(self.lines);
}
