/* Searches for the strips whose tiles the mask keeps fewest of. Each candidate is judged by a few
 * tiles of queries, against boxes of keys that are halved until the mask decides them. */
#include <math.h>

#include "base/integer.h"
#include "codegen/order/mask_grid.h"

enum {
  SAMPLES = 4,
  TESTS_PER_SAMPLE = 4096, /* past these, what is left counts as kept */
  MOST_CANDIDATES = 96,
  TURNS = 2, /* keys are tried as they are, and turned by half a tile */
};

/* Some digits of each axis, in every line. */
typedef struct strip {
  int64_t first_slot;
  int firsts[FM_ORDER_AXES], widths[FM_ORDER_AXES];
} strip;

typedef struct token_span {
  int first, last;
} token_span;

static int64_t area_of(const fm_token_order *order, const strip *at) {
  int64_t area = 1;
  for (int axis = 0; axis < order->axes; axis++) area *= at->widths[axis];
  return area;
}

/* A side with no grid is one strip, whose lines are single tokens. */
static int64_t slots_of(const fm_token_order *order, const strip *at, int length) {
  return order->axes ? area_of(order, at) * fm_order_lines(order, length) : length;
}

/* The corners of the least box that holds some of a strip's slots, counted from its own first. */
static token_span corners_of(const fm_token_order *order, const strip *at, int64_t first,
                             int64_t last) {
  int64_t low = order->origin, high = low, stride = 1;
  for (int axis = 0; axis < order->axes; axis++) {
    int width = at->widths[axis];
    bool wraps = first / width != last / width;
    low += (at->firsts[axis] + (wraps ? 0 : first % width)) * stride;
    high += (at->firsts[axis] + (wraps ? width - 1 : last % width)) * stride;
    first /= width;
    last /= width;
    stride *= order->sizes[axis];
  }
  return (token_span){(int)(low + first * stride), (int)(high + last * stride)};
}

static strip whole_grid(const fm_token_order *order) {
  strip all = {0};
  for (int axis = 0; axis < order->axes; axis++) all.widths[axis] = order->sizes[axis];
  return all;
}

/* Cuts several strips in two, along the outermost axis that has more than one. The second part
 * starts near this share of them. False for a single strip. */
static bool cut(const fm_token_order *order, int length, double share, strip *first,
                strip *second) {
  int axis = order->axes - 1;
  while (axis >= 0 && first->widths[axis] <= order->widths[axis]) axis--;
  if (axis < 0) return false;
  int64_t count = fm_divide_up(first->widths[axis], order->widths[axis]);
  int width = (int)fm_clamp((int64_t)(share * (double)count), 1, count - 1) * order->widths[axis];
  *second = *first;
  first->widths[axis] = width;
  second->firsts[axis] += width;
  second->widths[axis] -= width;
  second->first_slot += slots_of(order, first, length);
  return true;
}

/* The tiles of keys that one tile of queries visits. Slots are met in rising order. */
typedef struct row_count {
  fm_grid_view *view;
  const fm_token_order *keys;
  token_span queries;
  int half_tile, tests_left;
  int64_t tiles[TURNS], ends[TURNS];
} row_count;

static void count_slots(row_count *self, int64_t first, int64_t last) {
  for (int turn = 0; turn < TURNS; turn++) {
    int64_t from = (first / self->half_tile + turn) / 2;
    int64_t end = (last / self->half_tile + turn) / 2 + 1;
    self->tiles[turn] += end - (from > self->ends[turn] ? from : self->ends[turn]);
    self->ends[turn] = end;
  }
}

/* Counts the slots, unless they are to be looked at more closely. */
static bool stays_open(row_count *self, const strip *at, int64_t first, int64_t last) {
  token_span keys = corners_of(self->keys, at, first - at->first_slot, last - at->first_slot);
  fm_box box = {self->queries.first, self->queries.last, keys.first, keys.last};
  fm_verdict verdict = self->tests_left-- > 0 ? fm_grid_view_test(self->view, box) : FM_TILE_FULL;
  if (verdict == FM_TILE_EMPTY) return false;
  if (verdict == FM_TILE_UNDECIDED && first / self->half_tile != last / self->half_tile)
    return true;
  count_slots(self, first, last);
  return false;
}

