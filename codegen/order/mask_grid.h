/* The grid of tokens that a mask's // and % describe, and the order that makes its tiles compact.
 */
#ifndef FM_CODEGEN_ORDER_MASK_GRID_H
#define FM_CODEGEN_ORDER_MASK_GRID_H

#include "codegen/order/rewrite.h"
#include "dsl/ir/eval.h"

typedef struct fm_mask_grid fm_mask_grid;

/* Gives NULL for a mask that no order can help. The program must outlive the grid. */
fm_status fm_mask_grid_find(const fm_program *program, fm_mask_grid **grid, fm_fault *fault);
void fm_mask_grid_free(fm_mask_grid *grid);

/* The mask less its global tokens, and their tests. */
const fm_rewritten *fm_mask_grid_local(const fm_mask_grid *grid);
bool fm_mask_grid_has_globals(const fm_mask_grid *grid, int side);

/* A grid at one call's sizes and parameters, for one thread. */
typedef struct fm_grid_view {
  const fm_mask_grid *grid;
  fm_environment environment; /* with no tensors */
  fm_value *inputs, *values;
  int lengths[FM_ORDER_SIDES];
  fm_order whole; /* the axes, in strips that are as wide as the grid */
} fm_grid_view;

/* False when out of memory. Close it either way. */
bool fm_grid_view_open(fm_grid_view *view, const fm_mask_grid *grid,
                       const fm_environment *environment);
void fm_grid_view_close(fm_grid_view *view);

/* The box holds the tokens whose every digit lies between those of its first and its last. Global
 * tokens are left out. */
fm_verdict fm_grid_view_test(fm_grid_view *view, fm_box box);

/* search.c. `tile` has the queries and the keys of one, and each function gives about how many
 * tiles of keys a tile of queries visits. */
double fm_tiles_in_token_order(fm_grid_view *view, const int *tile);
double fm_search_order(fm_grid_view *view, const int *tile, fm_order *order);

#endif
