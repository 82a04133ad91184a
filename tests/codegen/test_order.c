/* An order of tokens is sound if it is a permutation, and the mod over slots means what the mod
 * does. Both are tried on seeded random orders and mods. */
#include <stdlib.h>
#include <string.h>

#include "codegen/order/mask_grid.h"
#include "tests/support/api.h"
#include "tests/support/host_mod.h"
#include "tests/support/random_mod.h"

enum { ORDERS = 2000, MODS = 300, PAIRS = 60, LONGEST = 3000 };

static uint64_t seed = 1;

static int below(int limit) { return random_mod_below(&seed, limit); }

static void expect_permutation(const fm_token_order *order, int length) {
  bool seen[LONGEST] = {false};
  for (int slot = 0; slot < length; slot++) {
    int token = fm_order_token(order, length, slot);
    assert_in_range(token, 0, length - 1);
    assert_false(seen[token]);
    seen[token] = true;
  }
}

static void any_order_is_a_permutation(void **state) {
  (void)state;
  for (int i = 0; i < ORDERS; i++) {
    fm_token_order order = {below(FM_ORDER_AXES + 1), .line = 1, .origin = below(2) * below(90),
                            .turn = below(2) * below(100)};
    for (int axis = 0; axis < order.axes; axis++) {
      order.sizes[axis] = 1 + below(order.axes > 3 ? 4 : 17);
      order.widths[axis] = 1 + below(order.sizes[axis]);
      order.line *= order.sizes[axis];
    }
    expect_permutation(&order, 1 + below(LONGEST));
  }
}

/* What the rewrites look for, with periods that may be zero, negative or huge. */
static const random_rule GRID_MASKS[] = {
    {'b',
     "abs(@q - @k) <= @p;(@q - @k) % @p == 0;abs(@q - @k) % @p == 0;(@k - @q) & 3 == 0;@q == @k;"
     "ids[kv] > 9;flags[b, q];q % @p == 0",
     "@b and @b;@b or @b;not @b"},
    {'q', "q;q // @p;q % @p;q - @p", "@q // @p;@q % @p;@q * m;q - q // 6 * 6"},
    {'k', "kv;kv // @p;kv % @p;kv - @p", "@k // @p;@k % @p;@k * m;kv - kv // n * n"},
    {'p', "2;4;6;24;48;n;m", NULL},
};

/* Half have a mask that suggests a grid, in place of one of any operations. */
static void open_random_mod(host_mod *mod, bool on_grid) {
  fm_text whole = {0}, text = {0};
  random_mod_write(&seed, &whole);
  const char *source = fm_text_string(&whole), *mask = strstr(source, "def mask_mod");
  if (on_grid) {
    fm_text_format(&text, "%.*sdef mask_mod(b, h, q, kv): return ", (int)(mask - source), source);
    random_mod_expand(&seed, GRID_MASKS, 'b', 3, &text);
    fm_text_add(&text, strchr(mask, '\n'));
  }
  host_mod_open(mod, on_grid ? fm_text_string(&text) : source, FM_MATH_FAST);
  fm_text_free(&text);
  fm_text_free(&whole);
}

static void compare_pairs(host_mod *mod, const fm_program *over_slots, fm_value *inputs) {
  const fm_program *plain = &mod->program;
  int32_t tokens[FM_ORDER_SIDES] = {0};
  fm_tensor tables[FM_ORDER_SIDES];
  for (int side = 0; side < FM_ORDER_SIDES; side++) {
    tables[side] =
        (fm_tensor){.data = &tokens[side], .dtype = FM_I32, .rank = 2, .sizes = {3, LONGEST}};
    mod->bound[plain->declaration_count + side] = (fm_bound){.tensor = &tables[side]};
  }
  fm_value *values = calloc((size_t)over_slots->graph.count, sizeof *values);
  assert_non_null(values);
  for (int pair = 0; pair < PAIRS; pair++) {
    for (int side = 0; side < FM_ORDER_SIDES; side++) tokens[side] = below(pair % 2 ? 30 : LONGEST);
    inputs[FM_INPUT_Q].i = below(LONGEST);
    inputs[FM_INPUT_KV].i = below(LONGEST);
    for (fm_id id = 0; id < over_slots->graph.count; id++)
      fm_eval_nodes(&over_slots->graph, &id, 1, &(fm_environment){inputs, .bound = mod->bound},
                    values);
    inputs[FM_INPUT_Q].i = tokens[FM_ORDER_QUERIES];
    inputs[FM_INPUT_KV].i = tokens[FM_ORDER_KEYS];
    fm_eval_nodes(&plain->graph, mod->ids, plain->graph.count,
                  &(fm_environment){inputs, .bound = mod->bound}, mod->values);
    if (values[over_slots->mask].i != mod->values[plain->mask].i ||
        values[over_slots->score].f != mod->values[plain->score].f ||
        values[over_slots->sink].f != mod->values[plain->sink].f) {
      fail_msg("q = %d, kv = %d:\n%s", tokens[0], tokens[1], mod->source);
    }
  }
  free(values);
}

/* Gives whether the search moved any token. */
static bool search_finds_permutations(const host_mod *mod, const fm_value *inputs) {
  fm_mask_grid *grid = NULL;
  fm_fault fault;
  assert_int_equal(fm_mask_grid_find(&mod->program, &grid, &fault), FM_OK);
  if (!grid) return false;
  fm_grid_view view;
  fm_order order;
  assert_true(fm_grid_view_open(&view, grid, &(fm_environment){inputs, .bound = mod->bound}));
  fm_search_order(&view, (int[]){64 << below(2), 16 * (3 + below(6))}, &order);
  for (int side = 0; side < FM_ORDER_SIDES; side++)
    expect_permutation(&order.sides[side], view.lengths[side]);
  fm_grid_view_close(&view);
  fm_mask_grid_free(grid);
  return order.sides[FM_ORDER_KEYS].axes > 0;
}

static void a_mod_over_slots_means_the_same(void **state) {
  (void)state;
  static random_mod_data data;
  int grids = 0;
  for (int i = 0; i < MODS; i++) {
    host_mod mod;
    open_random_mod(&mod, i % 2);
    random_mod_bind(&seed, mod.program.declarations, &data, mod.bound);
    fm_value inputs[FM_INPUT_COUNT] = {[FM_INPUT_SCORE].f = 0.5F,
                                       [FM_INPUT_BATCH].i = 3,
                                       [FM_INPUT_HEADS].i = 6,
                                       [FM_INPUT_KV_HEADS].i = 2,
                                       [FM_INPUT_B].i = below(3),
                                       [FM_INPUT_H].i = below(6),
                                       [FM_INPUT_Q_LEN].i = 1 + below(LONGEST),
                                       [FM_INPUT_KV_LEN].i = 1 + below(LONGEST)};
    grids += search_finds_permutations(&mod, inputs);
    fm_rewritten over_slots;
    fm_rewrite_over_slots(&mod.program, &over_slots);
    assert_int_equal(over_slots.program.graph.status, FM_OK);
    compare_pairs(&mod, &over_slots.program, inputs);
    fm_rewritten_free(&over_slots);
    host_mod_close(&mod);
  }
  assert_true(grids > MODS / 10);
}

int main(int argc, char **argv) {
  if (argc > 1) seed = strtoull(argv[1], NULL, 10);
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(any_order_is_a_permutation),
      cmocka_unit_test(a_mod_over_slots_means_the_same),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
