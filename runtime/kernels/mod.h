/* A parsed mod, and the kernels that it owns. */
#ifndef FM_RUNTIME_KERNELS_MOD_H
#define FM_RUNTIME_KERNELS_MOD_H

#include <stdatomic.h>

#include "codegen/order/mask_grid.h"
#include "runtime/args/bind.h"
#include "runtime/cpu/subgraph.h"
#include "runtime/kernels/configs.h"
#include "runtime/kernels/runtime.h"

/* The order that an ordered kernel gives the calls with one fm_choice_key. */
typedef struct fm_found_order {
  uint64_t key;
  fm_order order;
  double tiles; /* that a tile of queries visits, roughly */
} fm_found_order;

enum { FM_REMEMBERED_ORDERS = 32 };

struct fm_kernel {
  fm_mod *mod;
  fm_launch_config launch;     /* only the back end is set for the CPU */
  _Atomic(fm_binary *) binary; /* NULL for the CPU, and until it is built; set last */
  int code_arch;               /* that of its kernel set */
  const fm_config *config;     /* what it is generated from; NULL for the CPU's and a bundle's */
  fm_found_order *orders;      /* an ordered kernel's, by key; under the mod's lock */
  fm_kernel_info info;
  char label[FM_LABEL_SIZE], config_name[FM_CONFIG_NAME_SIZE];
};

enum { FM_REMEMBERED_CHOICES = 256 };

/* A mod's kernels for one spec. */
typedef struct fm_kernel_set {
  struct fm_kernel_set *older;
  fm_kernel_spec spec;
  int code_arch; /* later than the spec's where an older template is forced on a GPU */
  const struct fm_bundle *bundles; /* the list that it drew on; NULL for none */
  const fm_variant *variant;
  fm_variant *own_variant; /* in its place, for a backward pass or a tolerance; else NULL */
  fm_variant *ordered;     /* what its ordered kernels are built from, if it has any */
  const char *refusal;     /* why no target takes the spec; NULL if one does */
  fm_config_list configs;
  fm_kernel *kernels; /* one for each configuration, and then those that the bundles hold */
  int kernel_count;
  _Atomic(const struct fm_tuning *) tunings; /* newest first */
  atomic_uint_least64_t choices[FM_REMEMBERED_CHOICES];
} fm_kernel_set;

/* The variant in a kernel's source. NULL stands for any kernel that is not ordered. */
static inline const fm_variant *fm_kernel_set_variant(const fm_kernel_set *set,
                                                      const fm_kernel *kernel) {
  if (kernel && kernel->launch.ordered) return set->ordered;
  return set->own_variant ? set->own_variant : set->variant;
}

struct fm_mod {
  fm_program program;
  fm_runtime *runtime;
  fm_interface interface;
  fm_subgraph formulas; /* the program's defaults, then its dimensions */
  int *first_word;      /* by declaration */
  bool *mask_reads;     /* by declaration */
  fm_mask_grid *grid;   /* NULL unless an order of tokens may help the mask */
  fm_kernel cpu_kernel;

  pthread_mutex_t lock; /* held to change what follows, but never during a compile */
  fm_arena arena;
  fm_variant *variants[2]; /* by fm_math */
  _Atomic(fm_kernel_set *) kernel_sets;
};

/* Fills an evaluator's entry for each declaration. */
void fm_mod_bound(const fm_mod *mod, const fm_arguments *arguments, fm_bound *bound);

/* The kernel set for a spec, made on first use. One that is refused is still returned. */
fm_status fm_mod_kernel_set(fm_mod *mod, const fm_kernel_spec *spec, int code_arch,
                            const struct fm_bundle *bundles, fm_kernel_set **set, fm_fault *fault);

#endif
