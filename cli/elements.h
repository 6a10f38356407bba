/* Single elements of tensors, and shapes as text. */
#ifndef CLI_ELEMENTS_H
#define CLI_ELEMENTS_H

#include "atrous.h"

static inline bool is_float(atr_type type) { return type >= ATR_F16 && type <= ATR_F64; }
static inline bool is_signed(atr_type type) { return type >= ATR_S8 && type <= ATR_S64; }
static inline bool is_integer(atr_type type) { return type >= ATR_S8 && type <= ATR_U64; }
static inline size_t element_count(const atr_shape *shape) { return shape->bytes / atr_type_size(shape->type); }

/* An integer or pred, extended by its sign if it has one. */
int64_t load_integer(atr_type type, const void *element);
/* Keeps the low bits. */
void store_integer(atr_type type, void *element, int64_t value);

/* Of any type. */
double load_number(atr_type type, const void *element);
/* Rounds once, to nearest. */
void store_float(atr_type type, void *element, double value);

typedef struct shape_name {
    char text[8 + 21 * ATR_MAX_RANK];
} shape_name;

/* "f32[2,3]" */
shape_name name_shape(const atr_shape *shape);

#endif
