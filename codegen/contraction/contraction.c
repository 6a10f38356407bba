/* A contraction's sizes, and the arrangements of its operands that strategies share. */
#include "codegen/contraction/contraction.h"

#include "ir/build/broadcast.h"
#include "ir/build/build.h"
#include "ir/eval/eval.h"
#include "support/integer.h"

#include <math.h>

int64_t atri_inputs(const atri_contraction *c) {
    int64_t inputs = 1;
    for (int i = 0; i < c->rank; i++) inputs *= c->axes[i].inputs;
    return inputs;
}

int64_t atri_taps(const atri_contraction *c) {
    int64_t taps = 1;
    for (int i = 0; i < c->rank; i++) taps *= c->axes[i].taps;
    return taps;
}

int64_t atri_pixels(const atri_contraction *c) {
    int64_t pixels = c->batch;
    for (int i = 0; i < c->rank; i++) pixels *= c->axes[i].outputs;
    return pixels;
}

int64_t atri_filter_size(const atri_contraction *c) { return atri_taps(c) * c->in * c->groups * c->out; }
double atri_x_elements(const atri_contraction *c) {
    return (double)c->batch * (double)atri_inputs(c) * (double)c->pixel;
}
double atri_y_elements(const atri_contraction *c) { return (double)(atri_pixels(c) * c->groups * c->out); }

int64_t atri_period(const atri_axis *axis) { return axis->lhs_dilation / gcd64(axis->lhs_dilation, axis->stride); }

double atri_density(const atri_contraction *c) {
    double density = 1;
    for (int i = 0; i < c->rank; i++) {
        const atri_axis *axis = &c->axes[i];
        int64_t common = gcd64(axis->lhs_dilation, gcd64(axis->stride, axis->dilation));
        density *= (double)common / (double)axis->lhs_dilation;
    }
    return density;
}

static int64_t high_padding(const atri_axis *axis) {
    int64_t last = (axis->outputs - 1) * axis->stride + (axis->taps - 1) * axis->dilation - axis->low;
    return last - (axis->inputs - 1) * axis->lhs_dilation;
}

bool atri_is_padded(const atri_axis *axis) { return axis->low > 0 || high_padding(axis) > 0; }

double atri_unpadded_share(const atri_axis *a, double overhang) {
    enum { SAMPLES = 16 };
    int64_t step = ceil_div(a->taps, SAMPLES), all = 0;
    double taken = 0;
    for (int64_t tap = step / 2; tap < a->taps; tap += step, all += a->outputs) {
        int64_t place = tap * a->dilation - a->low, end = (a->inputs - 1) * a->lhs_dilation + 1;
        int64_t inside = clamp64(ceil_div(end - place, a->stride), 0, a->outputs) -
                         clamp64(ceil_div(-place, a->stride), 0, a->outputs);
        if (inside) taken += fmin((double)inside + overhang, (double)a->outputs);
    }
    return fmax(taken, 1) / (double)all;
}

double atri_unpadded_products(const atri_contraction *c) {
    double share = 1;
    for (int i = 0; i < c->rank; i++) share *= atri_unpadded_share(&c->axes[i], 0);
    return share;
}

double atri_flops(const atri_contraction *c) {
    double products = (double)atri_pixels(c) * (double)atri_taps(c) * atri_density(c);
    return 2 * products * (double)c->groups * (double)c->in * (double)c->out;
}

static atr_dims strides(const atri_contraction *c, bool of_x) {
    atr_dims strides = {.count = c->rank + 1};
    int64_t features = of_x ? c->pixel : c->groups * c->out, stride = atri_is_planar(c, of_x) ? 1 : features;
    for (int i = c->rank - 1; i >= 0; i--) {
        strides.at[i] = stride;
        stride *= of_x ? c->axes[i].inputs : c->axes[i].outputs;
    }
    strides.at[c->rank] = atri_is_planar(c, of_x) ? stride * features : stride;
    return strides;
}

