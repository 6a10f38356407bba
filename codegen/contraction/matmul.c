/* The matmul strategy, for a contraction with no window: a dot, a 1x1 kernel, or one that covers the whole image.
 *
 *     for group, for m, for n:  y[m, n] = sum over k of x[m, k] * w[k, n]        with direct's kernel
 *     for group, for k, for n:  w[k, n] = sum over m of x[m, k] * y[m, n]        with im2col's, which gathers nothing
 *
 * It is a strategy of its own so that profiles, and --strategy, can tell matrix products from convolutions. */
#include "codegen/contraction/strategy.h"

static const atri_strategy *delegate(const atri_problem *p) {
    if (p->c.rank) return NULL;
    return p->c.for_filter ? &atri_im2col : &atri_direct;
}

const atri_strategy atri_matmul = {"matmul", .exact = true, .delegate = delegate};
