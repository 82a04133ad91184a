// Products of 16 x 16 squares: the one layer in which architectures and dtypes differ.
//
// Each of the files below defines the same names, for a whole warp to call.
//   LeftSquare  query_square(tile, row, column)
//   LeftSquare  weight_square(const Weights &, column)  Weights has pack(const Scores &)
//   KeySquare   key_square(tile, row, column)
//   ValueSquare value_square(tile, row, column)
//   add_scores(float *values, queries, keys)            values += queries . keys^T
//   add_output(float *values, weights, values)          values += weights . values
#pragma once
#include "templates/portable/shared_tile.cuh"

#if FM_ELEMENT_BYTES == 4
#include "templates/portable/mma_f32.cuh"
#elif FM_ARCH < 75
#include "templates/portable/mma_volta.cuh"
#else
#include "templates/portable/mma_ldmatrix.cuh"
#endif
