// Products of 16 x 16 matrices: the one layer in which architectures and dtypes differ.
//
// Each of the files below defines the same names, for a whole warp to call. Operands are read from
// (row, column) of a SharedTile. The two kinds of product may order their terms differently, so an
// operand of one is no operand of the other.
//
// c += a . b^T, as in Q . K^T:
//   OperandA load_a(tile, row, column)
//   OperandB load_b_transposed(tile, row, column)
//   mma_transposed(float *c, a, b)
//
// c += a . b, as in P . V:
//   OperandA weights_as_a(const Weights &, column)      Weights has pack(const Scores &)
//   OperandB load_b(tile, row, column)
//   mma(float *c, a, b)
#pragma once
#include "templates/portable/shared_tile.cuh"

#if FM_ELEMENT_BYTES == 4 && FM_ARCH >= 80
#include "templates/portable/mma_tf32.cuh"
#elif FM_ELEMENT_BYTES == 4
#include "templates/portable/mma_fma.cuh"
#elif FM_ARCH < 75
#include "templates/portable/mma_volta.cuh"
#else
#include "templates/portable/mma_ldmatrix.cuh"
#endif
