/* Turns names from a user into identifiers that no C or C++ program, header or macro will mind. */
#include "runtime/aot/aot.h"

enum { LONGEST_NAME = 96 };

static bool is_lower(char c) { return c >= 'a' && c <= 'z'; }
static bool is_letter(char c) { return is_lower(c) || (c >= 'A' && c <= 'Z'); }
static bool is_plain(char c) { return is_letter(c) || (c >= '0' && c <= '9'); }

/* Keeps letters and digits, and joins each run of them to the text with one underscore. */
static void append_words(fm_text *text, const char *name) {
  size_t limit = text->size + LONGEST_NAME;
  for (const char *at = name; *at && text->size < limit; at++) {
    if (!is_plain(*at)) continue;
    if (text->size && (at == name || !is_plain(at[-1]))) fm_text_add(text, "_");
    fm_text_append(text, at, 1);
  }
}

static const char *keep(fm_text *text, fm_arena *arena) {
  const char *kept = text->failed ? NULL : fm_arena_string(arena, text->bytes, text->size);
  fm_text_free(text);
  return kept;
}

/* Every symbol of standalone C adds a suffix to this, so a keyword is harmless. */
const char *fm_aot_safe_name(const char *wanted, fm_arena *arena) {
  fm_text words = {0}, name = {0};
  append_words(&words, wanted ? wanted : "");
  const char *text = fm_text_string(&words);
  bool is_ours = strcmp(text, "fm") == 0 || strncmp(text, "fm_", 3) == 0 ||
                 strcmp(text, "FM") == 0 || strncmp(text, "FM_", 3) == 0 ||
                 strcmp(text, "flashmod") == 0;
  if (!is_letter(*text) || is_ours) fm_text_add(&name, *text ? "mod" : "attention");
  append_words(&name, text);
  name.failed |= words.failed;
  fm_text_free(&words);
  return keep(&name, arena);
}

static bool is_among(const char *name, const char *const *names, int count) {
  for (int i = 0; i < count; i++) {
    if (strcmp(name, names[i]) == 0) return true;
  }
  return false;
}

/* The prefix says what an argument is, and keeps it clear of every keyword and macro. */
const char *const *fm_aot_argument_names(const fm_interface *interface, fm_arena *arena) {
  const char **names = FM_ARENA_NEW(arena, const char *, (size_t)interface->count + 1);
  for (int i = 0; names && i < interface->count; i++) {
    const fm_declaration *declared = &interface->declarations[i];
    fm_text name = {0};
    fm_text_add(&name, declared->rank ? "tensor" : "param");
    append_words(&name, declared->name);
    while (!name.failed && is_among(name.bytes, names, i)) fm_text_format(&name, "_%d", i + 1);
    names[i] = keep(&name, arena);
    if (!names[i]) return NULL;
  }
  return names;
}
