#include "cli/data/advice.h"

#include <inttypes.h>
#include <string.h>

#include "cli/data/array.h"
#include "cli/data/seeded.h"
#include "cli/data/sequences.h"
#include "cli/report.h"

/* Whether the last query keeps one of the newest keys that lie past it. */
static bool sees_newest_keys(const problem *ran, int64_t b, uint32_t flags) {
  uint8_t kept[256];
  sequence at = sequence_of(ran, b);
  int64_t ahead = at.keys - at.queries, most = (int64_t)sizeof kept;
  fm_sample_desc row = {sizeof row,
                        b,
                        .q_first = at.queries - 1,
                        .q_count = 1,
                        .kv_count = ahead < most ? ahead : most,
                        .kept = kept};
  row.kv_first = at.keys - row.kv_count;
  fm_call call = ran->call;
  call.flags |= flags;
  return fm_mod_sample(ran->mod, &call, &row) == FM_OK && memchr(kept, 1, (size_t)row.kv_count);
}

static void advise_on_positions(const problem *ran) {
  for (int64_t b = 0; b < sequences_distinct(ran); b++) {
    sequence at = sequence_of(ran, b);
    if (!at.queries || at.queries >= at.keys) continue;
    if (sees_newest_keys(ran, b, 0) || !sees_newest_keys(ran, b, FM_CALL_QUERIES_AT_END)) return;
    NOTE("queries count from position 0, so the last one is at %" PRId64
         " and its mask drops the newest of the %" PRId64
         " keys; for a decode step, give --queries-at-end",
         at.queries - 1, at.keys);
    return;
  }
}

static void advise_on_seeded_tensors(const problem *ran, double kept) {
  const fm_declaration *declared = NULL;
  bool any = false;
  for (size_t i = 0, bound = 0; (declared = fm_mod_declaration(ran->mod, i)); i++) {
    if (!declared->rank) continue;
    while (!ran->bindings[bound].tensor) bound++;
    const fm_tensor *tensor = ran->bindings[bound++].tensor;
    NOTE("'%s' is made up of %s; for real values, give --inputs DIR, with DIR/%s.npy shaped %s",
         declared->name, seeded_meaning(declared), declared->name,
         sizes_describe(tensor->rank, tensor->sizes).text);
    any = true;
  }
  if (any && kept < sequences_total(ran).queries / 10) {
    report("warning",
           "with made-up tensors %s, so this result is meaningless; give real ones with --inputs",
           kept > 0 ? "almost no query keeps a key" : "the mask keeps no pair");
  }
}

void advise(const options *given, const problem *ran, double kept) {
  if (!GIVEN(given, QUERIES_AT_END)) advise_on_positions(ran);
  if (!given->inputs) advise_on_seeded_tensors(ran, kept);
}
