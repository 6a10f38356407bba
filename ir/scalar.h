/* Single elements in memory. */
#ifndef ATRI_SCALAR_H
#define ATRI_SCALAR_H

#include "atrous.h"

double atri_read_double(atr_type type, const void *element);
/* Rounds once, to nearest. For an integer type it truncates and saturates, and NaN gives 0. */
void atri_write_double(atr_type type, void *element, double value);

/* The element's bits, sign-extended for a signed type and zero-extended for any other. */
uint64_t atri_read_bits(atr_type type, const void *element);
void atri_write_bits(atr_type type, void *element, uint64_t bits);

static inline int atri_type_bits(atr_type type) { return 8 * (int)atr_type_size(type); }

/* Of a float type. The mantissa's bits are the stored ones. */
int atri_mantissa_bits(atr_type type);
static inline int atri_exponent_bits(atr_type type) { return atri_type_bits(type) - 1 - atri_mantissa_bits(type); }
static inline int atri_exponent_bias(atr_type type) { return (1 << (atri_exponent_bits(type) - 1)) - 1; }

#endif
