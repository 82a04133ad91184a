/* Mods run two ways: their emitted code compiled for the host, and the evaluator on the program as
 * parsed. Any failure fails the running test. */
#ifndef FM_TESTS_SUPPORT_HOST_MOD_H
#define FM_TESTS_SUPPORT_HOST_MOD_H

#include "codegen/variant.h"
#include "tests/codegen/host_calls.h"

enum { HOST_MAX_DECLARATIONS = 16 };

typedef struct host_mod {
  char *source;
  fm_program program;
  fm_variant *variant;
  const host_calls *calls; /* set by host_mods_compile */

  fm_scope scope; /* the caller sets all but `words` */
  fm_word words[FM_MAX_WORDS];
  fm_bound bound[HOST_MAX_DECLARATIONS];

  fm_id *ids;
  fm_value *values; /* of every node, after host_mod_evaluate */
  fm_value *scratch;
} host_mod;

/* The mod must stay where it is until it is closed. */
void host_mod_open(host_mod *mod, const char *source, fm_math math);
void host_mod_close(host_mod *mod);

/* Compiles them all in one run of $CXX (else c++), with undefined behaviour trapped. Gives the
 * library, for dlclose. The working directory must be the repository's root. */
void *host_mods_compile(host_mod *mods, int count);

/* Copies `bound` into the words that emitted code reads. */
void host_mod_bind(host_mod *mod);

void host_mod_evaluate(host_mod *mod, float score, int q, int kv);
bool host_mod_may_keep(host_mod *mod, fm_box box);
bool host_mod_keeps_all(host_mod *mod, fm_box box);

/* The verdict by brute force: undecided only if the box holds both kept and dropped pairs. */
fm_verdict host_mod_true_verdict(host_mod *mod, fm_box box);

#endif
