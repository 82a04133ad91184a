/* The choice of a configuration for a call, which the JIT and standalone C must make alike. */
#ifndef FM_RUNTIME_LAUNCH_HEURISTIC_H
#define FM_RUNTIME_LAUNCH_HEURISTIC_H

#include "runtime/launch/dispatch.h"

/* Where the queries are likely to lie among the keys. Positions on the device are taken to put them
 * at the end, as in decoding. */
int fm_query_shift(const fm_job *job);

/* Whether the mask may keep an element of the box, given the scope's sizes and parameters. */
typedef bool fm_box_rule(void *user, const fm_scope *scope, fm_box box);

/* The index of the candidate expected to be fastest; without a job, of the first. The rule is NULL
 * without a mask. */
int fm_heuristic_pick(const fm_candidates *candidates, int multiprocessors, fm_box_rule *rule,
                      void *user);

#endif
