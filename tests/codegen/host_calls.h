/* The entry points of one variant compiled for the host. Valid as C and as C++. */
#ifndef FM_TESTS_CODEGEN_HOST_CALLS_H
#define FM_TESTS_CODEGEN_HOST_CALLS_H

#include <stdbool.h>

#include "templates/abi/scope.h"

typedef struct host_calls {
  bool (*mask)(const fm_scope *scope, int q, int kv);
  float (*score)(const fm_scope *scope, float dot, int q, int kv);
  float (*sink)(const fm_scope *scope, int q);
  fm_verdict (*test_tile)(const fm_scope *scope, fm_box box);
  bool (*may_keep)(const fm_scope *scope, int q_first, int q_last, int kv_first, int kv_last);
} host_calls;

#endif
