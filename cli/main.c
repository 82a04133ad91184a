/* The flashmod command: finds the subcommand, and turns its outcome into an exit status. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/commands/commands.h"
#include "cli/kernel_sources.h"
#include "cli/report.h"

static const command *const commands[] = {
    &check_command, &emit_command,  &run_command,  &show_command,  &bench_command,
    &tune_command,  &build_command, &info_command, &cache_command, NULL};

static void print_overview(FILE *to) {
  fputs(
      "Usage: flashmod COMMAND [options]\n\n"
      "Turns a .mod file into a fused attention kernel.\n\nCommands:\n",
      to);
  for (const command *const *each = commands; *each; each++) {
    fprintf(to, "  %-7s%s\n", (*each)->name, (*each)->summary);
  }
  fputs("\n`flashmod COMMAND --help` lists its options; `flashmod --version` gives the version.\n",
        to);
}

static int run(const command *chosen, int argc, char **argv) {
  options given;
  int status = EXIT_SUCCESS;
  if (!options_parse(chosen, argc, argv, &given)) {
    fprintf(stderr, "See `flashmod %s --help`.\n", chosen->name);
    status = EXIT_USAGE;
  } else if (GIVEN(&given, HELP)) {
    options_print_help(chosen);
  } else if (!supply_open(&given) || !chosen->run(&given)) {
    status = EXIT_FAILURE;
  }
  options_free(&given);
  return status;
}

static int dispatch(int argc, char **argv) {
  if (argc < 2) {
    print_overview(stderr);
    return EXIT_USAGE;
  }
  const char *name = argv[1];
  bool wants_help =
      strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0;
  if (wants_help && argc == 2) {
    print_overview(stdout);
    return EXIT_SUCCESS;
  }
  if (strcmp(name, "--version") == 0) {
    printf("flashmod %s\n", fm_version());
    return EXIT_SUCCESS;
  }
  if (wants_help) name = argv[2];
  for (const command *const *each = commands; *each; each++) {
    if (strcmp(name, (*each)->name) != 0) continue;
    if (!wants_help) return run(*each, argc - 1, argv + 1);
    options_print_help(*each);
    return EXIT_SUCCESS;
  }
  report("error", "there is no command '%s'; see `flashmod --help`", name);
  return EXIT_USAGE;
}

int main(int argc, char **argv) {
  int status = dispatch(argc, argv);
  if (fflush(stdout) != 0 || ferror(stdout)) {
    report("error", "cannot write to standard output: %s", strerror(errno));
    return EXIT_FAILURE;
  }
  return status;
}
