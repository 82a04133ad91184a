/* Whatever the builders make of an operation has the bits that the evaluator gives it. */
#include <math.h>

#include "dsl/ir/eval.h"
#include "tests/dsl/dsl_test.h"

enum { SAMPLES = 8 };

static fm_value sample(fm_type type, int which) {
  static const int64_t ints[SAMPLES] = {0, 1, -1, 2, -7, 64, INT64_MIN, INT64_MAX};
  static const float floats[SAMPLES] = {0, -0.0F, 1, -1, 0.3F, INFINITY, -INFINITY, NAN};
  if (type == FM_TYPE_FLOAT) return (fm_value){.f = floats[which]};
  return (fm_value){.i = type == FM_TYPE_BOOL ? which % 2 : ints[which]};
}

static void assert_gives(const fm_graph *graph, fm_id root, const fm_value *inputs,
                         fm_value expected) {
  fm_value values[16];
  assert_in_range(root, 0, COUNT(values) - 1);
  for (fm_id id = 0; id <= root; id++)
    fm_eval_nodes(graph, &id, 1, &(fm_environment){.inputs = inputs}, values);
  if (graph->nodes[root].type != FM_TYPE_FLOAT) {
    assert_int_equal(values[root].i, expected.i);
  } else if (isnan(expected.f)) {
    assert_true(isnan(values[root].f));
  } else {
    assert_memory_equal(&values[root].f, &expected.f, sizeof(float));
  }
}

/* Bit `index` of `constants` says whether the operand is a constant or an input. */
static fm_id operand(fm_graph *graph, fm_type type, const fm_value *values, int index,
                     int constants) {
  fm_node node = {.op = constants >> index & 1 ? FM_OP_CONSTANT : FM_OP_INPUT,
                  .type = type,
                  .index = index,
                  .value = values[index]};
  return fm_graph_add(graph, node);
}

static void check_binary(fm_op op, fm_type type) {
  for (int i = 0; i < 4 * SAMPLES * SAMPLES; i++) {
    fm_value values[] = {sample(type, i / 4 % SAMPLES), sample(type, i / 4 / SAMPLES)};
    fm_graph graph = {0};
    fm_id b = operand(&graph, type, values, 1, i);
    fm_id a = operand(&graph, type, values, 0, i);
    fm_id root = fm_graph_binary(&graph, op, a, b);
    fm_value expected = fm_eval_op(op, type, values);
    assert_gives(&graph, root, values, expected);
    assert_gives(&graph, fm_graph_binary(&graph, op, a, a), values,
                 fm_eval_op(op, type, (fm_value[]){values[0], values[0]}));
    if (graph.nodes[root].type == FM_TYPE_BOOL) {
      assert_gives(&graph, fm_graph_unary(&graph, FM_OP_NOT, root), values,
                   (fm_value){.i = !expected.i});
    }
    fm_graph_free(&graph);
  }
}

static void binary_operations(void **state) {
  (void)state;
  for (fm_op op = FM_OP_ADD; op <= FM_OP_POW; op++) {
    if (op == FM_OP_NOT) continue;
    if (op >= FM_OP_AND && op <= FM_OP_XOR) check_binary(op, FM_TYPE_BOOL);
    if (op <= FM_OP_SHR) check_binary(op, FM_TYPE_INT);
    if (op <= FM_OP_EQ || op >= FM_OP_DIV) check_binary(op, FM_TYPE_FLOAT);
  }
}

static void selections_of_bools(void **state) {
  (void)state;
  for (int i = 0; i < 64; i++) {
    fm_value values[] = {{i >> 3 & 1}, {i >> 4 & 1}, {i >> 5 & 1}};
    fm_graph graph = {0};
    fm_id ids[3];
    for (int k = 0; k < 3; k++) ids[k] = operand(&graph, FM_TYPE_BOOL, values, k, i);
    fm_id opposite = fm_graph_unary(&graph, FM_OP_NOT, ids[0]);
    fm_value expected = values[0].i ? values[1] : values[2];
    assert_gives(&graph, fm_graph_select(&graph, ids[0], ids[1], ids[2]), values, expected);
    assert_gives(&graph, fm_graph_select(&graph, opposite, ids[2], ids[1]), values, expected);
    fm_graph_free(&graph);
  }
}

static void equal_nodes_are_shared_as_the_graph_grows(void **state) {
  (void)state;
  fm_graph graph = {0};
  for (int i = 0; i < 2000; i++) assert_int_equal(fm_graph_int(&graph, i % 1000), i % 1000);
  assert_int_equal(fm_graph_binary(&graph, FM_OP_ADD, 0, FM_NO_NODE), FM_NO_NODE);
  fm_graph_free(&graph);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(binary_operations),
      cmocka_unit_test(selections_of_bools),
      cmocka_unit_test(equal_nodes_are_shared_as_the_graph_grows),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