static void halve_slots(row_count *self, const strip *at, int64_t first, int64_t last) {
  int64_t middle = (first / self->half_tile + last / self->half_tile + 1) / 2 * self->half_tile;
  if (stays_open(self, at, first, middle - 1)) halve_slots(self, at, first, middle - 1);
  if (stays_open(self, at, middle, last)) halve_slots(self, at, middle, last);
}

static void count_strips(row_count *self, strip at) {
  int length = self->view->lengths[FM_ORDER_KEYS];
  int64_t last = at.first_slot + slots_of(self->keys, &at, length) - 1;
  if (!stays_open(self, &at, at.first_slot, last)) return;
  strip rest;
  if (cut(self->keys, length, 0.5, &at, &rest)) {
    count_strips(self, at);
    count_strips(self, rest);
  } else {
    halve_slots(self, &at, at.first_slot, last);
  }
}

/* Samples spread over the strips and along them, at no fixed step, which a mask might share. Also
 * gives the share of tiles that lie in two strips, and so visit the keys of both. */
static token_span sample_queries(const fm_token_order *order, int length, int tile, int sample,
                                 double *straddling) {
  static const double ACROSS[SAMPLES] = {0.43, 0.69, 0.19, 0.57};
  static const double ALONG[SAMPLES] = {0.23, 0.41, 0.61, 0.75};
  strip at = whole_grid(order), rest;
  for (strip before = at; cut(order, length, ACROSS[sample], &at, &rest); before = at) {
    at = rest;
    for (int axis = 0; axis < order->axes; axis++) {
      if (at.firsts[axis] != before.firsts[axis] && at.widths[axis] > order->widths[axis])
        at.widths[axis] = order->widths[axis];
    }
  }
  int64_t slots = slots_of(order, &at, length);
  int64_t index = (at.first_slot + (int64_t)(ALONG[sample] * (double)slots)) / tile;
  /* In token order, the tiles of one line differ most, so each place among a few gets a sample. */
  if (slots >= (int64_t)4 * SAMPLES * tile && slots >= length - order->line)
    index += sample - index % SAMPLES;
  int64_t first = index * tile - at.first_slot;
  if (first < 0 || first + tile > slots) first = fm_clamp(first, 0, slots - tile);
  *straddling = slots % tile && slots < length - order->line ? (double)tile / (double)slots : 0;
  return corners_of(order, &at, first, fm_clamp(first + tile, 1, slots) - 1);
}

/* Sets the keys' turn to the better one, if it may. It stops once the count reaches `enough`. */
static double count_tiles(fm_grid_view *view, const int *tile, bool may_turn, double enough,
                          fm_order *order) {
  fm_token_order *keys = &order->sides[FM_ORDER_KEYS];
  int tile_keys = tile[FM_ORDER_KEYS];
  double tiles[TURNS] = {0};
  for (int sample = 0; sample < SAMPLES && (tiles[0] < enough || tiles[1] < enough); sample++) {
    double straddling = 0;
    /* All heads share an order, so it must suit each kind of them. */
    int64_t heads = view->inputs[FM_INPUT_HEADS].i;
    view->inputs[FM_INPUT_H].i = heads ? (heads / (2L * SAMPLES) * 2 * sample + sample) % heads : 0;
    row_count row = {
        view, keys,
        sample_queries(&order->sides[FM_ORDER_QUERIES], view->lengths[FM_ORDER_QUERIES],
                       tile[FM_ORDER_QUERIES], sample, &straddling),
        tile_keys / 2, .tests_left = TESTS_PER_SAMPLE};
    count_strips(&row, whole_grid(keys));
    for (int turn = 0; turn < TURNS; turn++)
      tiles[turn] += (double)row.tiles[turn] * (1 + straddling / 2) / SAMPLES;
  }
  bool turns = may_turn && keys->axes && tiles[1] < tiles[0];
  keys->turn = turns ? tile_keys / 2 : 0;
  /* The tokens outside the grid are most often text, which every query sees. */
  int length = view->lengths[FM_ORDER_KEYS];
  int outside = keys->axes ? length - fm_order_lines(keys, length) * keys->line : 0;
  return tiles[turns] + (double)outside / tile_keys;
}

