/* Interval arithmetic whose bounds are nodes, worked out for each tile. */
#ifndef FM_CODEGEN_ANALYSIS_INTERVAL_H
#define FM_CODEGEN_ANALYSIS_INTERVAL_H

#include "codegen/analysis/facts.h"

/* Bounds have the value's type: for a bool, `low` is "surely" and `high` is "possibly". */
typedef struct fm_interval {
  fm_id low, high;
  fm_id known; /* where this bool is false, a float may be anything, NaN included */
  bool point;  /* the value is `low` itself throughout the tile */
} fm_interval;

fm_interval fm_interval_between(fm_work *work, fm_id low, fm_id high);
fm_interval fm_interval_point(fm_work *work, fm_id value);

/* The node's static range. */
fm_interval fm_interval_static(fm_work *work, fm_id id);

/* Bounds an operation or a load, given the intervals of earlier nodes. */
fm_interval fm_interval_of(fm_work *work, fm_id id, const fm_interval *intervals);

#endif
