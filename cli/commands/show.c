/* flashmod show: draws a mod, and says how the kernel will treat it. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/commands/commands.h"
#include "cli/data/advice.h"
#include "cli/data/inputs.h"
#include "cli/data/sequences.h"
#include "cli/figure/sampling.h"
#include "cli/report.h"

static bool choose_heads(const shape *sizes, options *given) {
  number_list *heads = &given->heads;
  if (!sizes->q_len || !sizes->kv_len) {
    return FAIL("there is nothing to draw without queries and keys");
  }
  if (!GIVEN(given, HEAD)) heads->count = 1;
  if (!heads->count) {
    if (sizes->heads > MAX_LISTED) {
      return FAIL("a figure holds up to %d heads; name some, as in --head 0-7", MAX_LISTED);
    }
    for (int32_t h = 0; h < sizes->heads; h++) heads->items[heads->count++] = h;
  }
  bool exist = given->batch < sizes->batch && heads->count;
  for (size_t i = 0; i < heads->count; i++) exist &= heads->items[i] < sizes->heads;
  return exist || FAIL("--batch must be below %" PRId64 " and --head below %" PRId64, sizes->batch,
                       sizes->heads);
}

static void print_curve(const curve *line) {
  static const int scores[] = {-100, -10, 0, 10, 100};
  enum { COUNT = sizeof scores / sizeof *scores };
  const float *at_zero = &line->results[CURVE_REACH];
  bool is_identity = true;
  for (int i = 0; i < COUNT; i++) is_identity &= at_zero[scores[i]] == (float)scores[i];
  if (is_identity) return;
  printf("%s at q = %" PRId64 ", kv = %" PRId64 ":", line->entry_point, line->q, line->kv);
  for (int i = 0; i < COUNT; i++) {
    printf("%s %d -> %.4g", i ? "," : "", scores[i], at_zero[scores[i]]);
  }
  putchar('\n');
}

static void print_pictures(const options *given, const figure *drawn) {
  for (const picture *head = drawn->heads; head < drawn->heads + drawn->head_count; head++) {
    printf("%s: batch element %" PRId64 ", head %" PRId64 ", %" PRId64 " queries", given->operand,
           given->batch, head->head, head->queries.length);
    if (head->queries.first) printf(" from position %" PRId64, head->queries.first);
    printf(", %" PRId64 " keys%s\n\n", head->keys.length, is_sampled(head) ? " (sampled)" : "");
    picture_print(head);
    putchar('\n');
  }
  if (drawn->ordered) {
    printf("In the order in which the kernel takes tokens:\n\n");
    picture_print(drawn->ordered);
    putchar('\n');
  }
  change_range range = drawn->heads->range;
  if (range.any_nonzero && range.least == range.most) {
    printf("score change: %.4g wherever it is finite, at a score of %g\n", range.least,
           given->score);
  } else if (range.least < range.most) {
    printf("score change: from %.4g to %.4g, at a score of %g\n", range.least, range.most,
           given->score);
  }
  if (drawn->curve) print_curve(drawn->curve);
}

static void print_analysis(const problem *shown, const fm_analysis *found) {
  const char *about = found->is_estimate ? "about " : "";
  printf("pairs: %s%" PRIu64 " kept (%.1f%%), over all batch elements and heads\n", about,
         found->kept_pairs, 100 * (double)found->kept_pairs / sequences_total(shown).pairs);
  printf("tiles: %s%" PRIu64 " skipped, %" PRIu64 " full, %" PRIu64 " partial, of %d x %d each\n",
         about, found->skipped_tiles, found->full_tiles, found->partial_tiles, found->tile_q,
         found->tile_kv);
  if (*found->order) printf("order: %s\n", found->order);
  double visited =
      (double)(found->full_tiles + found->partial_tiles) * found->tile_q * found->tile_kv;
  if (found->kept_pairs)
    printf("visits: %s%.2f pairs for each one kept\n", about, visited / (double)found->kept_pairs);
  if (found->is_estimate) {
    printf("These counts are estimates, from a sample of the tiles; --exact counts them all.\n");
  }
  if (found->notes && *found->notes) printf("optimiser:\n");
  for (const char *line = found->notes; line && *line;) {
    int length = (int)strcspn(line, "\n");
    printf("  %.*s\n", length, line);
    line += length + (line[length] != 0);
  }
}

/* All that a reader needs to draw the same figure again. */
static void write_subtitle(FILE *to, const options *given, const problem *shown,
                           const figure *drawn) {
  const picture *first = drawn->heads;
  fprintf(to, "%" PRId64 " %s, %" PRId64 " keys%s", first->queries.length,
          first->queries.length == 1 ? "query" : "queries", first->keys.length,
          is_sampled(first) ? " (sampled)" : "");
  if (shown->shape.batch > 1) fprintf(to, ", batch element %" PRId64, given->batch);
  if (drawn->head_count == 1 && shown->shape.heads > 1) {
    fprintf(to, ", head %" PRId64 " of %" PRId64, first->head, shown->shape.heads);
  } else if (drawn->head_count > 1) {
    fprintf(to, ", %" PRId64 " heads", shown->shape.heads);
  }
  for (size_t i = 0; i < given->defines.count; i++) fprintf(to, ", %s", given->defines.items[i]);
  for (size_t i = 0; i < given->settings.count; i++) fprintf(to, ", %s", given->settings.items[i]);
  for (size_t i = 0; !given->inputs && i < shown->call.binding_count; i++) {
    if (shown->bindings[i].tensor) fprintf(to, ", made-up %s", shown->bindings[i].name);
  }
}

