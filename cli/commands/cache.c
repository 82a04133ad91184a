/* flashmod cache: lists or clears the kernels on disk. */
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "cli/commands/commands.h"
#include "cli/report.h"

typedef struct totals {
  size_t count;
  uint64_t bytes;
} totals;

static void count_entry(void *user, const fm_cache_entry *entry) {
  totals *sum = user;
  sum->count++;
  sum->bytes += entry->bytes;
}

static void print_entry(void *user, const fm_cache_entry *entry) {
  count_entry(user, entry);
  char used[32] = "?";
  struct tm local;
  if (localtime_r(&(time_t){entry->last_used}, &local))
    strftime(used, sizeof used, "%F %R", &local);
  const char *slash = strrchr(entry->path, '/');
  printf("%s  %6.0f KiB  %s  %s\n", used, (double)entry->bytes / 1024,
         slash ? slash + 1 : entry->path, entry->label ? entry->label : "(damaged)");
}

static bool cache(const options *given) {
  bool clearing = strcmp(given->operand, "clear") == 0;
  totals sum = {0};
  fm_runtime_stats stats = {.struct_size = sizeof stats};
  if (!succeeded(fm_runtime_get_stats(NULL, &stats))) return false;
  if (!stats.cache_dir) {
    printf("there is no disk cache; FLASHMOD_CACHE_DIR names a folder for one\n");
    return true;
  }
  if (!succeeded(fm_cache_list(NULL, clearing ? count_entry : print_entry, &sum))) return false;
  if (clearing && !succeeded(fm_cache_clear(NULL))) return false;
  printf("%s%zu kernel%s, %.1f MiB, %s %s\n", clearing ? "removed " : "", sum.count,
         sum.count == 1 ? "" : "s", (double)sum.bytes / (1 << 20), clearing ? "from" : "in",
         stats.cache_dir);
  return true;
}

static const char *misuse(const options *given) {
  bool known = strcmp(given->operand, "list") == 0 || strcmp(given->operand, "clear") == 0;
  return known ? NULL : "cache takes list or clear";
}

const command cache_command = {
    .name = "cache",
    .operand = "list|clear",
    .summary = "List or clear the compiled kernels on disk",
    .misuse = misuse,
    .run = cache,
};
