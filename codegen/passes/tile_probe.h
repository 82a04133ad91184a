/* The kernels' own tile test, run on the host for a mod whose tensors are in host memory. */
#ifndef FM_CODEGEN_PASSES_TILE_PROBE_H
#define FM_CODEGEN_PASSES_TILE_PROBE_H

#include "codegen/variant.h"

typedef struct fm_tile_probe fm_tile_probe;

/* In the arena; NULL when out of memory. The environment is read at each fm_tile_probe_begin. */
fm_tile_probe *fm_tile_probe_create(const fm_variant *variant, const fm_environment *environment,
                                    int tile_q, int tile_kv, fm_arena *arena);

/* Starts on one head, whose pairs are `whole`. Where summarising its queries and keys would take
 * more than `most_work`, the test makes do with their static ranges. */
void fm_tile_probe_begin(fm_tile_probe *probe, fm_box whole, uint64_t most_work);

/* For a box of whole tiles. */
fm_verdict fm_tile_probe_test(fm_tile_probe *probe, fm_box box);

/* The operations evaluated so far, and those that one test takes. */
uint64_t fm_tile_probe_work(const fm_tile_probe *probe);
uint64_t fm_tile_probe_test_work(const fm_tile_probe *probe);

#endif
