/* The commands, each in the file of its name. */
#ifndef FM_CLI_COMMANDS_COMMANDS_H
#define FM_CLI_COMMANDS_COMMANDS_H

#include "cli/options.h"

extern const command check_command, emit_command, run_command, show_command, bench_command,
    tune_command, build_command, info_command, cache_command;

#endif
