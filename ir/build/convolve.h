/* Building blocks for the passes that make convolutions. */
#ifndef ATRI_CONVOLVE_H
#define ATRI_CONVOLVE_H

#include "ir/build/build.h"

/* A convolution whose result has the element type `type`. */
atr_value atri_convolve(atr_value lhs, atr_value rhs, const atri_convolution *convolution, atr_type type);

/* Takes the groups out of one axis and puts them in front of another: [G * a, b] becomes [a, G * b]. */
atr_value atri_move_groups(atr_value x, int64_t groups, int64_t from, int64_t to);

/* Under an lhs dilation, a *block* of neighbouring windows may meet the same inputs. This is the largest, or 1. */
int64_t atri_window_block(const atri_window_axis *axis);
/* A shorter window with one output for each block, wherever that meets an input. */
atri_window_axis atri_window_of_blocks(const atri_window_axis *axis, int64_t block);
/* How many more outputs a window has at one end, given its padding there, than those that meet an input. */
static inline int64_t atri_idle_outputs(const atri_window_axis *axis, int64_t padding) {
    return padding - (axis->size - 1);
}

/* The layout with each axis `a` renumbered as `numbers[a]`. */
atri_layout atri_relabel(atri_layout layout, int64_t spatial_count, const atr_dims *numbers);

#endif
