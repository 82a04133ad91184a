/* flashmod check: parses and type-checks a mod. */
#include <stdio.h>

#include "cli/commands/commands.h"
#include "cli/data/inputs.h"

static bool check(const options *given) {
  fm_mod *mod = NULL;
  if (!mod_load(given, &mod)) return false;
  printf("%s: %s\n", given->operand, fm_mod_warning(mod) ? "ok, with warnings" : "ok");
  fm_mod_free(mod);
  return true;
}

const command check_command = {
    .name = "check",
    .operand = "F.mod",
    .summary = "Type-check a mod",
    .accepted = OPTION(DEFINE),
    .run = check,
};
