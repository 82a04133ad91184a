/* Repeatable stand-ins for inputs that the user did not supply. */
#ifndef FM_CLI_DATA_SEEDED_H
#define FM_CLI_DATA_SEEDED_H

#include "cli/options.h"

/* Any 64-bit value is a valid state. */
uint64_t random_bits(uint64_t *state);

/* The state after so many draws. fill_normal draws once for each element. */
uint64_t random_skip(uint64_t state, uint64_t draws);

/* From least to most, both included. */
int64_t random_between(uint64_t *state, int64_t least, int64_t most);

/* Fills a float tensor with roughly normal values of mean 0. */
void fill_normal(uint64_t *state, float deviation, const fm_tensor *array);

/* The sizes that a declaration has in a problem of this shape; FM_DIM_ANY stays as it is. */
void declared_sizes(const fm_declaration *declared, const shape *problem, int64_t *sizes);

/* Creates a declared tensor, with values that suit the usual meaning of its dtype and dimensions.
 */
bool seeded_tensor(uint64_t *state, const fm_declaration *declared, const shape *problem,
                   fm_tensor *array);

/* What those values look like, such as "document ids". */
const char *seeded_meaning(const fm_declaration *declared);

#endif