atr_dims atri_x_strides(const atri_contraction *c) { return strides(c, true); }
atr_dims atri_y_strides(const atri_contraction *c) { return strides(c, false); }
int64_t atri_x_feature_stride(const atri_contraction *c) { return c->planar_x ? atri_inputs(c) : 1; }
int64_t atri_y_feature_stride(const atri_contraction *c) { return c->planar_y ? atri_pixels(c) / c->batch : 1; }

atri_filter_layout atri_filter_layout_of(const atri_contraction *c) {
    int64_t row = c->groups * c->out;
    return c->stored.tap ? c->stored : (atri_filter_layout){c->in * row, row, c->out, 1};
}

atr_dims atri_w_strides(const atri_contraction *c) {
    atr_dims strides = {.count = c->rank + 1};
    int64_t stride = atri_filter_layout_of(c).tap;
    for (int i = c->rank - 1; i >= 0; i--) {
        strides.at[i] = stride;
        stride *= c->axes[i].taps;
    }
    strides.at[c->rank] = atri_filter_layout_of(c).in;
    return strides;
}

atr_value atri_view(atr_value x, atr_dims dims) { return atri_as_dims(atri_before_reshapes(x), dims); }

atr_value atri_pad_axis(atr_value x, atr_dims dims, int axis, int64_t low, int64_t high) {
    atr_dims lows = atri_dims_fill(dims.count, 0), highs = lows;
    lows.at[axis] = low;
    highs.at[axis] = high;
    x = atri_view(x, dims);
    return low || high ? atr_pad(x, atr_scalar(x->graph, atri_type(x), 0), lows, highs, ATR_NO_DIMS) : x;
}

atr_value atri_reorder(atr_value x, atr_dims dims, atr_dims order) {
    if (!atri_keeps_order(&dims, &order)) return atr_transpose(atri_view(x, dims), order);
    return atri_view(x, atri_dims_pick(&dims, &order));
}

atr_value atri_pad_last_axis(atri_contraction *c, atr_value x) {
    atri_axis *axis = &c->axes[c->rank - 1];
    int64_t low = max64(axis->low, 0), high = max64(high_padding(axis), 0), row = axis->inputs * c->pixel;
    if (x) x = atri_pad_axis(x, ATR_DIMS(x->shape->elements / row, row), 1, low * c->pixel, high * c->pixel);
    axis->inputs += low + high;
    axis->low -= low;
    return x;
}

bool atri_can_pad_last_axis(const atri_contraction *c) {
    enum { SLACK = 1024 };
    const atri_axis *axis = &c->axes[c->rank - 1];
    return axis->lhs_dilation == 1 && max64(axis->low, 0) + max64(high_padding(axis), 0) <= 2 * axis->inputs + SLACK;
}

bool atri_wants_merged_taps(const atri_contraction *c) {
    enum { SHORT_LOOP = 12 };
    if (!c->rank || c->groups > 1) return false;
    const atri_axis *axis = &c->axes[c->rank - 1];
    return axis->taps > 1 && axis->dilation == 1 && atri_can_pad_last_axis(c) &&
           (c->in < SHORT_LOOP || !atri_is_padded(axis));
}

atr_value atri_merge_taps(atri_contraction *c, atr_value x) {
    x = atri_pad_last_axis(c, x);
    c->in *= c->axes[c->rank - 1].taps;
    c->axes[c->rank - 1].taps = 1;
    return x;
}

atr_value atri_pack_filter(const atri_contraction *c, atr_value w, int64_t width) {
    int64_t depth = atri_taps(c) * c->in, panels = ceil_div(c->out, width);
    atr_value padded = atri_pad_axis(w, ATR_DIMS(depth, c->groups, c->out), 2, 0, panels * width - c->out);
    atr_value packed = atri_reorder(padded, ATR_DIMS(depth, c->groups * panels, width), ATR_DIMS(1, 0, 2));
    return atri_as_type(packed, c->sum_type);
}

atr_value atri_sum_parts(atr_value parts) {
    return atri_dim(parts, 0) == 1 ? parts : atri_reduce_with(parts, ATRI_ADD, ATR_DIMS(0));
}
