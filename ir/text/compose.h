/* Ops that exports hold and the IR does not. Each is read as the ops that define it. */
#ifndef ATRI_COMPOSE_H
#define ATRI_COMPOSE_H

#include "ir/text/scan.h"

typedef enum atri_takes {
    ATRI_TAKES_NOTHING,
    ATRI_TAKES_GENERATOR,
    ATRI_TAKES_AXIS,
    ATRI_TAKES_EPSILON_AND_AXIS
} atri_takes;

/* The attributes that such an op takes. */
typedef struct atri_composed_attrs {
    atr_value epsilon;
    int64_t axis, generator;
    const atri_shape *declared; /* for its result */
} atri_composed_attrs;

typedef struct atri_composition {
    const char *name, *spellings;
    int arity;
    atri_takes takes;
    atr_value (*make)(const atr_value *operands, atri_composed_attrs given);
    /* An elementwise function has these in place of `make`. */
    int types;
    atr_type narrowest; /* that it computes in, if there is one */
    atr_value (*unary)(atr_value), (*binary)(atr_value, atr_value);
} atri_composition;

/* NULL if there is none that is spelt so. */
const atri_composition *atri_find_composition(atri_span name);
atr_value atri_compose(const atri_composition *composition, atr_values operands, atri_composed_attrs given);

#endif
