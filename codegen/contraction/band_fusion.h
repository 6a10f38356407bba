/* Running consecutive layers band by band, so that the large tensors between them never leave the cache.
 *
 * In inference, an inverted residual block widens its features sixfold, filters them, and narrows them again. One task
 * of the fused kernel makes a few rows of the last layer's result, from just those rows of the others' that they need.
 * Each layer keeps its own code, so no bit changes. A row that two bands need is computed in both. */
#ifndef ATRI_BAND_FUSION_H
#define ATRI_BAND_FUSION_H

#include "codegen/contraction/strategy.h"

/* A strategy offers this with a fine schedule for y, which gives the same bits as its kernel's in so many `tasks` of
 * a row or so. `describe` is that of its atri_divider. `c` has the shapes of x and y, and both are channels-last. */
void atri_offer_bands(const atri_problem *problem, const atri_contraction *c, atri_kernel *kernel,
                      const void *fine_schedule, int64_t tasks, void (*describe)(const atri_problem *, atri_kernel *));

/* Fuses each run of kernels that offer it, where each one's result is large and is only the next one's x. */
const atri_function *atri_fuse_bands(const atri_function *function, const atri_target *target);

#endif
