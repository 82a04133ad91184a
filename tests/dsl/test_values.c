/* Runs values.txt: the type and value of each expression. */
#include <inttypes.h>
#include <math.h>

#include "dsl/ir/eval.h"
#include "tests/dsl/dsl_test.h"

static const char prelude[] =
    "grid: i16[2, 3]\n"
    "width: int\n"
    "free: i16[_, (H + 1) // 3]\n"
    "WINDOWS = [64, 128, 256]\n"
    "SQUARES = [i * i for i in range(20)]\n"
    "ZERO = 0\n"
    "KV_LEN = 99\n"
    "def twice(x): return x + x\n"
    "def pair(a, b): return a, b\n"
    "def last(row): return row[-1]\n"
    "def shadowing(ZERO): abs = ZERO - 1; return torch.abs(abs) + ZERO\n"
    "def swapped(a, b):\n"
    "  a, b = b, a\n"
    "  return a - b\n"
    "def updated(x):\n"
    "  x += 3; x -= 1; x *= 2 + 1; x //= 2; x %= 8; x **= 2\n"
    "  x <<= 2; x >>= 1; x &= 15; x |= 5; x ^= 4\n"
    "  return x\n";

static fm_value evaluate(const fm_graph *graph, fm_id root) {
  int16_t cells[] = {10, 20, 30, 40, 50, 60};
  fm_tensor grid = {cells, FM_I16, 2, {2, 3}, {3, 1}};
  fm_bound bound[] = {{.tensor = &grid}, {.value.i = 5}, {.tensor = &grid}};
  fm_value inputs[FM_INPUT_COUNT] = {{.f = 0.5F},
                                     {1},
                                     {2},
                                     {7},
                                     {-3},
                                     [FM_INPUT_HEADS] = {8},
                                     [FM_INPUT_HEAD_DIM] = {64},
                                     [FM_INPUT_Q_OFFSET] = {4}};
  fm_value values[1024];
  assert_in_range(root, 0, COUNT(values) - 1);
  for (fm_id id = 0; id <= root; id++)
    fm_eval_nodes(graph, &id, 1, &(fm_environment){inputs, .bound = bound}, values);
  return values[root];
}

static bool try_score(const char *format, const char *expression, fm_program *program) {
  fm_text source = {0};
  fm_text_format(&source, "%sdef score_mod(score, b, h, q, kv): return ", prelude);
  fm_text_format(&source, format, expression);
  fm_text_add(&source, "\nLATE = 11");
  fm_fault fault;
  fm_status status = try_parse(source.bytes, NULL, program, &fault);
  fm_text_free(&source);
  return status == FM_OK;
}

/* Only a bool can be a condition, and only an int an index. */
static void describe(const char *expression, char *text, size_t size) {
  fm_program program;
  if (try_score("where((%s), 1, 0)", expression, &program)) {
    snprintf(text, size, "bool %g", evaluate(&program.graph, program.score).f);
  } else if (try_score("grid[0, (%s)]", expression, &program)) {
    const fm_node *load = &program.graph.nodes[program.graph.nodes[program.score].operands[0]];
    snprintf(text, size, "int %" PRId64, evaluate(&program.graph, load->operands[1]).i);
  } else if (try_score("%s", expression, &program)) {
    float value = evaluate(&program.graph, program.score).f;
    snprintf(text, size, "float %.9g", isnan(value) ? NAN : value);
  } else {
    snprintf(text, size, "an error");
  }
  fm_program_free(&program);
}

static void each_expression_has_its_value(void **state) {
  (void)state;
  fm_text text = read_text("tests/dsl/values.txt");
  int cases = 0;
  int passed = 0;
  for (char *rest = text.bytes, *line; (line = strsep(&rest, "\n"));) {
    char *arrow = strstr(line, " => ");
    if (!arrow) continue;
    *arrow = '\0';
    char found[64];
    describe(line, found, sizeof found);
    bool same = strcmp(found, arrow + 4) == 0;
    if (!same) print_error("%s is %s, not %s\n", line, found, arrow + 4);
    cases++;
    passed += same;
  }
  assert_true(cases > 0);
  assert_int_equal(passed, cases);
  fm_text_free(&text);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(each_expression_has_its_value)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
