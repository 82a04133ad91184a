/* Runtimes, and the path from a miss to a compiled kernel. */
#include "runtime/kernels/runtime.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/clock.h"
#include "runtime/args/descriptor.h"
#include "runtime/args/error.h"
#include "runtime/jit/llvm.h"
#include "runtime/jit/nvrtc.h"
#include "runtime/kernels/bundle_lookup.h"

#define DEFAULT_CACHE_LIMIT (UINT64_C(1) << 30)

enum { BUCKET_COUNT = 256, UTILITY_ARCHS = 256 };

struct fm_runtime {
  fm_disk_cache disk;
  fm_kernel_sources sources;
  atomic_uint_least64_t compiles, disk_hits;
  pthread_mutex_t lock; /* guards the buckets alone, so different kernels compile side by side */
  fm_binary *buckets[BUCKET_COUNT];
  _Atomic(fm_binary *) utilities[FM_UTILITY_COUNT][UTILITY_ARCHS][FM_F32 + 1];
};

static fm_status create(const fm_runtime_desc *given, fm_runtime **runtime, fm_fault *fault) {
  FM_REQUIRE(fault, runtime);
  *runtime = NULL;
  fm_runtime_desc desc;
  FM_TRY(fm_descriptor_read(&desc, sizeof desc, given, "fm_runtime_desc", fault));
  if (desc.flags & ~(uint64_t)(FM_RUNTIME_NO_DISK_CACHE | FM_RUNTIME_NO_JIT)) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "flags is not made of FM_RUNTIME_* flags");
  }
  if (desc.compiler != FM_COMPILER_NVRTC && desc.compiler != FM_COMPILER_LLVM) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "compiler is %d, which is no fm_compiler",
                   desc.compiler);
  }
  if (desc.reserved) return FM_FAIL(fault, FM_ERROR_ARGUMENT, "reserved is not zero");
  fm_disk_cache disk = {.limit = desc.cache_limit ? desc.cache_limit : DEFAULT_CACHE_LIMIT};
  disk.is_off = desc.flags & FM_RUNTIME_NO_DISK_CACHE;
  if (!disk.is_off) FM_TRY(fm_disk_cache_locate(&disk, desc.cache_dir, fault));
  *runtime = calloc(1, sizeof **runtime);
  if (!*runtime) {
    free(disk.folder);
    return FM_FAIL_MEMORY(fault);
  }
  (*runtime)->disk = disk;
  (*runtime)->sources.compiler = (fm_compiler)desc.compiler;
  (*runtime)->sources.has_jit = !(desc.flags & FM_RUNTIME_NO_JIT);
  pthread_mutex_init(&(*runtime)->lock, NULL);
  return FM_OK;
}

fm_status fm_runtime_create(const fm_runtime_desc *desc, fm_runtime **runtime) {
  fm_fault fault;
  return fm_finish(create(desc, runtime, &fault), &fault);
}

void fm_runtime_free(fm_runtime *runtime) {
  if (!runtime) return;
  for (int i = 0; i < BUCKET_COUNT; i++) {
    while (runtime->buckets[i]) {
      fm_binary *binary = runtime->buckets[i];
      runtime->buckets[i] = binary->next;
      fm_modules_free(&binary->modules);
      fm_compiled_free(&binary->compiled);
      pthread_mutex_destroy(&binary->lock);
      free(binary);
    }
  }
  fm_bundles_free(atomic_load(&runtime->sources.bundles));
  pthread_mutex_destroy(&runtime->lock);
  free(runtime->disk.folder);
  free(runtime);
}

fm_kernel_sources *fm_runtime_sources(fm_runtime *runtime) { return &runtime->sources; }

const fm_disk_cache *fm_runtime_disk(const fm_runtime *runtime) { return &runtime->disk; }

fm_status fm_runtime_resolve(fm_runtime **runtime, fm_fault *fault) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static fm_runtime *shared;
  if (*runtime) return FM_OK;
  pthread_mutex_lock(&lock);
  fm_status status = shared ? FM_OK : create(NULL, &shared, fault);
  *runtime = shared;
  pthread_mutex_unlock(&lock);
  return status;
}

static fm_binary *find_or_add(fm_runtime *runtime, fm_hash signature) {
  pthread_mutex_lock(&runtime->lock);
  fm_binary **link = &runtime->buckets[signature.low % BUCKET_COUNT];
  while (*link && !fm_hash_equal((*link)->signature, signature)) link = &(*link)->next;
  if (!*link) {
    *link = calloc(1, sizeof **link);
    if (*link) {
      (*link)->signature = signature;
      pthread_mutex_init(&(*link)->lock, NULL);
    }
  }
  fm_binary *binary = *link;
  pthread_mutex_unlock(&runtime->lock);
  return binary;
}

typedef struct miss {
  fm_runtime *runtime;
  const fm_jit_source *source;
  const char *label;
  fm_format format;
  fm_compiled *compiled;
  fm_origin *origin;
} miss;

static bool read_from_disk(const miss *missed, fm_hash key) {
  if (!fm_disk_cache_read(&missed->runtime->disk, key, missed->compiled)) return false;
  *missed->origin = FM_ORIGIN_DISK;
  atomic_fetch_add(&missed->runtime->disk_hits, 1);
  return true;
}

static void keep_compiled(const miss *missed, fm_hash key) {
  *missed->origin = FM_ORIGIN_COMPILED;
  atomic_fetch_add(&missed->runtime->compiles, 1);
  fm_disk_cache_write(&missed->runtime->disk, key, missed->label, missed->compiled);
}

