/* A convolution *recast* as a simpler product, with ordinary ops before or after that. The strategies price it
 * beside the original. */
#ifndef ATRI_RECAST_H
#define ATRI_RECAST_H

#include "ir/build/build.h"

typedef struct atri_recast {
    atr_value node; /* the product, or NULL if the convolution has none such */
    int64_t copied; /* elements, by the ops around it */
    /* The original's value, given that of the product. */
    atr_value (*finish)(atr_value original, atr_value product);
    int64_t cropped; /* elements that `finish` fetches one by one, since a crop cuts through their blocks */
} atri_recast;

/* A 1x1 kernel with a stride reads only some pixels, and its input gradient writes only those. They are sliced out
 * before the product, or spread out after it. */
atri_recast atri_compact(atr_value convolution);

/* Where the filter is larger than all patches together, those are cheaper to rearrange than it is. They are unfolded
 * before the product, or folded after it. */
atri_recast atri_unfold(atr_value convolution);
atri_recast atri_fold(atr_value convolution);

/* Where a transposed convolution's taps and stride have a common factor, that many taps are more out features. */
atri_recast atri_depth_to_space(atr_value convolution);

#endif
