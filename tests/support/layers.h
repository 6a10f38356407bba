/* Convolution layers, written in one line each. */
#ifndef TESTS_LAYERS_H
#define TESTS_LAYERS_H

#include "atrous.h"

typedef struct layer {
    int64_t batch, size[3], in, out, kernel[3]; /* unused axes are 0 */
    atr_conv_options options;
    atr_type type;  /* f32 if not set */
    bool taps_last; /* w and its gradient are [out, in, taps...], as in PyTorch */
} layer;

enum { FORWARD = 1, INPUT_GRADIENT = 2, FILTER_GRADIENT = 4, ALL_PASSES = 7 };

/* Its parameters are x, w and dy, and its results are those of `passes`, in that order. */
atr_graph *layer_graph(layer l, int passes);

#endif
