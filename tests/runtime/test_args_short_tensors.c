/* A bare b or h that passes a tensor's size is told of on the host, on every back end. */
#include <stdio.h>
#include <string.h>

#include "tests/support/fake_driver.h"
#include "tests/support/fake_nvrtc.h"
#include "tests/support/full_call.h"
#include "tests/support/host_call.h"

static const api_shape shape = {3, 4, 2, 5, 5, 64};

static void count_warning(void *user, const char *message) {
  assert_non_null(strstr(message, "tensor 't' has size 2"));
  ++*(int *)user;
}

static void only_a_plain_slip_counts(void **state) {
  (void)state;
  const char *cases[][2] = {
      {MASK("t[b, 0] < 2"), "dimension 0 of tensor 't' has size 2, but its index b runs up to 2"},
      {SCORE("s + t[1, h]"), "dimension 1 of tensor 't' has size 2, but its index h runs up to 3"},
      {SINK("t[0][h]"), "index h"},
      {MASK("q < t[b, 0] and kv < t[b, 1]"), "index b"},
      {MASK("q - kv < h and t[0, h] < 2"), "index h"},
      {MASK("b < 2 and t[b, h] < 2"), "index h"},
      {SCORE("t[0, h] + (t[0, h] if h < 2 else 0)"), "index h"},
      {SCORE("s + t[b % 2, h // 2]"), NULL},
      {SCORE("s + t[0, h] if h < 2 else s"), NULL},
      {SCORE("s + (h < H // 2) * t[0, h]"), NULL},
      {MASK("q >= kv and b < 2 and t[b, 0] < 2"), NULL},
      {MASK("b >= 2 or t[b, 0] < 2"), NULL}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    char source[256];
    (void)snprintf(source, sizeof source, "t: f32[_, _]\n%s", cases[i][0]);
    fm_mod *mod = api_parse(NULL, source);
    fm_tensor t = FLOATS(2, 2), enough = FLOATS(3, 4);
    int warnings = 0;
    fm_call call = host_call(shape);
    call.bindings = &(fm_binding){.name = "t", .tensor = &t};
    call.binding_count = 1;
    call.warn = count_warning;
    call.warn_user = &warnings;
    const char *expected = cases[i][1];
    assert_refused(fm_mod_check_reads(mod, &call), expected ? FM_ERROR_ARGUMENT : FM_OK,
                   expected ? expected : "");
    assert_ok(host_attend(source, &call));
    assert_int_equal(warnings, expected != NULL);
    t = enough;
    assert_ok(fm_mod_check_reads(mod, &call));
    fm_mod_free(mod);
  }
}

static void each_template_warns_and_still_launches(void **state) {
  for (int arch = 80; arch <= 90; arch += 10) {
    fake_new_context(0, arch);
    fm_runtime *runtime = api_runtime(*state);
    fm_mod *mod = api_parse(runtime, "t: f32[_]\n" SCORE("s + t[h]"));
    full_call full;
    full_call_make(&full, FULL_PLAIN, shape);
    fm_tensor t = fm_tensor_contiguous(full_call_spare(0), FM_F32, 1, (int64_t[]){2});
    int warnings = 0;
    full.call.bindings = &(fm_binding){.name = "t", .tensor = &t};
    full.call.binding_count = 1;
    full.call.warn = count_warning;
    full.call.warn_user = &warnings;
    fake_forget();
    assert_ok(fm_attention(mod, NULL, &full.call));
    assert_int_equal(warnings, 1);
    assert_true(fake.kernel_count > 0);
    fm_mod_free(mod);
    fm_runtime_free(runtime);
  }
}

static void a_mod_keeps_its_decoded_source(void **state) {
  (void)state;
  fm_mod *mod = api_parse(NULL, "\xef\xbb\xbfN = 1\r\nM = 2");
  assert_string_equal(fm_mod_source(mod), "N = 1\nM = 2\n");
  fm_mod_free(mod);
}

int main(void) {
  fake_driver_install(99000);
  (void)fake_nvrtc_install();
  const struct CMUnitTest tests[] = {HOST_TEST(only_a_plain_slip_counts),
                                     IN_FOLDER(each_template_warns_and_still_launches),
                                     cmocka_unit_test(a_mod_keeps_its_decoded_source)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
