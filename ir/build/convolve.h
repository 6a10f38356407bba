/* Building blocks for the passes that make convolutions. */
#ifndef ATRI_CONVOLVE_H
#define ATRI_CONVOLVE_H

#include "ir/build/build.h"

/* A convolution whose result has the element type `type`. */
atr_value atri_convolve(atr_value lhs, atr_value rhs, const atri_convolution *convolution, atr_type type);

/* Takes the groups out of one axis and puts them in front of another: [G * a, b] becomes [a, G * b]. */
atr_value atri_move_groups(atr_value x, int64_t groups, int64_t from, int64_t to);

/* The layout with each axis `a` renumbered as `numbers[a]`. */
atri_layout atri_relabel(atri_layout layout, int64_t spatial_count, const atr_dims *numbers);

#endif
