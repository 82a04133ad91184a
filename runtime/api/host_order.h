/* An ordered kernel's tables, made on the host for counts and pictures. */
#ifndef FM_RUNTIME_API_HOST_ORDER_H
#define FM_RUNTIME_API_HOST_ORDER_H

#include "runtime/api/inspect.h"

typedef struct fm_host_order {
  fm_arena arena;
  fm_order order;
  int lengths[FM_ORDER_SIDES];
  int32_t *tables[FM_ORDER_SIDES]; /* NULL unless the kernel is ordered */
  fm_tensor tensors[FM_ORDER_SIDES];
  fm_bound *bound; /* as the ordered variant has them: the mod's, and then the tables */
  bool has_globals[FM_ORDER_SIDES];
  fm_strip globals[FM_ORDER_SIDES];
  int64_t b; /* whose tables these are */
} fm_host_order;

/* Free it whatever the result. It points into itself. */
fm_status fm_host_order_open(fm_host_order *self, fm_kernel *kernel, const fm_checked *checked,
                             fm_fault *fault);
void fm_host_order_free(fm_host_order *self);

/* Fills the tables for a batch element, and has the strip count in slots. */
void fm_host_order_apply(fm_host_order *self, int64_t b, fm_strip *strip);

/* For fm_analysis.order. */
void fm_host_order_describe(const fm_host_order *self, char *text, size_t size);

#endif
