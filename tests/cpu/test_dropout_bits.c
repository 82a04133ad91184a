/* The dropout generator's statistics. Every count must lie within five standard deviations. */
#include <math.h>

#include "templates/mod/dropout_bits.h"
#include "tests/support/api.h"

enum { SIDE = 1024 };

typedef struct place {
  uint64_t seed, offset;
  int b, h, q, kv;
} place;

/* A square of pairs. */
typedef struct pattern {
  unsigned rows[SIDE], columns[SIDE], threshold;
  double share;
} pattern;

static pattern pattern_at(place at, double probability) {
  pattern made = {.threshold = fm_dropout_threshold(probability), .share = 1 - probability};
  fm_dropout_head head = fm_dropout_head_of(fm_dropout_stream(at.seed, at.offset), at.b, at.h);
  for (int i = 0; i < SIDE; i++) {
    made.rows[i] = fm_dropout_word(head.queries, at.q + i);
    made.columns[i] = fm_dropout_word(fm_dropout_advance(head.keys, at.kv), i);
  }
  return made;
}

/* Of mean 0, and of variance share * (1 - share). */
static double centred(const pattern *of, int q, int kv) {
  return fm_dropout_keeps(of->rows[q], of->columns[kv], of->threshold) - of->share;
}

static double variance(const pattern *of) { return of->share * (1 - of->share); }

static void assert_plausible(double sum, double its_variance) {
  double deviations = sum / sqrt(its_variance);
  if (!(fabs(deviations) < 5)) fail_msg("%.1f standard deviations out", deviations);
}

static void keeps_the_right_share_in_all_and_in_each_line(void **state) {
  (void)state;
  const double probabilities[] = {0x1p-14, 0.1, 0.5, 0.9};
  for (size_t i = 0; i < COUNT_OF(probabilities); i++) {
    pattern p = pattern_at((place){.seed = i}, probabilities[i]);
    double total = 0, spread = 0;
    for (int line = 0; line < SIDE; line++) {
      double row = 0, column = 0;
      for (int j = 0; j < SIDE; j++) {
        row += centred(&p, line, j);
        column += centred(&p, j, line);
      }
      total += row;
      spread += (row * row + column * column) / (SIDE * variance(&p)) - 2;
    }
    assert_plausible(total, SIDE * SIDE * variance(&p));
    assert_plausible(spread, 2 * SIDE * (2 + 1 / (SIDE * variance(&p))));
  }
}

static void every_coordinate_gives_an_independent_pattern(void **state) {
  (void)state;
  const place others[] = {{.seed = 1},
                          {.seed = 1ULL << 32},
                          {.offset = 1},
                          {.offset = 4},
                          {.seed = 1, .offset = 1},
                          {.b = 1},
                          {.h = 1},
                          {.h = 2},
                          {.b = 1, .h = 1},
                          {.q = 1},
                          {.q = 8},
                          {.q = 1 << 16},
                          {.kv = 1},
                          {.kv = 2},
                          {.kv = 1 << 29},
                          {.q = 1, .kv = 1}};
  pattern first = pattern_at((place){0}, 0.3);
  for (size_t i = 0; i < COUNT_OF(others); i++) {
    pattern second = pattern_at(others[i], 0.3);
    double aligned = 0, transposed = 0;
    for (int q = 0; q < SIDE; q++) {
      for (int kv = 0; kv < SIDE; kv++) {
        aligned += centred(&first, q, kv) * centred(&second, q, kv);
        transposed += centred(&first, q, kv) * centred(&second, kv, q);
      }
    }
    assert_plausible(aligned, pow(SIDE * variance(&first), 2));
    assert_plausible(transposed, pow(SIDE * variance(&first), 2));
  }
}

/* The square of two rows' correlation sums the parities of all their 2 x 2 rectangles. */
static void rectangles_have_no_parity(void **state) {
  (void)state;
  enum { LINES = 96, PAIRS = LINES * (LINES - 1) };
  for (uint64_t seed = 0; seed < 8; seed++) {
    pattern p = pattern_at((place){.seed = seed}, 0.5);
    double neighbours = 0, spread = 0;
    for (int q = 0; q < SIDE; q += 2) {
      for (int kv = 0; kv < SIDE; kv += 2) {
        neighbours += 16 * centred(&p, q, kv) * centred(&p, q, kv + 1) * centred(&p, q + 1, kv) *
                      centred(&p, q + 1, kv + 1);
      }
    }
    assert_plausible(neighbours, SIDE * SIDE / 4.0);
    for (int a = 0; a < LINES; a++) {
      for (int b = 0; b < a; b++) {
        double rows = 0, columns = 0;
        for (int j = 0; j < SIDE; j++) {
          rows += 4 * centred(&p, a, j) * centred(&p, b, j);
          columns += 4 * centred(&p, j, a) * centred(&p, j, b);
        }
        spread += (rows * rows + columns * columns) / SIDE - 2;
      }
    }
    assert_plausible(spread, 2.0 * PAIRS);
  }
}

static void the_ends_of_the_range_are_exact(void **state) {
  (void)state;
  assert_true(fm_dropout_keeps(1, 1, fm_dropout_threshold(0)));
  assert_true(fm_dropout_scale(0) == 1 && fm_dropout_scale(0.5) == 2 && fm_dropout_scale(1) == 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(keeps_the_right_share_in_all_and_in_each_line),
      cmocka_unit_test(every_coordinate_gives_an_independent_pattern),
      cmocka_unit_test(rectangles_have_no_parity),
      cmocka_unit_test(the_ends_of_the_range_are_exact),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
