// Copies into shared memory, and the tensor cores' instructions from Volta on.
#pragma once
#include "templates/core/primitives.cuh"

namespace fm {

FM_DEVICE unsigned dynamic_shared_address() {
  extern __shared__ __align__(128) unsigned char dynamic_shared[];
  return shared_address(dynamic_shared);
}

// Copies 16 bytes. They are sure to have arrived only after this thread's wait_for_copies().
FM_DEVICE void start_copy(unsigned to, const void *from) {
#if FM_ARCH >= 80
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;" ::"r"(to), "l"(from));
#else
  Vector &vector = in_shared<Vector>(to);
  asm("ld.global.nc.v4.u32 {%0, %1, %2, %3}, [%4];"
      : "=r"(vector.words[0]), "=r"(vector.words[1]), "=r"(vector.words[2]), "=r"(vector.words[3])
      : "l"(from));
#endif
}

// Unless `inside`, it reads nothing and writes zeros.
FM_DEVICE void start_copy_or_zero(unsigned to, const void *from, bool inside) {
#if FM_ARCH >= 80
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(inside ? 16 : 0));
#else
  Vector vector = {};
  asm("{ .reg .pred p; setp.ne.u32 p, %5, 0; @p ld.global.nc.v4.u32 {%0, %1, %2, %3}, [%4]; }"
      : "+r"(vector.words[0]), "+r"(vector.words[1]), "+r"(vector.words[2]), "+r"(vector.words[3])
      : "l"(from), "r"(unsigned(inside)));
  in_shared<Vector>(to) = vector;
#endif
}

FM_DEVICE void wait_for_copies() {
#if FM_ARCH >= 80
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// Each of these adds a . b to c.

FM_DEVICE void mma_m16n8k8(float *c, const unsigned *a, const unsigned *b) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
      " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(b[0]));
}

// The low 13 bits of each operand are ignored.
FM_DEVICE void mma_m16n8k8_tf32(float *c, const unsigned *a, const unsigned *b) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

#define FM_MMA_M8N8K4(b_layout)                                                           \
  asm volatile("mma.sync.aligned.m8n8k4.row." b_layout                                    \
               ".f32.f16.f16.f32 {%0, %1, %2, %3, %4, %5, %6, %7}, {%8, %9}, {%10, %11}," \
               " {%0, %1, %2, %3, %4, %5, %6, %7};"                                       \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]), "+f"(c[4]), "+f"(c[5]),  \
                 "+f"(c[6]), "+f"(c[7])                                                   \
               : "r"(a[0]), "r"(a[1]), "r"(b[0]), "r"(b[1]))

// A thread gives one column of b, or one row.
FM_DEVICE void mma_m8n8k4_column(float *c, const unsigned *a, const unsigned *b) {
  FM_MMA_M8N8K4("col");
}
FM_DEVICE void mma_m8n8k4_row(float *c, const unsigned *a, const unsigned *b) {
  FM_MMA_M8N8K4("row");
}

}  // namespace fm