double fm_tiles_in_token_order(fm_grid_view *view, const int *tile) {
  fm_order order = view->whole;
  return count_tiles(view, tile, false, INFINITY, &order);
}

typedef struct search {
  fm_grid_view *view;
  const int *tile;
  int axes, sizes[FM_ORDER_AXES]; /* the greater of the two sides' */
  int shifts[FM_ORDER_AXES];      /* the best strips are two to these powers wide */
  fm_order best;
  double least;
  uint64_t tried[MOST_CANDIDATES];
  int tried_count;
} search;

/* Keeps the candidate if it is the best so far. */
static bool try_shifts(search *self, const int *shifts) {
  fm_order order = self->view->whole;
  uint64_t key = 0;
  for (int axis = 0; axis < self->axes; axis++) {
    int shift = shifts[axis];
    if (shift < 0 || (INT64_C(1) << shift) / 2 >= self->sizes[axis]) return false;
    key = key << 8 | (uint64_t)shift;
    for (fm_token_order *side = order.sides; side < order.sides + FM_ORDER_SIDES; side++)
      side->widths[axis] = (int)fm_clamp(INT64_C(1) << shift, 0, side->sizes[axis]);
  }
  for (int i = 0; i < self->tried_count; i++) {
    if (self->tried[i] == key) return false;
  }
  if (self->tried_count == MOST_CANDIDATES) return false;
  self->tried[self->tried_count++] = key;
  double tiles = count_tiles(self->view, self->tile, true, self->least, &order);
  if (tiles >= self->least) return false;
  self->least = tiles;
  self->best = order;
  for (int axis = 0; axis < self->axes; axis++) self->shifts[axis] = shifts[axis];
  return true;
}

/* Halves one axis of the best strips and doubles another. Either may be the outermost, which takes
 * up whatever the others leave of a tile. */
static bool try_move(search *self, int halved, int doubled) {
  int shifts[FM_ORDER_AXES + 1] = {0};
  for (int axis = 0; axis < self->axes; axis++) shifts[axis] = self->shifts[axis];
  shifts[halved]--;
  shifts[doubled]++;
  return halved != doubled && try_shifts(self, shifts);
}

/* The strips whose tiles are nearest to cubes, leaving out the axes before `first_axis`. */
static void try_cubes(search *self, int first_axis) {
  int shifts[FM_ORDER_AXES] = {0};
  for (int64_t volume = 1, turn = 0; 2 * volume <= self->tile[FM_ORDER_KEYS]; turn++) {
    int axis = first_axis + (int)(turn % (self->axes + 1 - first_axis));
    if (axis < self->axes && 1 << shifts[axis] >= self->sizes[axis]) continue;
    if (axis < self->axes) shifts[axis]++;
    volume *= 2;
  }
  try_shifts(self, shifts);
}

/* With few axes, every box of up to a tile's tokens can be tried. */
static void try_all(search *self) {
  int shifts[FM_ORDER_AXES] = {0};
  for (; 1 << shifts[1] <= self->tile[FM_ORDER_KEYS]; shifts[1]++) {
    for (shifts[0] = 0; 1 << (shifts[0] + shifts[1]) <= self->tile[FM_ORDER_KEYS]; shifts[0]++)
      try_shifts(self, shifts);
  }
}

double fm_search_order(fm_grid_view *view, const int *tile, fm_order *order) {
  search self = {view, tile, .least = INFINITY};
  for (int side = 0; side < FM_ORDER_SIDES; side++) {
    const fm_token_order *whole = &view->whole.sides[side];
    if (whole->axes > self.axes) self.axes = whole->axes;
    for (int axis = 0; axis < whole->axes; axis++) {
      if (whole->sizes[axis] > self.sizes[axis]) self.sizes[axis] = whole->sizes[axis];
    }
  }
  /* The second start suits a dilated mask, which keeps one class of the innermost axis. */
  try_cubes(&self, 0);
  if (self.axes) try_cubes(&self, 1);
  if (self.axes <= 2) try_all(&self);
  for (bool improved = true; improved;) {
    improved = false;
    for (int halved = 0; halved <= self.axes; halved++) {
      for (int doubled = 0; doubled <= self.axes; doubled++) {
        while (try_move(&self, halved, doubled)) improved = true;
      }
    }
  }
  *order = self.best;
  return self.least;
}
