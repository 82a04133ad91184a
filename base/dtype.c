/* The sizes and names of dtypes. */
#include "flashmod.h"

static const struct {
  const char *name;
  size_t size;
} dtype_table[] = {[FM_BF16] = {"bf16", 2}, [FM_F16] = {"f16", 2},  [FM_F32] = {"f32", 4},
                   [FM_BOOL] = {"bool", 1}, [FM_I8] = {"i8", 1},    [FM_U8] = {"u8", 1},
                   [FM_I16] = {"i16", 2},   [FM_I32] = {"i32", 4},  [FM_I64] = {"i64", 8},
                   [FM_E4M3] = {"e4m3", 1}, [FM_E5M2] = {"e5m2", 1}};

/* Row zero is empty, and stands for every unknown dtype. */
static size_t dtype_row(fm_dtype dtype) {
  return (size_t)dtype < sizeof dtype_table / sizeof *dtype_table ? (size_t)dtype : 0;
}

size_t fm_dtype_size(fm_dtype dtype) { return dtype_table[dtype_row(dtype)].size; }

const char *fm_dtype_name(fm_dtype dtype) { return dtype_table[dtype_row(dtype)].name; }
