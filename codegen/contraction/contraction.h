/* A contraction: what every convolution and dot becomes. It relates three row-major tensors,
 *
 *     x[batch, inputs..., groups, in]    w[taps..., in, groups, out]    y[batch, outputs..., groups, out]
 *
 * in which, on each axis, output q and tap t meet input (q * stride + t * dilation - low) / lhs_dilation,
 * if there is one: an lhs dilation puts holes between the inputs, as a strided layer's input gradient has.
 * It computes y from x and w, or w from x and y. Which of the two depends on cost, not on what the op was called. */
#ifndef ATRI_CONTRACTION_H
#define ATRI_CONTRACTION_H

#include "codegen/kernel.h"
#include "ir/build/build.h"

typedef struct atri_axis {
    int64_t inputs, taps, outputs;
    int64_t stride, dilation, low, lhs_dilation;
} atri_axis;

/* Where the elements of w lie. Its taps count as one row-major axis, which runs backwards if w is mirrored. */
typedef struct atri_filter_layout {
    int64_t tap, in, group, out;
} atri_filter_layout;

typedef struct atri_contraction {
    int rank;
    int for_filter;      /* it computes w; then no axis has an lhs dilation */
    atr_type given_type; /* of both operands */
    atr_type result_type;
    atr_type sum_type; /* f32, f64, s32 or s64 */
    int lanes;         /* of the sum's type, in one of the target's vectors */
    int64_t batch, groups, in, out;
    int64_t pixel;             /* elements between neighbours in x: groups * in, unless taps were merged into `in` */
    int planar_x, planar_y;    /* it is channels-first instead: [batch, groups, features, pixels...] */
    atri_filter_layout stored; /* unless it is all 0, w has this layout instead */
    atri_axis axes[ATRI_MAX_SPATIAL];
} atri_contraction;

static inline bool atri_is_planar(const atri_contraction *c, bool of_x) { return of_x ? c->planar_x : c->planar_y; }
int64_t atri_inputs(const atri_contraction *c); /* of one image */
int64_t atri_taps(const atri_contraction *c);
int64_t atri_pixels(const atri_contraction *c); /* outputs, in the whole batch */
int64_t atri_filter_size(const atri_contraction *c);
double atri_x_elements(const atri_contraction *c);
double atri_y_elements(const atri_contraction *c);
/* Under an lhs dilation, outputs that are this far apart use the same taps. It is 1 without one. */
int64_t atri_period(const atri_axis *axis);
/* The share of all taps of all outputs that meet an input, and not a hole of an lhs dilation. */
double atri_density(const atri_contraction *c);
bool atri_is_padded(const atri_axis *axis);
/* About what share of an axis' products meet no padding, where each tap also takes `overhang` outputs that do. */
double atri_unpadded_share(const atri_axis *axis, double overhang);
/* Likewise of all products, without overhang. */
double atri_unpadded_products(const atri_contraction *c);
double atri_flops(const atri_contraction *c);
/* Elements from one input, or output, to the next on each axis. Entry `rank` is the batch's. */
atr_dims atri_x_strides(const atri_contraction *c);
atr_dims atri_y_strides(const atri_contraction *c);
/* Likewise from one feature to the next. */
int64_t atri_x_feature_stride(const atri_contraction *c);
int64_t atri_y_feature_stride(const atri_contraction *c);
/* Likewise from one tap of w to the next. Entry `rank` is that of `in`. */
atr_dims atri_w_strides(const atri_contraction *c);
atri_filter_layout atri_filter_layout_of(const atri_contraction *c);

/* ---- Arranging operands, with ordinary ops. ---- */

/* Gives x, seen as `dims`, `low` and `high` zeros on one axis. */
atr_value atri_pad_axis(atr_value x, atr_dims dims, int axis, int64_t low, int64_t high);
/* Transposes x, seen as `dims`. It makes no op if no element moves. */
atr_value atri_reorder(atr_value x, atr_dims dims, atr_dims order);

/* Reshapes what x was before any reshape. */
atr_value atri_view(atr_value x, atr_dims dims);

/* Writes the last axis' padding into x as zeros, so that no tap needs a bounds check there. With x NULL, as when
 * planning, it only changes `c`. */
bool atri_can_pad_last_axis(const atri_contraction *c);
atr_value atri_pad_last_axis(atri_contraction *c, atr_value x);
/* The last axis' taps lie side by side in x, so they can become part of `in`, for a longer inner loop. That is free if
 * the axis has no padding. If it has, x is padded as above, which pays only where `in` is very short. */
bool atri_wants_merged_taps(const atri_contraction *c);
atr_value atri_merge_taps(atri_contraction *c, atr_value x);

/* w as [groups, panels, taps * in, width], in the sum's type: each panel has `width` of the columns. */
atr_value atri_pack_filter(const atri_contraction *c, atr_value w, int64_t width);
/* The sum of a kernel's partial results, which are on the first axis. */
atr_value atri_sum_parts(atr_value parts);

#endif
