/* What the HLO and StableHLO readers share beyond tokens. */
#ifndef ATRI_READ_H
#define ATRI_READ_H

#include "ir/text/compose.h"

/* Each reads a whole module, and sets the graph's name and entry. `entry` is the user's choice, or NULL. */
void atri_read_hlo(atri_scanner *s, const char *entry);
void atri_read_stablehlo(atri_scanner *s, const char *entry);

/* An alias in the given text, and the bytes that took its place in the expanded one. */
typedef struct atri_splice {
    atri_span alias;
    size_t offset, size;
} atri_splice;

typedef ATRI_LIST(atri_splice) atri_splices;

/* StableHLO text with its aliases written out. It moves the scanner. */
const char *atri_expand_aliases(atri_scanner *s, const char *text, atri_splices *splices);

/* A place in a stack trace. `file` is NULL if there is none. */
typedef struct atri_frame {
    const char *file;
    int64_t line;
} atri_frame;

static inline bool atri_is_users(atri_frame frame) { return frame.file && !atri_is_library(frame.file); }
/* The innermost frame that is the user's own, or else the innermost. */
static inline atri_frame atri_better_frame(atri_frame inner, atri_frame outer) {
    return !inner.file || (!atri_is_users(inner) && atri_is_users(outer)) ? outer : inner;
}

/* Runs read(reader). An op may fail before its origin is read. So then this looks along the op's line for the word
 * `mark`, and has `origin_at` read what follows it, for the message. */
void atri_read_with_origins(atri_scanner *s, void (*read)(void *reader), void *reader, const char *mark,
                            const atri_origin *(*origin_at)(void *reader, const char *text));

/* A named computation. It is read when it is first needed, so a module may list them in any order. */
typedef struct atri_symbol {
    atri_span name;
    const char *text; /* where to read it from; NULL if it is only declared */
    const atri_function *function;
    int number;
    bool reading;
} atri_symbol;

typedef struct atri_symbols {
    const atri_function *(*read)(void *reader, const atri_symbol *symbol);
    void *reader;
    atri_map by_name;
    ATRI_LIST(atri_symbol *) all;
    bool may_recurse; /* in the format, though not in atrous */
    int depth;        /* of the computations and regions being read */
} atri_symbols;

void atri_declare(atri_scanner *s, atri_symbols *symbols, atri_span name, const char *text);
/* Reads it if need be, and leaves the scanner where it was. */
const atri_function *atri_resolve(atri_scanner *s, atri_symbols *symbols, atri_span name);
/* Reads the function that the user named, and only what it calls. */
const atri_function *atri_resolve_entry(atri_scanner *s, atri_symbols *symbols, const char *entry);
/* "f, g", for a message. */
const char *atri_list_symbols(atri_scanner *s, const atri_symbols *symbols);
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
/* A parameter of the function that is being read. */
atr_value atri_read_parameter(const atri_scanner *s, int number, const atri_shape *shape);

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
