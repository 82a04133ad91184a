#include "cli/data/bindings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cli/data/array.h"
#include "cli/data/inputs.h"
#include "cli/data/seeded.h"
#include "cli/report.h"

/* The declaration with the value of each computed dimension. */
static bool resolve(const problem *made, size_t index, fm_declaration *resolved) {
  *resolved = *fm_mod_declaration(made->mod, index);
  for (int i = 0; i < resolved->rank; i++) {
    int64_t sizes[FM_MAX_RANK];
    if (resolved->dims[i] != FM_DIM_COMPUTED) continue;
    if (!succeeded(fm_mod_tensor_sizes(made->mod, &made->call, index, sizes))) return false;
    resolved->dims[i] = sizes[i];
  }
  return true;
}

static bool bind_tensor(const options *given, const fm_declaration *declared, uint64_t *state,
                        problem *made) {
  size_t index = made->call.binding_count++;
  fm_tensor *tensor = &made->tensors[index];
  made->bindings[index] = (fm_binding){.name = declared->name, .tensor = tensor};
  shape seen = made->shape;
  if (GIVEN(given, QUERIES_AT_END) && seen.kv_len > seen.q_len) seen.q_len = seen.kv_len;
  if (!given->inputs) return seeded_tensor(state, declared, &seen, tensor);
  if (!GIVEN(given, SHAPE) && strlen(declared->name) == 1 && strchr("qkv", declared->name[0])) {
    return FAIL("the tensor '%s' on line %d of %s clashes with the input %s.npy; rename it",
                declared->name, declared->line, given->operand, declared->name);
  }
  fm_declaration expected = *declared;
  /* As in the library, a length that differs between sequences allows any size. */
  if (given->lengths) seen.kv_len = FM_DIM_ANY;
  if (given->query_lengths || (given->lengths && GIVEN(given, QUERIES_AT_END))) {
    seen.q_len = FM_DIM_ANY;
  }
  declared_sizes(declared, &seen, expected.dims);
  return tensor_load(given->inputs, &expected, NULL, tensor);
}

/* The declaration that "name=value" names. */
static const fm_declaration *setting_target(const fm_mod *mod, const char *setting) {
  size_t length = strcspn(setting, "=");
  const fm_declaration *declared = NULL;
  for (size_t i = 0; (declared = fm_mod_declaration(mod, i)); i++) {
    if (strlen(declared->name) == length && strncmp(declared->name, setting, length) == 0) break;
  }
  return declared;
}

static bool parse_setting(const fm_declaration *declared, const char *text, double *value) {
  bool is_true = strcasecmp(text, "true") == 0;
  if (declared->dtype == FM_BOOL && (is_true || strcasecmp(text, "false") == 0)) {
    *value = is_true;
    return true;
  }
  char *end = NULL;
  *value = strtod(text, &end);
  int32_t storage = 0;
  fm_tensor scalar = {.data = &storage, .dtype = declared->dtype};
  if (end != text && !*end && array_store(&scalar, 0, *value)) return true;
  return FAIL("--set %s=%s: %s is %s", declared->name, text, declared->name,
              declared->dtype == FM_BOOL  ? "a bool: true or false"
              : declared->dtype == FM_I32 ? "an int of 32 bits"
                                          : "a float of 32 bits");
}

/* The last setting of a name wins. */
static bool bind_parameter(const options *given, const fm_declaration *declared, problem *made) {
  for (size_t i = given->settings.count; i-- > 0;) {
    const char *setting = given->settings.items[i];
    if (setting_target(made->mod, setting) != declared) continue;
    fm_binding *binding = &made->bindings[made->call.binding_count++];
    binding->name = declared->name;
    return parse_setting(declared, strchr(setting, '=') + 1, &binding->value);
  }
  return declared->has_default ||
         FAIL("the parameter %s has no default; give it one with --set %s=VALUE", declared->name,
              declared->name);
}

static bool refuse_setting(const options *given, const fm_mod *mod, const char *setting) {
  char names[512] = "none";
  size_t used = 0;
  const fm_declaration *declared = NULL;
  for (size_t i = 0; used < sizeof names && (declared = fm_mod_declaration(mod, i)); i++) {
    if (declared->rank) continue;
    used += (size_t)snprintf(names + used, sizeof names - used, "%s%s", used ? ", " : "",
                             declared->name);
  }
  return FAIL("--set %s: %s has no such parameter (it has %s; constants take -D)", setting,
              given->operand, names);
}

bool bindings_create(const options *given, problem *made) {
  for (size_t i = 0; i < given->settings.count; i++) {
    const char *setting = given->settings.items[i];
    const fm_declaration *declared = setting_target(made->mod, setting);
    if (!declared) return refuse_setting(given, made->mod, setting);
    if (declared->rank) {
      return FAIL("--set %s: %s is a tensor; tensors come from --inputs", setting, declared->name);
    }
  }
  size_t count = 0;
  while (fm_mod_declaration(made->mod, count)) count++;
  made->call.bindings = made->bindings = calloc(count + 1, sizeof *made->bindings);
  made->tensors = calloc(count + 1, sizeof *made->tensors);
  if (!made->bindings || !made->tensors) return FAIL("out of memory");
  uint64_t state = ~(uint64_t)given->seed; /* a stream apart from that of q, k and v */
  for (size_t i = 0; i < count; i++) {
    const fm_declaration *declared = fm_mod_declaration(made->mod, i);
    fm_declaration resolved;
    if (!resolve(made, i, &resolved)) return false;
    if (declared->rank ? !bind_tensor(given, &resolved, &state, made)
                       : !bind_parameter(given, declared, made)) {
      return false;
    }
  }
  return true;
}
