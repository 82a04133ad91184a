/* Whole files: read at once, and written all or not at all. Failures are reported. */
#ifndef FM_CLI_DATA_FILES_H
#define FM_CLI_DATA_FILES_H

#include <stdbool.h>
#include <stddef.h>

/* Gives the bytes, and a NUL that *size does not count; or NULL, with errno set and nothing
 * reported, since only the caller knows what the file was for. */
char *file_read(const char *path, size_t limit, size_t *size);

typedef struct file_contents {
  const char *path;
  const void *bytes;
  size_t size;
} file_contents;

/* False where standard output is a file that has been read. */
bool stdout_spares_inputs(void);

/* No file is replaced until all have been written in full, and none that has been read. */
bool files_write(const file_contents *files, size_t count);

/* Creates the folder and its parents. */
bool folder_create(const char *path);

/* "folder/name.npy", for the caller to free. */
char *npy_path(const char *folder, const char *name);

#endif
