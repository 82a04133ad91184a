/* The limits on a .mod file, as docs/language.md lists them. */
#ifndef FM_DSL_IR_LIMITS_H
#define FM_DSL_IR_LIMITS_H

enum {
  FM_MAX_SOURCE_BYTES = 1 << 20, /* of the file and its defines together */
  FM_MAX_NAME_BYTES = 200,
  FM_MAX_BRACKETS = 200,
  FM_MAX_NESTING = 500,       /* expressions within expressions, counted through calls */
  FM_MAX_STEPS = 1 << 20,     /* expressions visited while inlining and unrolling */
  FM_MAX_PROGRAM = 1 << 14,   /* the nodes that are left */
  FM_MAX_TERMS = 256,         /* of one reduction */
  FM_MAX_LEARNED_READS = 256, /* in a backward kernel, which adds up a gradient for each */
  FM_MAX_BINDING_WORDS = 384, /* the room for parameters and tensors in a kernel's arguments */
};

#endif
