/* What the HLO printer shares with the drawing. */
#ifndef ATRI_PRINT_H
#define ATRI_PRINT_H

#include "ir/graph.h"
#include "support/text.h"

/* Prints `separator` and name=value for each attribute but the bodies, unless it has its default. */
void atri_print_fields(atri_text *text, atr_value node, const char *separator);

#endif
