#include "runtime/api/host_order.h"

#include <stdio.h>

#include "runtime/kernels/formulas.h"

fm_status fm_host_order_open(fm_host_order *self, fm_kernel *kernel, const fm_checked *checked,
                             fm_fault *fault) {
  const fm_mod *mod = kernel->mod;
  const fm_shape *shape = &checked->job.shape;
  *self = (fm_host_order){.lengths = {shape->q_len, shape->kv_len}, .b = -1};
  if (!kernel->launch.ordered) return FM_OK;
  fm_found_order found;
  FM_TRY(fm_kernel_order(kernel, checked, &found, fault));
  self->order = found.order;
  self->bound = FM_ARENA_NEW(&self->arena, fm_bound, (size_t)mod->interface.count + FM_ORDER_SIDES);
  if (!self->bound) return FM_FAIL_MEMORY(fault);
  fm_mod_bound(mod, &checked->arguments, self->bound);
  for (int side = 0; side < FM_ORDER_SIDES; side++) {
    self->tables[side] = FM_ARENA_NEW(&self->arena, int32_t, (size_t)self->lengths[side] + 1);
    if (!self->tables[side]) return FM_FAIL_MEMORY(fault);
    self->tensors[side] = (fm_tensor){.data = self->tables[side],
                                      .dtype = FM_I32,
                                      .rank = 2,
                                      .sizes = {shape->batch, self->lengths[side]},
                                      .strides = {0, 1}};
    self->bound[mod->interface.count + side].tensor = &self->tensors[side];
    const fm_rewritten *local = fm_mask_grid_local(mod->grid);
    self->has_globals[side] = local->globals[side] != FM_NO_NODE;
    if (!self->has_globals[side]) continue;
    FM_TRY(fm_inspect_open_graph(&self->globals[side], mod, &local->program.graph,
                                 local->globals[side], checked, fault));
  }
  return FM_OK;
}

void fm_host_order_free(fm_host_order *self) {
  for (int side = 0; side < FM_ORDER_SIDES; side++) fm_strip_free(&self->globals[side]);
  fm_arena_free(&self->arena);
}

static bool is_global(fm_host_order *self, int side, int token) {
  if (!self->has_globals[side]) return false;
  fm_strip_set_keys(&self->globals[side], token, 1, 1);
  return fm_strip_row(&self->globals[side], token)->i;
}

/* As templates/order/tables.cuh does. */
static void fill_table(fm_host_order *self, int side) {
  int length = self->lengths[side], first_global = length;
  int32_t *table = self->tables[side];
  if (self->has_globals[side]) fm_strip_set_head(&self->globals[side], self->b, 0, 0);
  for (int slot = 0, locals = 0; slot < length; slot++) {
    int token = fm_order_token(&self->order.sides[side], length, slot);
    table[is_global(self, side, token) ? --first_global : locals++] = token;
  }
  for (int low = first_global, high = length - 1; low < high; low++, high--) {
    int32_t token = table[low];
    table[low] = table[high];
    table[high] = token;
  }
}

void fm_host_order_apply(fm_host_order *self, int64_t b, fm_strip *strip) {
  strip->queries = self->tables[FM_ORDER_QUERIES];
  strip->keys = self->tables[FM_ORDER_KEYS];
  if (!strip->queries || b == self->b) return;
  self->b = b;
  for (int side = 0; side < FM_ORDER_SIDES; side++) fill_table(self, side);
}

static void add_sizes(fm_text *text, int lines, const int *sizes, int axes) {
  fm_text_format(text, "%d", lines);
  while (axes--) fm_text_format(text, " x %d", sizes[axes]);
}

void fm_host_order_describe(const fm_host_order *self, char *text, size_t size) {
  int side = self->order.sides[FM_ORDER_KEYS].axes ? FM_ORDER_KEYS : FM_ORDER_QUERIES;
  const fm_token_order *order = &self->order.sides[side];
  int lines = fm_order_lines(order, self->lengths[side]);
  fm_text grid = {0};
  if (lines) {
    fm_text_add(&grid, "a grid of ");
    add_sizes(&grid, lines, order->sizes, order->axes);
    fm_text_add(&grid, " tokens, in strips of ");
    add_sizes(&grid, lines, order->widths, order->axes);
  }
  bool has_globals = self->has_globals[FM_ORDER_QUERIES] || self->has_globals[FM_ORDER_KEYS];
  (void)snprintf(text, size, "%s%s%s", fm_text_string(&grid), lines && has_globals ? ", with " : "",
                 has_globals ? "global tokens last" : "");
  fm_text_free(&grid);
}
