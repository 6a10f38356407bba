/* What the HLO printer shares with the drawing and with messages. */
#ifndef ATRI_PRINT_H
#define ATRI_PRINT_H

#include "ir/graph.h"
#include "support/text.h"

/* Prints `separator` and name=value for each attribute but the bodies, unless it has its default. */
void atri_print_fields(atri_text *text, atr_value node, const char *separator);

/* As HLO writes a list: "{1,2}". */
void atri_print_dims(atri_text *text, const atr_dims *dims);
/* As atri_shape_text, but it leaves the graph alone, so that threads may print one graph at once. */
void atri_print_shape(atri_text *text, const atri_shape *shape);

#endif
