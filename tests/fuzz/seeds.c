/* Writes valid inputs for each fuzzer to start from, into FOLDER/TARGET/. */
#include "cli/data/files.h"
#include "cli/data/npy.h"
#include "runtime/jit/cache_entry.h"
#include "runtime/kernels/bundle.h"
#include "runtime/kernels/bundle_lookup.h"
#include "tests/fuzz/fuzz.h"
#include "tests/gpu/language_mods.h"
#include "tests/support/random_mod.h"

enum { RANDOM_MODS = 40 };

static const char *folder;

static void save(const char *spec, const void *bytes, size_t size) {
  static int count;
  fm_text path = {0};
  fm_text_format(&path, "%s/%s", folder, spec);
  REQUIRE(folder_create(path.bytes));
  fm_text_format(&path, "/%d", count++);
  REQUIRE(files_write(&(file_contents){path.bytes, bytes, size}, 1));
  fm_text_free(&path);
}

/* The targets add the checksum themselves. Frees the text. */
static void save_unsealed(const char *spec, fm_text *sealed) {
  save(spec, sealed->bytes, sealed->size - sizeof(fm_hash));
  fm_text_free(sealed);
}

static void save_mods(void) {
  const char *written[] = {SIZES_MOD, FUNCTIONS_MOD, LOOPS_MOD};
  for (size_t i = 0; i < sizeof written / sizeof *written; i++)
    save("mod", written[i], strlen(written[i]));
  uint64_t state = 1;
  for (int i = 0; i < RANDOM_MODS; i++) {
    fm_text source = {0};
    random_mod_write(&state, &source);
    save("mod", source.bytes, source.size);
    fm_text_free(&source);
  }
}

static void save_arrays(void) {
  float values[] = {0, 1, -2.5F, 1e30F, 255, 3};
  const int64_t sizes[] = {2, 1, 3};
  for (int rank = 0; rank <= 3; rank++) {
    fm_tensor array = fm_tensor_contiguous(values, FM_F32, rank, sizes);
    size_t size = 0;
    void *bytes = npy_encode(&array, &size);
    save("npy", bytes, size);
    free(bytes);
  }
}

static void save_cache_entry(void) {
  fm_compiled compiled = {.compiler_version = 12080};
  fm_text_add(&compiled.code, "cubin");
  fm_text_add(&compiled.log, "log");
  fm_text bytes = {0};
  fm_cache_entry_encode((fm_hash){0}, "label", &compiled, &bytes);
  save_unsealed("cache_entry", &bytes);
  fm_compiled_free(&compiled);
}

/* Real launch configs, with a word in place of each kernel's code. */
static void save_bundle(const char *source, const fm_kernel_spec *spec) {
  const char *define = "LAG=3";
  fm_mod_desc desc = {sizeof desc, source, strlen(source), "seed", &define, .define_count = 1};
  fm_mod *mod = NULL;
  fm_kernel_set *set = NULL;
  fm_fault fault;
  REQUIRE(fm_mod_parse(&desc, &mod) == FM_OK);
  REQUIRE(fm_mod_kernel_set(mod, spec, spec->arch, NULL, &set, &fault) == FM_OK);
  fm_prebuilt *kernels = calloc((size_t)set->configs.count + 1, sizeof *kernels);
  REQUIRE(kernels);
  for (int i = 0; i < set->configs.count; i++) {
    kernels[i] = (fm_prebuilt){
        .launch = set->configs.items[i].launch, .config = i + 1, .cubin = {"cubin", 5}};
  }
  kernels[set->configs.count] = kernels[0];
  kernels[set->configs.count].launch.spec.backend = FM_PREBUILT_UTILITY;
  fm_bundle_contents contents = {desc, .kernels = kernels,
                                 .kernel_count = (size_t)set->configs.count + 1};
  fm_text bytes = {0};
  fm_bundle_encode(&contents, &bytes);
  save_unsealed("bundle", &bytes);
  free(kernels);
  fm_mod_free(mod);
}

static void save_bundles(const char *source) {
  const int features[] = {0, FM_FEATURE_RAGGED, FM_FEATURE_DROPOUT, FM_FEATURE_BACKWARD};
  for (size_t i = 0; i < sizeof features / sizeof *features; i++) {
    fm_kernel_spec spec = {FM_BACKEND_HOPPER, 90, FM_BF16, 64, 64, .features = features[i]};
    save_bundle(source, &spec);
    spec.backend = FM_BACKEND_PORTABLE;
    spec.arch = 80;
    save_bundle(source, &spec);
  }
}

int main(int argc, char **argv) {
  REQUIRE(argc == 2);
  folder = argv[1];
  save_mods();
  save_arrays();
  save_cache_entry();
  save_bundles("LAG = 0\ndef mask_mod(b, h, q, kv): return q >= kv + LAG\n");
  save_bundles("LAG = 0\nn: int = 2\ndef mask_mod(b, h, q, kv): return (q + h) % n < kv % LAG\n");
  return 0;
}
