/* Building a call from --shape, --inputs and --set. */
#include "cli/problem.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cli/array.h"
#include "cli/inputs.h"
#include "cli/report.h"
#include "cli/seeded.h"

const char *training_misuse(const options *given) {
  bool needs_backward = given->given & (OPTION(LEARN) | OPTION(DETERMINISTIC));
  return needs_backward && !GIVEN(given, BACKWARD) ? "--learn and --deterministic need --backward"
                                                   : NULL;
}

const char *problem_misuse(const options *given) {
  if (!GIVEN(given, SHAPE) && !GIVEN(given, INPUTS)) return "give --shape or --inputs";
  return training_misuse(given);
}

/* Each file is checked against those before it. */
static bool load_qkv(const options *given, problem *made) {
  fm_call *call = &made->call;
  const int64_t any = FM_DIM_ANY, *q = call->q.sizes, *k = call->k.sizes;
  int32_t dtype = given->kernel.dtype;
  fm_declaration expected = {.name = "q", .dtype = dtype, .rank = 4, .dims = {any, any, any, any}};
  if (!tensor_load(given->inputs, &expected, "[B, H, Q_LEN, D]", &call->q)) return false;
  expected =
      (fm_declaration){.name = "k", .dtype = dtype, .rank = 4, .dims = {q[0], any, any, q[3]}};
  if (!tensor_load(given->inputs, &expected, "[B, H_KV, KV_LEN, D]", &call->k)) return false;
  int64_t value_dim = GIVEN(given, VALUE_DIM) ? given->kernel.value_dim : any;
  expected = (fm_declaration){
      .name = "v", .dtype = dtype, .rank = 4, .dims = {k[0], k[1], k[2], value_dim}};
  if (!tensor_load(given->inputs, &expected, "[B, H_KV, KV_LEN, D_V]", &call->v)) return false;
  made->shape = (shape){q[0], q[1], k[1], q[2], k[2], q[3], call->v.sizes[3]};
  return true;
}

static bool describe_qkv(const options *given, problem *made) {
  shape s = made->shape = given->shape;
  const int64_t sizes[3][4] = {{s.batch, s.heads, s.q_len, s.head_dim},
                               {s.batch, s.kv_heads, s.kv_len, s.head_dim},
                               {s.batch, s.kv_heads, s.kv_len, s.value_dim}};
  fm_tensor *tensors[] = {&made->call.q, &made->call.k, &made->call.v};
  for (int i = 0; i < 3; i++) {
    double elements = 1;
    for (int dim = 0; dim < 4; dim++) elements *= (double)(sizes[i][dim] ? sizes[i][dim] : 1);
    if (elements > 0x1p60) return FAIL("the shape is too large for any memory");
    *tensors[i] = fm_tensor_contiguous(NULL, given->kernel.dtype, 4, sizes[i]);
  }
  return true;
}

static bool check_heads(const shape *sizes) {
  return (sizes->kv_heads ? sizes->heads % sizes->kv_heads == 0 : sizes->heads == 0) ||
         FAIL("q has %" PRId64 " heads, which is not a multiple of the %" PRId64 " of k and v",
              sizes->heads, sizes->kv_heads);
}

