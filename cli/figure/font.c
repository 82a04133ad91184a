#include "cli/figure/font.h"

#include <ft2build.h>
#include FT_FREETYPE_H
#include FT_ADVANCES_H
#include <locale.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "cli/report.h"

/* The Makefile names the file. */
__asm__(".pushsection .rodata\nfont_start: .incbin \"" FONT_FILE "\"\nfont_end:\n.popsection");
extern const FT_Byte font_start[] __attribute__((visibility("hidden")));
extern const FT_Byte font_end[] __attribute__((visibility("hidden")));

static FT_Library library;
static FT_Face face;

bool font_open(void) {
  setlocale(LC_CTYPE, "C.UTF-8"); /* for mbtowc */
  FT_Long bytes = (FT_Long)((uintptr_t)font_end - (uintptr_t)font_start);
  return (!FT_Init_FreeType(&library) &&
          !FT_New_Memory_Face(library, font_start, bytes, 0, &face)) ||
         FAIL("cannot load the font " FONT_FILE ", which was built in");
}

void font_close(void) { FT_Done_FreeType(library); }

const char *font_family(void) { return face->family_name; }

unsigned font_next_character(const char **utf8) {
  wchar_t character = 0;
  int bytes = mbtowc(&character, *utf8, strlen(*utf8));
  *utf8 += bytes > 0 ? bytes : 1;
  return bytes > 0 && character >= ' ' && character < 0xFFFE ? (unsigned)character : '?';
}

static double advance_of(unsigned character, double size) {
  FT_Fixed units = 0;
  FT_Get_Advance(face, FT_Get_Char_Index(face, character), FT_LOAD_NO_SCALE, &units);
  return (double)units * size / face->units_per_EM;
}

double font_width(const char *utf8, double size) {
  double width = 0;
  while (*utf8) width += advance_of(font_next_character(&utf8), size);
  return width;
}

void font_draw(const char *utf8, double pixels, font_plotter *plot, void *user) {
  FT_Set_Char_Size(face, 0, lround(pixels * 64), 72, 72);
  for (double pen = 0; *utf8;) {
    unsigned character = font_next_character(&utf8);
    if (!FT_Load_Char(face, character, FT_LOAD_RENDER | FT_LOAD_NO_HINTING | FT_LOAD_NO_BITMAP)) {
      const FT_Bitmap *glyph = &face->glyph->bitmap;
      for (int y = 0; y < (int)glyph->rows; y++) {
        for (int x = 0; x < (int)glyph->width; x++) {
          plot(user, (int)lround(pen) + face->glyph->bitmap_left + x, y - face->glyph->bitmap_top,
               glyph->buffer[y * glyph->pitch + x] / 255.0);
        }
      }
    }
    pen += advance_of(character, pixels);
  }
}
