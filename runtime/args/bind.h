/* From a call's bindings to the words of a kernel's argument. */
#ifndef FM_RUNTIME_ARGS_BIND_H
#define FM_RUNTIME_ARGS_BIND_H

#include "base/hash.h"
#include "runtime/args/job.h"

enum { FM_THE_DEFAULT = -1 };

/* Works out a dimension of a tensor, or else FM_THE_DEFAULT of a parameter, from the sizes and from
 * the words before its own. A dimension is FM_DIM_ANY if it needs a length that is. */
typedef fm_status fm_formula_rule(const void *user, int declaration, int axis,
                                  const fm_scope *scope, fm_word *value, fm_fault *fault);

/* A bit for each dimension of a tensor that is indexed by b alone, and by h alone. */
typedef struct fm_bare_axes {
  uint8_t b, h;
} fm_bare_axes;

/* What a mod asks of a call. Its declarations take at most FM_MAX_WORDS words. */
typedef struct fm_interface {
  const fm_declaration *declarations;
  int count;
  fm_formula_rule *formula;
  const void *user;
  const fm_bare_axes *bare_axes; /* by declaration; NULL where there is none */
  const bool *mask_reads;        /* by declaration */
  fm_hash mask_hash;
  bool mask_reads_head_dim;
  bool no_softmax;
} fm_interface;

/* For uses that read only part of a mod. Zero asks for everything. */
typedef struct fm_needs {
  const bool *tensors;      /* by declaration; the rest are ignored, and their words are zero */
  bool parameters_optional; /* a missing one is zero */
  bool tensors_optional;    /* a missing one is ignored */
} fm_needs;

/* Only the entries that the interface uses are set. */
typedef struct fm_arguments {
  bool lacks_parameter;
  int first_lacking; /* the first declaration that has no words, or the count of them */
  const fm_tensor *tensors[FM_MAX_WORDS]; /* by declaration */
  const fm_tensor *learned[FM_MAX_WORDS]; /* likewise, for a backward pass */
  fm_word words[FM_MAX_WORDS];
} fm_arguments;

static inline int fm_declaration_words(const fm_declaration *declaration) {
  return 1 + 2 * declaration->rank;
}

/* The job's sizes and words. A length that varies is the longest allowed. */
fm_scope fm_job_scope(const fm_job *job);

/* The size that a dimension of a declared tensor must have, or FM_DIM_ANY. */
fm_status fm_expected_size(const fm_interface *interface, int index, int axis, const fm_job *job,
                           const fm_arguments *arguments, int64_t *size, fm_fault *fault);

/* The declaration of a float tensor that is to be differentiated. */
fm_status fm_find_learned(const fm_interface *interface, const char *name, int *index,
                          fm_fault *fault);

/* Checks the bindings and learned tensors against the declarations, and completes the job. */
fm_status fm_bind_call(const fm_interface *interface, fm_needs needs, fm_job *job,
                       fm_arguments *arguments, fm_fault *fault);

/* Of a job whose tensors are valid: fails where an output starts on a bound tensor, or a learned
 * tensor's gradient on any other tensor. */
fm_status fm_check_bound_apart(const fm_interface *interface, const fm_job *job,
                               const fm_arguments *arguments, fm_fault *fault);

#endif