static fm_status fill_with_nvrtc(void *user, const fm_nvrtc_file *compiler, fm_fault *fault) {
  const miss *missed = user;
  fm_hash key = fm_nvrtc_key(compiler, missed->source);
  if (missed->format != FM_FORMAT_CUBIN || missed->compiled->wants_ptx)
    fm_hash_add_int(&key, missed->format);
  if (read_from_disk(missed, key)) return FM_OK;
  FM_TRY(fm_nvrtc_run(compiler, missed->source, missed->format, missed->compiled, fault));
  keep_compiled(missed, key);
  return FM_OK;
}

static fm_status fill_with_llvm(const miss *missed, fm_fault *fault) {
  fm_clang clang;
  FM_TRY(fm_clang_find(&clang, fault));
  fm_hash key = fm_clang_key(&clang, missed->source);
  if (read_from_disk(missed, key)) return FM_OK;
  FM_TRY(fm_clang_run(&clang, missed->source, missed->compiled, fault));
  keep_compiled(missed, key);
  return FM_OK;
}

static fm_status fill(miss missed, fm_fault *fault) {
  if (missed.runtime->sources.compiler == FM_COMPILER_LLVM) return fill_with_llvm(&missed, fault);
  return fm_compiler_try_each(missed.source->arch, fill_with_nvrtc, &missed, fault);
}

fm_status fm_runtime_compile(fm_runtime *runtime, const fm_jit_source *source, const char *label,
                             fm_format format, fm_compiled *compiled, fm_fault *fault) {
  if (runtime->sources.compiler == FM_COMPILER_LLVM && format != FM_FORMAT_PTX) {
    return FM_FAIL(fault, FM_ERROR_UNSUPPORTED, "LLVM gives PTX alone; a cubin takes NVRTC");
  }
  fm_origin origin = FM_ORIGIN_NONE;
  return fill((miss){runtime, source, label, format, compiled, &origin}, fault);
}

fm_status fm_runtime_binary(fm_runtime *runtime, const fm_jit_source *source, const char *label,
                            fm_binary **binary, fm_fault *fault) {
  if (!runtime->sources.has_jit) {
    return FM_FAIL(fault, FM_ERROR_NO_COMPILER, "the JIT is off, and no bundle holds the kernel %s",
                   label);
  }
  double start = fm_clock_seconds();
  fm_binary *found = find_or_add(runtime, fm_source_hash(source));
  if (!found) return FM_FAIL_MEMORY(fault);
  fm_status status = FM_OK;
  pthread_mutex_lock(&found->lock);
  if (found->origin == FM_ORIGIN_NONE) {
    status = fill((miss){runtime, source, label, FM_FORMAT_CUBIN, &found->compiled, &found->origin},
                  fault);
    found->seconds = (float)(fm_clock_seconds() - start);
  }
  pthread_mutex_unlock(&found->lock);
  *binary = found;
  return status;
}

fm_images fm_binary_images(const fm_binary *binary) {
  const fm_compiled *compiled = &binary->compiled;
  return (fm_images){compiled->code.bytes, compiled->helpers.size ? compiled->helpers.bytes : NULL,
                     .compiler_version = compiled->compiler_version};
}

_Atomic(fm_binary *) *fm_runtime_utility_slot(fm_runtime *runtime, fm_utility_key key) {
  return key.arch < UTILITY_ARCHS ? &runtime->utilities[key.kind][key.arch][key.dtype] : NULL;
}

static fm_status get_stats(fm_runtime *runtime, fm_runtime_stats *stats, fm_fault *fault) {
  FM_REQUIRE(fault, stats);
  FM_TRY(fm_runtime_resolve(&runtime, fault));
  static _Thread_local fm_fault problem;
  bool reads = fm_disk_cache_check(&runtime->disk, &problem) == FM_OK;
  bool writes = reads && fm_disk_cache_check_writable(&runtime->disk, &problem) == FM_OK;
  fm_runtime_stats ours = {sizeof ours, atomic_load(&runtime->compiles),
                           atomic_load(&runtime->disk_hits), reads ? runtime->disk.folder : NULL,
                           writes ? NULL : problem.message};
  return fm_descriptor_write(stats, &ours, sizeof ours, "fm_runtime_stats", fault);
}

fm_status fm_runtime_get_stats(fm_runtime *runtime, fm_runtime_stats *stats) {
  fm_fault fault;
  return fm_finish(get_stats(runtime, stats, &fault), &fault);
}

static fm_status list_cache(fm_runtime *runtime, fm_cache_visitor *visit, void *user,
                            fm_fault *fault) {
  FM_REQUIRE(fault, visit);
  FM_TRY(fm_runtime_resolve(&runtime, fault));
  return fm_disk_cache_list(&runtime->disk, visit, user, fault);
}

fm_status fm_cache_list(fm_runtime *runtime, fm_cache_visitor *visit, void *user) {
  fm_fault fault;
  return fm_finish(list_cache(runtime, visit, user, &fault), &fault);
}

fm_status fm_cache_clear(fm_runtime *runtime) {
  fm_fault fault;
  fm_status status = fm_runtime_resolve(&runtime, &fault);
  if (status == FM_OK) status = fm_disk_cache_clear(&runtime->disk, &fault);
  return fm_finish(status, &fault);
}
