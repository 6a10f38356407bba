/* What the HLO and StableHLO readers share beyond tokens. */
#ifndef ATRI_READ_H
#define ATRI_READ_H

#include "ir/text/compose.h"

/* Each reads a whole module, and sets the graph's name and entry. */
void atri_read_hlo(atri_scanner *s);
void atri_read_stablehlo(atri_scanner *s);

/* A named computation. It is read when it is first needed, so a module may list them in any order. */
typedef struct atri_symbol {
    atri_span name;
    const char *text; /* where to read it from */
    const atri_function *function;
    bool reading;
} atri_symbol;

typedef struct atri_symbols {
    const atri_function *(*read)(void *reader, const atri_symbol *symbol);
    void *reader;
    atri_map by_name;
    ATRI_LIST(atri_symbol *) all;
    int depth; /* of the computations and regions being read */
} atri_symbols;

void atri_declare(atri_scanner *s, atri_symbols *symbols, atri_span name, const char *text);
/* Reads it if need be, and leaves the scanner where it was. */
const atri_function *atri_resolve(atri_scanner *s, atri_symbols *symbols, atri_span name);
/* Fails if `depth` is past the limit on nesting. */
void atri_check_depth(atri_scanner *s, int depth, const char *what);

/* What an op's attributes ask of its arithmetic. */
typedef struct atri_accuracy {
    bool highest; /* the definition's own sums */
    bool in_f64;  /* and round once */
} atri_accuracy;

/* Their names, in both formats. Any op may have them, with any value. */
#define ATRI_ACCURACY_ATTRIBUTES "operand_precision precision precision_config algorithm result_accuracy"
void atri_note_accuracy(atri_accuracy *accuracy, atri_span name, atri_span value);

/* atri_make, after spelling out what text may leave implicit: the broadcast of scalars for select and clamp, and the
 * conversion of mixed operands for a contraction, or of narrow ones for a reduction with a wider body. */
atr_value atri_make_written(atri_scanner *s, atri_spec spec, atri_accuracy accuracy);
/* Repeats a scalar. */
atr_value atri_filled(atr_value scalar, atr_dims dims);

/* Refuses an op: as unsupported if XLA or StableHLO has it, and else as invalid. */
_Noreturn void atri_refuse_op(atri_scanner *s, atri_span name);
/* Likewise for an element type. */
_Noreturn void atri_refuse_type(atri_scanner *s, atri_span name);
/* Refuses the size at the scanner if it is dynamic. */
void atri_refuse_dynamic(atri_scanner *s);

/* Adds start:limit or start:limit:stride. */
void atri_scan_range(atri_scanner *s, atri_slice *slice);
/* Gives each optional field the value that stands for its absence. */
void atri_default_fields(atri_op op, atri_attrs *attrs);

#endif
