/* Merging the phases of a stride, or of an lhs dilation, into the features: space to depth.
 *
 *     x    a b c d e f          x'   a c e        A stride of 2 and 4 taps become a stride of 1 and 2 taps, over twice
 *     w    1 2 3 4                   b d f        the in features. An lhs dilation multiplies the out features instead.
 *
 * All phases then share their points, so the matrix products add them up, and one inverse transform serves them all.
 * That pays where features are few, as in a network's first layer. The kernel gathers x and scatters y itself. Only the
 * filter is rearranged here, with zeros for the taps that a phase lacks, which is why the guard reads the given one. */
#include "codegen/contraction/winograd/winograd.h"

#include "ir/build/build.h"

int64_t atri_merged_phases(const atri_axis *given) {
    return given->lhs_dilation > 1 ? given->lhs_dilation : min64(given->stride, given->taps);
}

/* Under an lhs dilation, the zeros before the first tap that let all phases start at the same input. */
static int64_t leading_zeros(const atri_axis *given) {
    return given->lhs_dilation - 1 - floor_mod(given->low, given->lhs_dilation);
}

bool atri_merge_phases(const atri_contraction *given, atri_contraction *c) {
    *c = *given;
    for (int i = 0; i < c->rank; i++) {
        atri_axis *a = &c->axes[i];
        int64_t phases = atri_merged_phases(a), taps = ceil_div(a->taps + leading_zeros(a), phases);
        if ((a->stride > 1) + (a->lhs_dilation > 1) + (a->dilation > 1) > 1 || phases > ATRI_MAX_POINTS) return false;
        if (a->stride > 1) {
            c->in *= phases;
            *a = (atri_axis){ceil_div(a->inputs, a->stride), taps, a->outputs, 1, 1, 0, 1};
        } else if (a->lhs_dilation > 1) {
            c->out *= phases;
            *a = (atri_axis){a->inputs, taps, ceil_div(a->outputs, phases), 1, 1, -ceil_div(-a->low, phases), 1};
        }
    }
    c->pixel = c->groups * c->in;
    return (c->in > given->in) != (c->out > given->out);
}

/* On the way from the given filter to the merged one, the taps are [before, this axis, after]. The phases of the later
 * axes have joined the features, and those of this axis go just before them. */
typedef struct step {
    int64_t before, taps, phases, after, features;
} step;

static step step_for(const atri_winograd_schedule *s, int axis) {
    const atri_contraction *given = &s->given;
    bool joins_in = s->c.in > given->in;
    step at = {1, s->c.axes[axis].taps, atri_merged_phases(&given->axes[axis]),
               joins_in ? 1 : given->in * given->groups,
               joins_in ? given->in * given->groups * given->out : given->out};
    for (int i = 0; i < axis; i++) at.before *= given->axes[i].taps;
    for (int i = axis + 1; i < given->rank; i++) {
        at.after *= s->c.axes[i].taps;
        at.features *= atri_merged_phases(&given->axes[i]);
    }
    return at;
}

atr_value atri_merge_filter(const atri_winograd_schedule *s, atr_value w) {
    for (int i = s->c.rank - 1; i >= 0; i--) {
        step at = step_for(s, i);
        int64_t taps = s->given.axes[i].taps, low = leading_zeros(&s->given.axes[i]);
        w = atri_pad_axis(w, ATR_DIMS(at.before, taps, at.after * at.features), 1, low,
                          at.taps * at.phases - taps - low);
        w = atri_reorder(w, ATR_DIMS(at.before * at.taps, at.phases, at.after, at.features), ATR_DIMS(0, 2, 1, 3));
    }
    return w;
}

atr_value atri_split_filter(const atri_winograd_schedule *s, atr_value w) {
    for (int i = 0; i < s->c.rank; i++) {
        step at = step_for(s, i);
        int64_t taps = at.taps * at.phases;
        w = atri_reorder(w, ATR_DIMS(at.before * at.taps, at.after, at.phases, at.features), ATR_DIMS(0, 2, 1, 3));
        w = atri_pad_axis(w, ATR_DIMS(at.before, taps, at.after * at.features), 1, 0, s->given.axes[i].taps - taps);
    }
    return w;
}
