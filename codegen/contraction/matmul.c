/* A contraction with no window is a matrix product. The direct kernel computes one whose lhs runs along the depth, and
 * im2col's, which has no patches to gather then, computes one whose lhs is transposed. */
#include "codegen/contraction/strategy.h"

#include <math.h>

static const atri_strategy *kernel_for(const atri_problem *p) { return p->c.for_filter ? &atri_im2col : &atri_direct; }

static double cost(const atri_problem *p) { return p->c.rank ? INFINITY : kernel_for(p)->cost(p); }
static atr_value build(const atri_problem *p) { return kernel_for(p)->build(p); }

const atri_strategy atri_matmul = {"matmul", true, cost, build};
