/* Work shared out among threads. */
#ifndef FM_BASE_PARALLEL_H
#define FM_BASE_PARALLEL_H

#include <stddef.h>

/* Those that this process may run on. */
int fm_processor_count(void);

/* Calls `work` once for each index below `count`, starting them in order, on at most so many
 * threads. The caller is one of them, so a thread that cannot be started only costs time. */
void fm_parallel_for(size_t count, int threads, void (*work)(void *user, size_t index), void *user);

#endif
