/* A stand-in for NVRTC that takes no time. Its code is a digest of the variant and the options. */
#ifndef FM_TESTS_FAKE_NVRTC_H
#define FM_TESTS_FAKE_NVRTC_H

#include <stdbool.h>

typedef struct fake_nvrtc {
  bool (*fails)(void);  /* optional: asked before each call */
  _Atomic int programs; /* not yet destroyed */
  _Atomic int arch;     /* of the latest compile */
} fake_nvrtc;

/* Names it in FLASHMOD_NVRTC. It is built beside the programs of tests/runtime/. */
fake_nvrtc *fake_nvrtc_install(void);

#endif
