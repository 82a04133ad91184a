/* Turns a place and a sentence into a diagnostic, with the source line and a caret. */
#include "dsl/syntax/source.h"

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

/* The bytes of a long line that are shown on each side of the caret. */
enum { CONTEXT = 100 };

static bool continues_character(char byte) { return ((unsigned char)byte & 0xc0) == 0x80; }

int fm_source_line(const fm_source *source, int at) {
  int line = 1;
  for (int i = 0; i < at; i++) line += source->text[i] == '\n';
  return line;
}

int fm_source_line_start(const fm_source *source, int at) {
  while (at > 0 && source->text[at - 1] != '\n') at--;
  return at;
}

static int column_of(const fm_source *source, int at) {
  int column = 1;
  for (int i = fm_source_line_start(source, at); i < at; i++) {
    column += !continues_character(source->text[i]);
  }
  return column;
}

const char *fm_source_comment_hint(const fm_source *source, int at) {
  if (source->define) return "";
  for (int i = fm_source_line_start(source, at); i <= at && source->text[i] != '#'; i++) {
    if (strncmp(source->text + i, "//", 2) == 0) return "; if '//' starts a comment, write '#'";
  }
  return "";
}

__attribute__((format(printf, 2, 3))) static void report(fm_fault *fault, const char *format, ...) {
  size_t used = strlen(fault->report);
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(fault->report + used, sizeof fault->report - used, format, arguments);
  va_end(arguments);
}

static void report_line(const fm_source *source, int at) {
  const char *text = source->text;
  int start = fm_source_line_start(source, at);
  int first = at - start > CONTEXT ? at - CONTEXT : start;
  while (first > start && first < at && continues_character(text[first])) first++;
  int end = at;
  while (text[end] != '\n' && end < at + CONTEXT) end++;
  while (end > at && continues_character(text[end])) end--;

  report(source->fault, "\n%s", first > start ? "..." : "");
  for (int i = first; i < end; i++) {
    bool control = (unsigned char)text[i] < ' ' && text[i] != '\t';
    report(source->fault, "%c", control ? '?' : text[i]);
  }
  report(source->fault, "%s\n%s", text[end] == '\n' ? "" : "...", first > start ? "   " : "");
  for (int i = first; i < at; i++) {
    if (!continues_character(text[i])) report(source->fault, "%c", text[i] == '\t' ? '\t' : ' ');
  }
  report(source->fault, "^");
}

static void report_place(const fm_source *source, int at, const char *kind, const char *sentence) {
  report(source->fault, "%s:%d:%d: %s: %s", source->file_name, fm_source_line(source, at),
         column_of(source, at), kind, sentence);
  report_line(source, at);
}

const char *fm_source_warning(fm_source *source, int at, const char *sentence, fm_arena *arena) {
  char *text = source->fault->report;
  text[0] = '\0';
  report_place(source, at, "warning", sentence);
  const char *kept = fm_arena_string(arena, text, strlen(text));
  text[0] = '\0';
  if (!kept) fm_source_out_of_memory(source);
  return kept;
}

void fm_source_fail(fm_source *source, fm_status status, int at, const char *format, ...) {
  fm_fault *fault = source->fault;
  char sentence[sizeof fault->message / 2];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(sentence, sizeof sentence, format, arguments);
  va_end(arguments);

  if (source->define) {
    if (status != FM_ERROR_LIMIT) status = FM_ERROR_ARGUMENT;
    fm_fault_set(fault, status, "-D %.200s: %s", source->define, sentence);
  } else if (at == FM_NOWHERE) {
    fm_fault_set(fault, status, "%s: %s", source->file_name, sentence);
  } else {
    if (at >= source->size) at = source->size - 1;
    fm_fault_set(fault, status, "%s", sentence);
    fault->line = fm_source_line(source, at);
    fault->column = column_of(source, at);
    report_place(source, at, "error", sentence);
    if (source->call_site != FM_NOWHERE) {
      report(fault, "\n");
      report_place(source, source->call_site, "note", "called from here");
    }
  }
  longjmp(source->escape, 1);
}

void fm_source_out_of_memory(fm_source *source) {
  (void)FM_FAIL_MEMORY(source->fault);
  longjmp(source->escape, 1);
}

void *fm_source_allocate(fm_source *source, size_t count, size_t size) {
  void *memory = fm_arena_array(&source->arena, count, size);
  if (!memory) fm_source_out_of_memory(source);
  return memory;
}
