/* A 1x1 kernel with a stride reads only some pixels, and its input gradient writes only those. With them sliced out
 * before it, or spread out after it, each pass is a plain matrix product. */
#ifndef ATRI_COMPACT_H
#define ATRI_COMPACT_H

#include "ir/build/build.h"

typedef struct atri_compact {
    atr_value node; /* the convolution without strides, or NULL if there is none such */
    atri_pad spread;
    int64_t copied; /* elements that the slice and the pad copy */
} atri_compact;

atri_compact atri_find_compact(atr_value node);
/* The original's value, given that of the compact node. */
atr_value atri_spread(const atri_compact *compact, atr_value result);

#endif
