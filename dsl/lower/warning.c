/* Likely slips in a valid file. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "dsl/lower/lower.h"

/* Locating a warning reads the file up to it, so their number is bounded. */
enum { MAX_WARNINGS = 100 };

struct fm_warning {
  int at;
  const char *text;
};

bool fm_can_warn(const fm_lowering *lowering) {
  return !lowering->source->define && lowering->warning_count < MAX_WARNINGS;
}

void fm_warn(fm_lowering *lowering, int at, const char *format, ...) {
  fm_source *source = lowering->source;
  if (!fm_can_warn(lowering)) return;
  if (!lowering->warnings) lowering->warnings = FM_SOURCE_NEW(source, fm_warning, MAX_WARNINGS);
  for (int i = 0; i < lowering->warning_count; i++) {
    if (lowering->warnings[i].at == at) return; /* a helper is lowered once for each call */
  }
  char sentence[sizeof source->fault->message / 2];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(sentence, sizeof sentence, format, arguments);
  va_end(arguments);
  lowering->warnings[lowering->warning_count++] =
      (fm_warning){at, fm_source_warning(source, at, sentence, &source->arena)};
}

static int compare_places(const void *a, const void *b) {
  return ((const fm_warning *)a)->at - ((const fm_warning *)b)->at;
}

void fm_keep_warnings(fm_lowering *lowering) {
  int count = lowering->warning_count;
  if (!count) return;
  qsort(lowering->warnings, (size_t)count, sizeof(fm_warning), compare_places);
  fm_text all = {0};
  for (int i = 0; i < count; i++) {
    fm_text_format(&all, "%s%s", i ? "\n" : "", lowering->warnings[i].text);
  }
  if (count == MAX_WARNINGS) {
    fm_text_format(&all, "\n%s: note: only %d warnings are given", lowering->source->file_name,
                   MAX_WARNINGS);
  }
  fm_program *program = lowering->program;
  if (!all.failed) program->warning = fm_arena_string(&program->arena, all.bytes, all.size);
  fm_text_free(&all);
  if (!program->warning) fm_source_out_of_memory(lowering->source);
}

/* `q >= kv & kv >= 4` means `q >= (kv & kv) >= 4`, which has no type error. `q & 1 == 0` means what
 * its writer thinks, so beside one comparison only a bool joined to an int gives the slip away. */
void fm_warn_of_missing_brackets(fm_lowering *lowering, const fm_ast *link, fm_item a, fm_item b) {
  if (link->op != FM_BIT_AND && link->op != FM_BIT_OR && link->op != FM_BIT_XOR) return;
  bool mixes_types = a.kind == FM_ITEM_SCALAR && b.kind == FM_ITEM_SCALAR && a.type != b.type;
  bool is_slip = link->setting == FM_BETWEEN_COMPARISONS ||
                 (link->setting == FM_BESIDE_COMPARISON && mixes_types);
  if (!is_slip) return;
  const char *spelling = fm_operator_spelling(link->op);
  fm_warn(lowering, link->at,
          "'%s' binds more tightly than a comparison; put brackets around each comparison, or "
          "around the '%s' and its operands if that is meant",
          spelling, spelling);
}

/* ---- Names that nothing reads ---- */

void fm_warn_of_unread_locals(fm_lowering *lowering, const fm_local *mark) {
  for (const fm_local *local = lowering->locals; local != mark; local = local->older) {
    if (!local->target || local->used || fm_is_set_aside(local->name)) continue;
    fm_warn(lowering, local->target->at, "nothing reads this value of '%s', so it has no effect",
            local->name->text);
  }
}

/* A spare constant is ordinary, unless someone expects an override of it to do something. */
void fm_warn_if_unread(fm_lowering *lowering, const fm_global *global) {
  const char *name = global->name->text;
  if (global->used || fm_is_set_aside(global->name)) return;
  if (global->statement->kind == FM_AST_DECLARATION) {
    fm_warn(lowering, global->at, "nothing reads '%s', so its value has no effect", name);
  } else if (global->define) {
    fm_warn(lowering, global->at, "nothing reads '%s', so overriding it has no effect", name);
  }
}

/* ---- Well-known names in the wrong place ---- */

enum { NO_ROLE = -1 };

static bool is_listed(const char *words, const char *word, size_t size) {
  for (const char *at = words; *at; at += *at == ' ') {
    size_t length = strcspn(at, " ");
    if (length == size && strncmp(at, word, size) == 0) return true;
    at += length;
  }
  return false;
}

/* The input that a name such as `kv`, `_h`, `q_idx` or `token_q` usually stands for. */
static int usual_role(const fm_ast *ast) {
  static const char *const stems[] = {[FM_INPUT_SCORE] = "s score scores logit logits qk",
                                      [FM_INPUT_B] = "b bi batch",
                                      [FM_INPUT_H] = "h hi head",
                                      [FM_INPUT_Q] = "q qi query row",
                                      [FM_INPUT_KV] = "k ki kv kvi key col"};
  if (ast->kind != FM_AST_NAME) return NO_ROLE;
  int role = NO_ROLE;
  for (const char *word = ast->name->text; *word; word += *word == '_') {
    size_t size = strcspn(word, "_");
    if (size && !is_listed("i id idx ix index pos position token", word, size)) {
      if (role != NO_ROLE) return NO_ROLE;
      role = FM_INPUT_KV;
      while (role != NO_ROLE && !is_listed(stems[role], word, size)) role--;
      if (role == NO_ROLE) return NO_ROLE;
    }
    word += size;
  }
  return role;
}

/* One stray letter proves nothing: `(a, b, c, d)` are just names. */
void fm_warn_of_parameter_order(fm_lowering *lowering, const fm_ast *def, fm_input first,
                                const char *usual) {
  const fm_ast *stray = NULL;
  int evidence = 0, input = (int)first;
  for (const fm_ast *name = def->left->items.first; name; name = name->next, input++) {
    int role = usual_role(name);
    if (role == NO_ROLE || role == input) continue;
    if (!stray) stray = name;
    evidence += name->name->text[1] || role == FM_INPUT_Q ? 2 : 1;
  }
  if (evidence < 2) return;
  fm_warn(lowering, stray->at,
          "'%s' gets its arguments by position, as (%s), so '%s' is not what its name says",
          def->name->text, usual, stray->name->text);
}

/* Only a rearrangement of the same names counts, and not one of q and kv alone, which is how a mask
 * is transposed. */
void fm_warn_of_argument_order(fm_lowering *lowering, const fm_ast *call, const fm_ast *def) {
  unsigned wanted = 0, given = 0;
  const fm_ast *argument = call->items.first;
  for (const fm_ast *name = def->left->items.first; name; name = name->next) {
    int role = usual_role(name), passed = usual_role(argument);
    argument = argument->next;
    if (role == NO_ROLE || passed == NO_ROLE || role == passed) continue;
    wanted |= 1U << role;
    given |= 1U << passed;
  }
  if (wanted != given || !(wanted & ~(1U << FM_INPUT_Q | 1U << FM_INPUT_KV))) return;
  fm_warn(lowering, call->at, "arguments go by position, and '%s' takes these in another order",
          def->name->text);
}
