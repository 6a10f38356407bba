/* The special functions that XLA has no op for. */
#ifndef ATRI_SPECIAL_H
#define ATRI_SPECIAL_H

#include "ir/graph.h"

/* An erfc or an erf-inv as a graph of XLA's ops, or NULL for any other op. */
atr_value atri_expand_special(atr_value node);

#endif
