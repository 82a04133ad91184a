/* A backward pass's tensors in host memory. Failures are reported. */
#ifndef FM_CLI_DATA_GRADIENTS_H
#define FM_CLI_DATA_GRADIENTS_H

#include "cli/options.h"

/* It must not move once it is made. A zeroed one is empty. */
typedef struct gradient_set {
  fm_gradients of;
  fm_binding *learned;
  fm_tensor *tensors; /* parallel to the learned */
} gradient_set;

/* Gives an empty set dq, dk and dv in this dtype, and a gradient for each bound float tensor that
 * is named, or for all of them if names is NULL. Leaves dout and dlse absent. Free it either way.
 */
bool gradients_create(const fm_call *call, const string_list *names, fm_dtype dtype,
                      gradient_set *made);

/* Reads dout.npy, and dlse.npy if there is one; or under --shape seeds dout. */
bool gradients_load_inputs(const options *given, const fm_call *call, gradient_set *made);

bool gradients_compute_on_cpu(fm_mod *mod, const fm_call *forward, const fm_gradients *gradients);

/* Makes a float32 set with the same outputs as `like`, and fills it from like's dout and dlse. */
bool gradients_on_cpu(fm_mod *mod, const fm_call *call, const gradient_set *like,
                      gradient_set *made);

void gradients_free(gradient_set *made);

/* The outputs in turn: dq, dk, dv, and then the learned. The name is that of the input, and is NULL
 * past the last. */
fm_binding gradients_output(const fm_gradients *gradients, size_t index);

#endif
