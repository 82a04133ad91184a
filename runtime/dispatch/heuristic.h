/* The choice of a configuration for a call, which the JIT and standalone C must make alike. */
#ifndef FM_RUNTIME_DISPATCH_HEURISTIC_H
#define FM_RUNTIME_DISPATCH_HEURISTIC_H

#include "runtime/args/bind.h"
#include "runtime/dispatch/dispatch.h"

/* Where the queries are likely to lie among the keys. Positions on the device are taken to put them
 * at the end, as in decoding. */
int fm_query_shift(const fm_job *job);

/* Stands for all that the choice reads of a job, and of a device with so many multiprocessors. Two
 * jobs with one key could cost speed, but never correctness. Bundles store these. */
uint64_t fm_choice_key(const fm_interface *interface, const fm_job *job, int multiprocessors);

static inline uint64_t fm_choice_mix(uint64_t key, long long value) {
  key = (key ^ (uint64_t)value) * UINT64_C(0x9e3779b97f4a7c15);
  return key ^ (key >> 29);
}

/* Whether the mask may keep an element of the box, given the scope's sizes and parameters. */
typedef bool fm_box_rule(void *user, const fm_scope *scope, fm_box box);

/* The index of the candidate expected to be fastest; without a job, of the first. The rule is NULL
 * without a mask. */
int fm_heuristic_pick(const fm_candidates *candidates, int multiprocessors, fm_box_rule *rule,
                      void *user);

#endif
