/* Lowering: runs the syntax tree once, checking types and building the graph as it goes. Helpers
 * are inlined, so a helper's types are those of each call. */
#ifndef FM_DSL_LOWER_LOWER_H
#define FM_DSL_LOWER_LOWER_H

#include "base/text.h"
#include "dsl/ir/limits.h"
#include "dsl/program.h"
#include "dsl/syntax/ast.h"

typedef enum fm_item_kind {
  FM_ITEM_UNKNOWN, /* stands for any argument, while a helper that nothing calls is checked */
  FM_ITEM_SCALAR,
  FM_ITEM_TUPLE, /* or a list */
  FM_ITEM_TENSOR /* with the indices applied so far */
} fm_item_kind;

/* What an expression gives. */
typedef struct fm_item {
  fm_item_kind kind;
  int at; /* the expression to blame for it */
  fm_type type;
  /* Made of constants alone. `q * 0` folds, but is not one: types must not follow from folding. */
  bool constant;
  bool is_list;
  fm_id node;
  int declaration;
  int count;
  union {
    const struct fm_item *parts;    /* a tuple's members */
    fm_id indices[FM_MAX_RANK - 1]; /* a tensor's */
  };
} fm_item;

typedef struct fm_local {
  fm_symbol *name;
  fm_item item;
  int frame;
  struct fm_local *shadowed, *older;
  const fm_ast *target; /* of `name = ...`; NULL for a parameter or part of a tuple */
  bool used;
} fm_local;

typedef struct fm_global {
  fm_symbol *name;
  const fm_ast *statement;
  int at;
  bool ready; /* item is set: the file has been run as far as its statement */
  fm_item item;
  const char *define; /* the "NAME=value" that overrides it, or NULL */
  const fm_ast *override;
  bool active, checked; /* of a def: being inlined now; inlined at some time */
  bool used;            /* read or called, if only in a branch that is never taken */
  struct fm_global *next;
} fm_global;

typedef struct fm_warning fm_warning;

typedef struct fm_lowering {
  fm_source *source;
  fm_graph *graph;
  fm_program *program; /* gets declarations, defaults and roots, with ids in `graph` */
  fm_global *globals;  /* in source order */
  fm_local *locals, *spare_locals;
  int frame; /* the depth of calls */
  int nesting, steps, binding_words;
  const fm_table *tables;
  bool *scratch;        /* by node */
  int longest_unrolled; /* a reduction of more terms is a loop if it can be */
  bool unrolled_long;   /* one of more than FM_SHORT_TERMS was unrolled for being no longer */
  int loop_depth;
  /* By depth, a bit for each loop to unroll so that this one's counter is a constant; 0 if none do.
   */
  unsigned unrolls[FM_MAX_LOOP_DEPTH];
  unsigned must_unroll;
  bool checking;  /* the result will be thrown away */
  bool unreached; /* a constant condition rules this branch out */
  fm_warning *warnings;
  int warning_count;
} fm_lowering;

/* module.c */
void fm_lower_module(fm_lowering *lowering, fm_ast_list statements, const fm_mod_desc *desc);

/* declaration.c. Dimensions come last, so that they may use any constant of the file. */
fm_item fm_declare(fm_lowering *lowering, const fm_ast *statement);
void fm_declare_dimensions(fm_lowering *lowering, const fm_global *tensor);

/* define.c */
void fm_read_define(fm_lowering *lowering, const char *define);
fm_item fm_apply_define(fm_lowering *lowering, const fm_global *global, fm_item original);

/* scope.c */
void fm_bind(fm_lowering *lowering, fm_symbol *name, fm_item item);
void fm_unbind_to(fm_lowering *lowering, const fm_local *mark);
fm_local *fm_find_local(const fm_lowering *lowering, const fm_symbol *name);
fm_item fm_lower_name(fm_lowering *lowering, const fm_ast *name);
fm_item fm_lower_attribute(fm_lowering *lowering, const fm_ast *attribute);
bool fm_is_named(const fm_ast *ast, const char *name);
bool fm_is_prefix(const fm_ast *ast); /* torch, math, or F where the file has no F */

/* expression.c */
void fm_take_step(fm_lowering *lowering, int at); /* counts work against its limit */
void fm_nest(fm_lowering *lowering, int at);      /* likewise for depth; the caller undoes it */
fm_item fm_lower(fm_lowering *lowering, const fm_ast *ast);
const fm_item *fm_lower_list(fm_lowering *lowering, fm_ast_list list);

