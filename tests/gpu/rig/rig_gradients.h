/* The part of a rig that tests a backward pass. rig.c calls these for a case that asks for one. */
#ifndef FM_TESTS_GPU_RIG_GRADIENTS_H
#define FM_TESTS_GPU_RIG_GRADIENTS_H

#include "tests/gpu/rig/rig.h"

/* For any thread. */
bool rig_gradients_seed(rig *made, const options *given);
bool rig_gradients_create_buffers(rig *made);
void rig_gradients_free(rig *made);

/* Rounds the reference's out and lse into the host's, and computes the gradients from those. */
bool rig_gradients_compute(rig *made);

/* These fail the running test. */
void rig_gradients_write(rig *ready);
void rig_gradients_clear(rig *ready);
void rig_gradients_expect(rig *ready, const char *label);

#endif