static bool bind_tensor(const options *given, const fm_declaration *declared, uint64_t *state,
                        problem *made) {
  size_t index = made->call.binding_count++;
  fm_tensor *tensor = &made->tensors[index];
  made->bindings[index] = (fm_binding){.name = declared->name, .tensor = tensor};
  if (!given->inputs) return seeded_tensor(state, declared, &made->shape, tensor);
  if (strlen(declared->name) == 1 && strchr("qkv", declared->name[0])) {
    return FAIL("the tensor '%s' on line %d of %s clashes with the input %s.npy; rename it",
                declared->name, declared->line, given->operand, declared->name);
  }
  fm_declaration expected = *declared;
  declared_sizes(declared, &made->shape, expected.dims);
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

static bool bind_declarations(const options *given, problem *made) {
  for (size_t i = 0; i < given->settings.count; i++) {
    const char *setting = given->settings.items[i];
    const fm_declaration *declared = setting_target(made->mod, setting);
    if (declared && declared->rank == 0) continue;
    return FAIL("--set %s: %s has no such parameter (%s)", setting, given->operand,
                declared ? "tensors come from --inputs" : "constants take -D");
  }
  size_t count = 0;
  while (fm_mod_declaration(made->mod, count)) count++;
  made->call.bindings = made->bindings = calloc(count + 1, sizeof *made->bindings);
  made->tensors = calloc(count + 1, sizeof *made->tensors);
  if (!made->bindings || !made->tensors) return FAIL("out of memory");
  uint64_t state = ~(uint64_t)given->seed; /* a stream apart from that of q, k and v */
  for (size_t i = 0; i < count; i++) {
    const fm_declaration *declared = fm_mod_declaration(made->mod, i);
    if (declared->rank ? !bind_tensor(given, declared, &state, made)
                       : !bind_parameter(given, declared, made)) {
      return false;
    }
  }
  return true;
}

static void print_warning(void *user, const char *message) {
  (void)user;
  report("warning", "%s", message);
}

bool problem_describe(const options *given, problem *made) {
  made->call = (fm_call){.struct_size = sizeof made->call,
                         .scale = given->scale,
                         .flags = GIVEN(given, SCALE) ? FM_CALL_LITERAL_SCALE : 0,
                         .warn = print_warning,
                         .dropout = {.probability = given->dropout, .seed = (uint64_t)given->seed}};
  return (GIVEN(given, SHAPE) ? describe_qkv(given, made) : load_qkv(given, made)) &&
         check_heads(&made->shape) && bind_declarations(given, made);
}

bool problem_load(const options *given, problem *made) {
  if (!problem_describe(given, made)) return false;
  const char *const names[] = {"q", "k", "v"};
  fm_tensor *tensors[] = {&made->call.q, &made->call.k, &made->call.v};
  uint64_t state = (uint64_t)given->seed;
  for (int i = 0; GIVEN(given, SHAPE) && i < 3; i++) {
    fm_tensor described = *tensors[i];
    if (!array_create(names[i], described.dtype, 4, described.sizes, tensors[i])) return false;
    fill_normal(&state, 1, tensors[i]);
  }
  return true;
}

bool outputs_create(fm_call *call, fm_dtype dtype) {
  const int64_t *q = call->q.sizes, sizes[] = {q[0], q[1], q[2], call->v.sizes[3]};
  call->out = call->lse = (fm_tensor){0};
  return array_create("out", dtype, 4, sizes, &call->out) &&
         array_create("lse", FM_F32, 3, sizes, &call->lse);
}

void outputs_free(fm_call *call) {
  free(call->out.data);
  free(call->lse.data);
}

bool compute_on_cpu(fm_mod *mod, fm_call *call) {
  fm_kernel_desc desc = {.struct_size = sizeof desc, .backend = FM_BACKEND_CPU};
  return outputs_create(call, FM_F32) && succeeded(fm_attention(mod, &desc, call));
}

void problem_free(problem *made) {
  outputs_free(&made->call);
  gradients_free(&made->gradients);
  free(made->call.q.data);
  free(made->call.k.data);
  free(made->call.v.data);
  for (size_t i = 0; i < made->call.binding_count; i++) free(made->tensors[i].data);
  free(made->tensors);
  free(made->bindings);
  fm_mod_free(made->mod);
}

fm_kernel_desc kernel_for_any_machine(const options *given) {
  fm_kernel_desc desc = given->kernel;
  fm_device_info device = {.struct_size = sizeof device};
  if (!desc.arch && fm_device_get_info(&device) != FM_OK) desc.arch = 90;
  return desc;
}