/* call.c */
typedef void fm_binder(fm_lowering *lowering, fm_symbol *name, fm_item item);
void fm_lower_assignment(fm_lowering *lowering, const fm_ast *statement, fm_binder *bind);
fm_item fm_inline(fm_lowering *lowering, fm_global *def, const fm_item *arguments, int call_site);
fm_item fm_lower_call(fm_lowering *lowering, const fm_ast *call);

/* builtin.c. The receiver is the x of x.name(...), or NULL. */
fm_item fm_lower_builtin(fm_lowering *lowering, const fm_ast *call, const fm_ast *receiver);
bool fm_is_builtin(const char *name);
void fm_offer_builtins(fm_spelling *spelling);

/* reduction.c. The operator is FM_PLUS, FM_OR or FM_AND. */
fm_item fm_lower_reduction(fm_lowering *lowering, const fm_ast *call, fm_operator op);
fm_item fm_lower_comprehension(fm_lowering *lowering, const fm_ast *generator);
/* Whether the scalar is a constant, or would be one if the loops around it were unrolled. */
bool fm_could_be_constant(const fm_lowering *lowering, fm_item item);
/* For a use whose meaning depends on a scalar's being constant. Gives true if the loops around it
 * will be lowered again to make it one; the caller then gives an unknown item. */
bool fm_unroll_for(fm_lowering *lowering, fm_item item);

/* sequence.c */
fm_item fm_lower_index(fm_lowering *lowering, const fm_ast *ast);
fm_item fm_index_once(fm_lowering *lowering, fm_item sequence, fm_item index);
fm_item fm_length(fm_lowering *lowering, fm_item sequence);
fm_item fm_shape_of(fm_lowering *lowering, fm_item tensor);
fm_type fm_element_type(const fm_lowering *lowering, fm_item tensor);

/* search.c */
fm_item fm_search(fm_lowering *lowering, fm_item sorted, fm_item value, bool right);

/* item.c. The checks give false for an unknown item, and reject a wrong one. */
fm_item fm_scalar(fm_lowering *lowering, fm_id node, bool constant, int at);
fm_item fm_int_constant(fm_lowering *lowering, int64_t value, int at);
fm_item fm_convert(fm_lowering *lowering, fm_item item, fm_type type);
fm_value fm_constant_value(const fm_lowering *lowering, fm_item item);
bool fm_check_scalar(fm_lowering *lowering, fm_item item);
bool fm_check_type(fm_lowering *lowering, fm_item item, fm_type type, const char *role);
const char *fm_describe(fm_item item); /* "an int", "a tuple" */

static inline unsigned fm_counters_of(const fm_lowering *lowering, fm_item scalar) {
  return lowering->graph->nodes[scalar.node].counters;
}

static inline fm_item fm_unknown(int at) { return (fm_item){.kind = FM_ITEM_UNKNOWN, .at = at}; }

/* warning.c */
void fm_warn(fm_lowering *lowering, int at, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
bool fm_can_warn(const fm_lowering *lowering); /* false once there are too many */
void fm_keep_warnings(fm_lowering *lowering);  /* gives them to the program, in source order */
void fm_warn_of_unread_locals(fm_lowering *lowering, const fm_local *mark);
void fm_warn_if_unread(fm_lowering *lowering, const fm_global *global);
void fm_warn_of_parameter_order(fm_lowering *lowering, const fm_ast *def, fm_input first,
                                const char *usual);
void fm_warn_of_argument_order(fm_lowering *lowering, const fm_ast *call, const fm_ast *def);
void fm_warn_of_missing_brackets(fm_lowering *lowering, const fm_ast *link, fm_item a, fm_item b);

/* A leading underscore says that a name is unused on purpose. */
static inline bool fm_is_set_aside(const fm_symbol *name) { return name->text[0] == '_'; }

/* operator.c */
const char *fm_operator_spelling(fm_operator op);
fm_item fm_apply_unary(fm_lowering *lowering, fm_operator op, fm_item a);
fm_item fm_apply_binary(fm_lowering *lowering, fm_operator op, fm_item a, fm_item b);
fm_item fm_apply_select(fm_lowering *lowering, fm_item condition, fm_item then, fm_item otherwise);
/* A graph operation on scalars, after converting them to one type that is at least `least`. */
fm_item fm_promoted_unary(fm_lowering *lowering, fm_op op, fm_type least, fm_item a);
fm_item fm_promoted_binary(fm_lowering *lowering, fm_op op, fm_type least, fm_item a, fm_item b);

#endif
