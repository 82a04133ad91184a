#include "runtime/dispatch/heuristic.h"

#include "runtime/args/validate.h"
#include "runtime/dispatch/block_cost.h"

enum { NARROWEST_WINDOW = 64, MOST_PROBED_HEADS = 256 };

/* The time of blocks that were meant to run in pairs, when each has a multiprocessor to itself. */
static const double LONE_BLOCKS = 1.6;

int fm_query_shift(const fm_job *job) {
  const fm_call *call = job->call;
  bool at_end = (call->flags & FM_CALL_QUERIES_AT_END) || call->queries.positions;
  int shift =
      at_end ? job->shape.kv_len - job->shape.q_len : call->queries.position - call->keys.position;
  return shift > 0 ? shift : 0;
}

static bool varies(const fm_extent *side) {
  return side->starts || side->lengths || side->positions;
}

/* Whether a call needs a ragged kernel only for its pages, or for an offset that all share. */
static bool is_even_but_ragged(const fm_job *job) {
  return (job->features & FM_FEATURE_RAGGED) && !varies(&job->call->queries) &&
         !varies(&job->call->keys);
}

uint64_t fm_choice_key(const fm_interface *interface, const fm_job *job, int multiprocessors) {
  const fm_shape *shape = &job->shape;
  const fm_call *call = job->call;
  const int64_t sizes[] = {multiprocessors,
                           shape->batch,
                           shape->heads,
                           shape->kv_heads,
                           shape->q_len,
                           shape->kv_len,
                           shape->packed_queries,
                           shape->packed_keys,
                           shape->split_keys,
                           fm_query_shift(job),
                           call->page_table.rank ? call->k.sizes[2] : 0};
  uint64_t key = 0;
  for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) key = fm_choice_mix(key, sizes[i]);
  /* Bundles store keys, so a new size joins only those of the calls that have it. */
  if (shape->listed_keys) {
    key = fm_choice_mix(fm_choice_mix(key, shape->query_block), shape->listed_keys);
  }
  if (is_even_but_ragged(job)) key = fm_choice_mix(key, 1);
  for (int i = 0, word = 0; i < interface->count; i++) {
    const fm_declaration *declared = &interface->declarations[i];
    if (interface->mask_reads[i] && !declared->rank) key = fm_choice_mix(key, job->words[word].i);
    word += fm_declaration_words(declared);
  }
  return key;
}

typedef struct shifted_rule {
  fm_box_rule *rule;
  void *user;
  fm_scope scope;
  int shift;
} shifted_rule;

static bool may_keep_shifted(void *user, fm_box box) {
  const shifted_rule *shifted = user;
  box.q_first += shifted->shift;
  box.q_last += shifted->shift;
  return shifted->rule(shifted->user, &shifted->scope, box);
}

/* Heads may have windows of their own. The one that sees furthest back stands for them all, since
 * a kernel that suits it can do the others little harm. */
static int widest_head(const shifted_rule *shifted) {
  fm_scope scope = shifted->scope;
  int widest = 0, last = (scope.q_len < scope.kv_len ? scope.q_len : scope.kv_len) - 1;
  int distance = NARROWEST_WINDOW;
  for (scope.h = 0; scope.h < scope.heads && scope.h < MOST_PROBED_HEADS; scope.h++) {
    for (; distance <= last / 2; distance *= 2) {
      fm_box box = {last, last, last - distance - distance / 2, last - distance};
      if (!shifted->rule(shifted->user, &scope, box)) break;
      widest = scope.h;
    }
  }
  return widest;
}

static int next_candidate(const fm_candidates *candidates, int index) {
  for (; index < candidates->count; index++) {
    const fm_launch_config *config = fm_candidate(candidates, index);
    if (config && !config->ordered) break; /* fm_prefer_order weighs those */
  }
  return index;
}

/* The bits of such a call must not depend on its shape, so neither may its kernel: the first latent
 * one, or else the first that splits. Gives -1 if there is none. */
static int pick_for_split_keys(const fm_candidates *candidates) {
  int found = -1;
  for (int i = next_candidate(candidates, 0); i < candidates->count;
       i = next_candidate(candidates, i + 1)) {
    const fm_launch_config *config = fm_candidate(candidates, i);
    if (config->latent) return i;
    if (config->splits && found < 0) found = i;
  }
  return found;
}

int fm_heuristic_pick(const fm_candidates *candidates, int multiprocessors, fm_box_rule *rule,
                      void *user) {
  const fm_job *job = candidates->job;
  int first = next_candidate(candidates, 0), best = first;
  if (!job || fm_shape_is_empty(&job->shape) || !job->shape.kv_len ||
      next_candidate(candidates, first + 1) == candidates->count) {
    return first;
  }
  fm_shape sizes = job->shape, *shape = &sizes;
  sizes.is_even = is_even_but_ragged(job);
  int fixed = shape->split_keys ? pick_for_split_keys(candidates) : -1;
  if (fixed >= 0) return fixed;
  int shift = fm_query_shift(job);
  fm_scope scope = {.words = job->words,
                    .batch = shape->batch,
                    .heads = shape->heads,
                    .kv_heads = shape->kv_heads,
                    .q_len = shape->q_len + shift,
                    .kv_len = shape->kv_len,
                    .head_dim = (int)job->call->q.sizes[3],
                    .q_offset = shift};
  shifted_rule shifted = {rule, user, scope, shift};
  if (rule && fm_candidate(candidates, first)->mask_uses_head)
    shifted.scope.h = widest_head(&shifted);
  double least = 0;
  for (int i = first; i < candidates->count; i = next_candidate(candidates, i + 1)) {
    const fm_launch_config *config = fm_candidate(candidates, i);
    double cycles = fm_target_of(config)->estimate_cycles(config, shape, multiprocessors,
                                                          rule ? may_keep_shifted : NULL, &shifted);
    cycles *= fm_block_share(config, job);
    if (job->call->spare_multiprocessors && fm_config_pairs_blocks(config)) cycles *= LONE_BLOCKS;
    if (i == first || cycles < least) {
      best = i;
      least = cycles;
    }
  }
  return best;
}
