/* A stand-in for libcuda that runs nothing, records each call, and fails on request. It refuses
 * what cuda.h says that a launch or a tensor map may not have. */
#ifndef FM_TESTS_FAKE_DRIVER_H
#define FM_TESTS_FAKE_DRIVER_H

#include <stdbool.h>
#include <stddef.h>

enum { FAKE_MEMORY_BYTES = 1 << 20 };

typedef struct fake_state {
  char calls[1 << 14]; /* their names, each followed by a space, for as long as they fit */
  int call_count;
  int fail_at;         /* the call that fails, counted from 1; 0 for none */
  bool (*fails)(void); /* optional: asked before each call */
  int kernel_count;    /* those enqueued, alone or in a graph, since the calls were forgotten */
  int open_count;      /* allocations, streams and events not yet released */
  int module_count, graph_count;
  bool has_context, capturing, lacks_pools, has_peer_access;
  void *green_stream;            /* one of a green context */
  const void *on_other_device;   /* an address in fake_memory */
  unsigned long long context_id; /* every context has the same address */
  int ordinal, arch;
  int shared_limit, plan_shared_limit; /* the latest given to cuFuncSetAttribute */
  int plan_shared_bytes;               /* of the latest planner */
  const void *image;                   /* the latest loaded */
  bool overlaps;                       /* whether the latest launch may overlap the one before */
  void *stream;                        /* of the latest launch */
  void *graph_stream;                  /* of the latest graph launched */
  void *executable;                    /* the latest graph launched */
  int nodes_added, nodes_set;
  long long words[8];
  unsigned main_blocks; /* of the latest forward or backward kernel */
  float milliseconds;   /* between any two events, unless it is 0 */
} fake_state;

/* Each thread has its own, as it has its own current context. */
extern _Thread_local fake_state fake;

/* Its addresses are those that the fake knows as device memory. */
extern char fake_memory[FAKE_MEMORY_BYTES];

void fake_driver_install(int version);

/* Empties the record of calls and kernels. */
void fake_forget(void);

int fake_count(const char *name);

/* Makes a context that the library has not met current. */
void fake_new_context(int ordinal, int arch);

#endif
