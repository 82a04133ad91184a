/* Spoils a chosen file operation, or start of a thread or process. Link with $(FAILING_FILES). */
#ifndef FM_TESTS_FAILING_FILES_H
#define FM_TESTS_FAILING_FILES_H

#include <stdbool.h>

typedef enum files_fault {
  FILES_FAIL_ONCE, /* with EIO */
  FILES_FILL_DISK, /* from then on, whatever needs room fails with ENOSPC */
  FILES_KILL       /* the process dies */
} files_fault;

/* Lets so many operations pass first. A write that is spoilt gets half way. */
void files_spoil(int passing, files_fault fault);

bool files_were_spoilt(void);
void files_mend(void);

int files_open_count(void);

#endif
