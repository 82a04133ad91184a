/* The limits on a .mod file, as docs/language.md lists them. */
#ifndef FM_DSL_IR_LIMITS_H
#define FM_DSL_IR_LIMITS_H

enum {
  FM_MAX_SOURCE_BYTES = 1 << 20, /* of the file and its defines together */
  FM_MAX_NAME_BYTES = 200,
  FM_MAX_BRACKETS = 200,
  FM_MAX_NESTING = 500,     /* expressions within expressions, counted through calls */
  FM_MAX_STEPS = 1 << 20,   /* expressions visited while inlining and unrolling */
  FM_MAX_PROGRAM = 1 << 14, /* the nodes that are left */
  FM_MAX_TERMS = 4096,      /* of one reduction with constant bounds */
  FM_SHORT_TERMS = 8,       /* a reduction of no more is unrolled */
  FM_HASHED_TERMS = 256,    /* and one of no more is hashed as if it were */
  FM_MAX_LOOP_DEPTH = 8,
  FM_MAX_LOOPS = 256,         /* that are left */
  FM_MAX_LEARNED_READS = 256, /* in a backward kernel, which adds up a gradient for each */
  FM_MAX_BINDING_WORDS = 384, /* the room for parameters and tensors in a kernel's arguments */
};

#endif
