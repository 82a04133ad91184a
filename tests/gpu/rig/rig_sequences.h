/* The part of a rig that gives a call its extents, pages and dropout. */
#ifndef FM_TESTS_GPU_RIG_SEQUENCES_H
#define FM_TESTS_GPU_RIG_SEQUENCES_H

#include "tests/gpu/rig/rig.h"

/* For any thread. */
bool rig_sequences_prepare(rig *made);
uint32_t rig_sequences_features(const rig *made);
void rig_sequences_free(rig *made);

/* Follows a change to the arrays of the spec's extents: pads q, k and v anew, deals the pages anew,
 * and moves dropout's offset on. No address changes. */
void rig_sequences_arrange(rig *made);

/* Fails the running test. */
void rig_sequences_write(rig *ready);

#endif
