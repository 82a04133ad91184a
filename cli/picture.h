/* Drawing a mod's mask and score change: queries run down, and keys across. */
#ifndef FM_CLI_PICTURE_H
#define FM_CLI_PICTURE_H

#include <stdbool.h>
#include <stdint.h>

/* A grid of sampled pairs, row by row, with at least one. */
typedef struct picture {
  int rows, columns;
  double aspect; /* Q_LEN / KV_LEN */
  uint8_t *kept;
  float *changes;    /* what score_mod added to the score */
  float least, most; /* of the finite changes of kept pairs; least > most if there are none */
  bool has_changes;  /* if not, only the mask is drawn */
} picture;

/* In colour on a terminal, and in ASCII elsewhere. */
void picture_print(const picture *drawn);

bool picture_save_png(const picture *drawn, const char *path);

#endif
