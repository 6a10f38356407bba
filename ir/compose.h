/* Ops that exports hold and the IR does not. Each is read as the ops that define it. */
#ifndef ATRI_COMPOSE_H
#define ATRI_COMPOSE_H

#include "ir/scan.h"

/* The attributes of the batch-norm ops. */
typedef struct atri_norm {
    atr_value epsilon;
    int64_t feature_index;
} atri_norm;

typedef struct atri_composition {
    const char *name, *spellings;
    int arity;
    bool is_norm;
    atr_value (*make)(const atr_value *operands, atri_norm norm);
} atri_composition;

/* NULL if there is none that is spelt so. */
const atri_composition *atri_find_composition(atri_span name);
atr_value atri_compose(const atri_composition *composition, atr_values operands, atri_norm norm);

#endif
