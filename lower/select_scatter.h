/* Legalizing select-and-scatter, which is the gradient of max pooling. */
#ifndef ATRI_SELECT_SCATTER_H
#define ATRI_SELECT_SCATTER_H

#include "ir/graph.h"

/* The same result, from a reduce-window and elementwise ops or a scatter. */
atr_value atri_expand_select_scatter(atr_value node);

#endif
