/* The figures' typeface, which the command carries so that it needs none to be installed. */
#ifndef FM_CLI_FIGURE_FONT_H
#define FM_CLI_FIGURE_FONT_H

#include <stdbool.h>

/* A failure is reported. The other calls need it open. */
bool font_open(void);
void font_close(void);

const char *font_family(void);

/* In the unit of `size`. */
double font_width(const char *utf8, double size);

/* x runs along the baseline from the start of the text, and y down from it. */
typedef void font_plotter(void *user, int x, int y, double coverage);

void font_draw(const char *utf8, double pixels, font_plotter *plot, void *user);

/* Reads one character and moves past it. What cannot be drawn or put in XML becomes '?'. */
unsigned font_next_character(const char **utf8);

#endif
