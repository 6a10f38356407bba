/* The parts of the StableHLO reader. The pretty and generic forms of an op both become one `atri_mlir_op`. */
#ifndef ATRI_STABLEHLO_H
#define ATRI_STABLEHLO_H

#include "ir/build/build.h"
#include "ir/text/read.h"

typedef struct atri_mlir {
    atri_scanner *s;
    atri_symbols symbols;
    atri_map ops;       /* a name, to its atri_op_info */
    atri_map locations; /* by their aliases */
} atri_mlir;

/* A value is skipped at first, and read once the op says what kind it is. */
typedef struct atri_attribute {
    atri_span name;
    const char *value, *end;
    bool used;
} atri_attribute;

typedef ATRI_LIST(atri_attribute) atri_attributes;

/* A region is lifted as it is read: each value that it takes from outside becomes one more parameter. */
typedef struct atri_region {
    struct atri_region *outer;
    atri_map names;        /* a name, to its atr_values */
    atri_nodes parameters; /* its own arguments, then one for each of `captures` */
    atri_nodes captures;   /* values of the outer region */
    atri_map captured;     /* such a value, to its parameter */
    atri_nodes results;
} atri_region;

typedef struct atri_mlir_op {
    atri_span name;
    atri_op op;
    const atri_composition *composition; /* in place of `op` */
    atri_nodes operands;
    atri_attributes attributes;
    ATRI_LIST(const atri_region *) regions;
    atri_shapes results;
    const char *location; /* in the text, or NULL */
} atri_mlir_op;

/* ---- aliases.c ---- */

/* Skips the type or attribute after the = of an alias. */
void atri_skip_alias_value(atri_scanner *s);

/* ---- locations.c. A location's text starts at its parenthesis. ---- */

/* Skips loc(...) if it is there, and returns its text or NULL. */
const char *atri_skip_location(atri_scanner *s);
void atri_declare_location(atri_mlir *m, atri_span alias, const char *text);
/* `text` may be NULL. The scanner stays where it is. */
const atri_origin *atri_mlir_origin(atri_mlir *m, const char *text);

/* ---- types.c ---- */

const atri_shape *atri_scan_type(atri_scanner *s);
/* dense<...> : tensor<...>. One repeated element becomes a broadcast. */
atr_value atri_scan_dense(atri_scanner *s);

/* ---- attrs.c ---- */

/* Reads {name = value, ...} if it is there. */
void atri_scan_dictionary(atri_scanner *s, atri_attributes *attributes);
/* Reads name = value, ... up to and with a closing >. */
atri_attributes atri_scan_struct(atri_scanner *s);
/* Reads the name = value of a pretty form. */
void atri_scan_keyword(atri_scanner *s, atri_attributes *attributes);
/* Notes that the attribute's value is at the scanner, for a pretty form that leaves out its name. */
void atri_note_attribute(atri_scanner *s, atri_attributes *attributes, const char *name);
/* Moves the scanner to the value of the attribute that has one of `names`, if there is one. */
bool atri_visit(atri_scanner *s, atri_attributes attributes, const char *names);
/* Likewise, but it must be there. */
void atri_visit_required(atri_scanner *s, atri_attributes attributes, const char *names);
atri_accuracy atri_read_accuracy(atri_attributes attributes);
/* Refuses any attribute that was not visited, unless it changes no value. */
void atri_check_attributes(atri_scanner *s, atri_attributes attributes);

/* ---- fields.c ---- */

/* A list of integers, in any of its spellings. */
atr_dims atri_scan_list(atri_scanner *s);
/* #stablehlo<comparison_direction LT>, or just LT. Returns its place among `words`. */
int atri_scan_enumerator(atri_scanner *s, const char *const *words);
/* Reads the attributes that the op has in HLO. */
void atri_convert_attributes(atri_scanner *s, const atri_mlir_op *operation, atri_attrs *attrs);

/* ---- ops.c ---- */

/* Sets the op or the composition that the name stands for. */
void atri_find_operation(atri_mlir *m, atri_mlir_op *operation);
/* Makes the operation's nodes, and returns its results. It moves the scanner. */
atr_values atri_build_operation(atri_mlir *m, atri_mlir_op *operation);

/* ---- read.c ---- */

/* @name or @"name" */
atri_span atri_scan_symbol(atri_scanner *s);
/* Reads (%name: type, ...) into the region's parameters. */
void atri_scan_arguments(atri_scanner *s, atri_region *region);
/* Reads (type, ...), or one type. */
atri_shapes atri_scan_result_types(atri_scanner *s);
/* Reads a region from its opening brace on. */
void atri_scan_region(atri_mlir *m, atri_region *region);
/* Fails unless the values, which are `what`, have these types. */
void atri_check_types(atri_scanner *s, const char *what, atr_values values, atri_shapes types);

#endif