static bool save(const options *given, const problem *shown, figure drawn) {
  char subtitle[200] = "";
  FILE *stream = fmemopen(subtitle, sizeof subtitle - 1, "w");
  if (!stream) return FAIL("out of memory");
  write_subtitle(stream, given, shown, &drawn);
  fclose(stream);
  drawn.title = given->title ? given->title : basename(given->operand);
  drawn.subtitle = subtitle;
  if (drawn.curve && curve_is_shift(drawn.curve)) drawn.curve = NULL;
  return figure_save(&drawn, given->png, given->svg);
}

static bool show(const options *asked) {
  options given = *asked;
  problem shown = {0};
  figure drawn = {0};
  fm_analysis found;
  fm_kernel_desc desc = kernel_for_any_machine(&given);
  bool ok = mod_load(&given, &shown.mod) && problem_describe(&given, &shown) &&
            choose_heads(&shown.shape, &given) && problem_count(&given, &shown, &desc, &found) &&
            figure_sample(&given, &shown, &desc, &found, &drawn);
  if (ok) {
    print_pictures(&given, &drawn);
    print_analysis(&shown, &found);
    if (fm_mod_check_reads(shown.mod, &shown.call) != FM_OK) {
      report("warning", "%s", fm_last_error()->message);
    }
    advise(&given, &shown, (double)found.kept_pairs);
    ok = save(&given, &shown, drawn);
  }
  figure_free(&drawn);
  problem_free(&shown);
  return ok;
}

static const char *misuse(const options *given) {
  if (given->png && given->svg && strcmp(given->png, given->svg) == 0) {
    return "--png and --svg name the same file";
  }
  if (given->title && !given->png && !given->svg) return "--title needs --png or --svg";
  return problem_misuse(given);
}

const command show_command = {
    .name = "show",
    .operand = "F.mod",
    .summary = "Draw the mask and the score change, and count tiles; needs no GPU",
    .accepted = PROBLEM_OPTIONS | OPTION(PNG) | OPTION(SVG) | OPTION(TITLE) | OPTION(BATCH) |
                OPTION(HEAD) | OPTION(SCORE) | OPTION(EXACT),
    .misuse = misuse,
    .run = show,
};
