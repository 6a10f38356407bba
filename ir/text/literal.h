/* The elements of constants as text, exactly. The locale must be C, as atri_try_isolated makes it. */
#ifndef ATRI_LITERAL_H
#define ATRI_LITERAL_H

#include "ir/text/scan.h"

/* Reads one element, or one list for each axis between the two `brackets`, and returns the constant. */
atr_value atri_scan_literal(atri_scanner *s, const atri_shape *shape, const char *brackets);

/* As HLO writes it, but that a tensor with no elements is just {}. */
void atri_print_literal(atri_text *text, const atri_shape *shape, const void *elements);

#endif
