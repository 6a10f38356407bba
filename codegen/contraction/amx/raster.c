/* Laying a contraction's pixels out in a raster. */
#include "codegen/contraction/amx/raster.h"

#include "support/integer.h"

/* Sets the axis up, and returns its halo. */
static int64_t lay_out(const atri_axis *a, bool unfolded, atri_raster_axis *x, atri_raster_axis *y, int64_t *extent) {
    int64_t holes = a->lhs_dilation, outputs = ceil_div(a->outputs, holes);
    *y = (atri_raster_axis){min64(holes, a->outputs), 0, 1, holes};
    int64_t first = ceil_div(-a->low, holes);
    int64_t span = max64(floor_div(y->planes - 1 + (a->taps - 1) * a->dilation - a->low, holes) - first, 0);
    *x = unfolded ? (atri_raster_axis){span / a->dilation + 1, first, a->dilation, a->stride}
                  : (atri_raster_axis){min64(a->stride, span + 1), first, 1, a->stride};
    int64_t halo = unfolded ? 0 : span / a->stride;
    /* The places at each end that are padding in every plane. */
    int64_t leading = ceil_div(-(first + x->planes - 1), a->stride);
    int64_t trailing = outputs + halo - ceil_div(a->inputs - first, a->stride);
    *extent = outputs + halo - clamp64(min64(leading, trailing), 0, halo);
    return halo;
}

atri_raster atri_raster_of(const atri_contraction *c, int64_t unfolded) {
    atri_raster r = {.unfolded = unfolded, .planes = 1, .phases = 1};
    int64_t last = c->batch - 1;
    for (int i = 0; i < c->rank; i++) {
        int64_t halo = lay_out(&c->axes[i], unfolded >> i & 1, &r.x[i], &r.y[i], &r.extents[i]);
        r.halo = r.halo * r.extents[i] + halo;
        last = last * r.extents[i] + (c->axes[i].outputs - 1) / r.y[i].step;
        r.planes *= r.x[i].planes;
        r.phases *= r.y[i].planes;
    }
    r.positions = last + 1;
    return r;
}

bool atri_find_tap(const atri_contraction *c, const atri_raster *r, int64_t phase, int64_t tap, int64_t *plane,
                   int64_t *offset) {
    *plane = *offset = 0;
    for (int64_t i = c->rank - 1, planes = 1, positions = 1; i >= 0; i--) {
        const atri_axis *a = &c->axes[i];
        int64_t dilated = phase % r->y[i].planes + tap % a->taps * a->dilation - a->low;
        if (floor_mod(dilated, a->lhs_dilation)) return false;
        int64_t shift = dilated / a->lhs_dilation - r->x[i].first;
        bool unfolded = r->unfolded >> i & 1;
        *plane += planes * (unfolded ? shift / a->dilation : shift % a->stride);
        *offset += positions * (unfolded ? 0 : shift / a->stride);
        phase /= r->y[i].planes;
        tap /= a->taps;
        planes *= r->x[i].planes;
        positions *= r->extents[i];
    }
    return true;
}

int64_t atri_outputs_before(const atri_contraction *c, const atri_raster *r, int64_t position) {
    int64_t before = 0, size = 1;
    for (int i = c->rank - 1; i >= 0; i--) {
        int64_t place = position % r->extents[i], outputs = c->axes[i].outputs;
        before = place < outputs ? place * size + before : outputs * size;
        position /= r->extents[i];
        size *= outputs;
    }
    return min64(position * size + before, atri_pixels(c));
}

static atri_reg like(atri_reg vector, int64_t constant) { return atri_like_bits(vector, (uint64_t)constant); }

static atri_reg is_below(atri_emitter *e, atri_reg places, int64_t limit) {
    return atri_compare_unsigned(e, places, ATR_LT, like(places, limit));
}

void atri_list_pixels(atri_emitter *e, const atri_contraction *c, const atri_raster *r, const atri_pixel_table *table,
                      atri_reg first) {
    enum { LANES = 32 };
    const atri_raster_axis *axes = table->of_x ? r->x : r->y;
    atr_dims strides = table->of_x ? atri_x_strides(c) : atri_y_strides(c);
    ATRI_FOR (e, entry, atri_index(e, 0), atri_index(e, table->count), LANES) {
        atri_reg rest = atri_cast(e, atri_add(e, first, entry), ATR_S64, ATR_S32), pixels[ATRI_MAX_SPATIAL];
        rest = atri_add(e, rest, atri_ramp(e, ATR_S32, LANES, 1));
        atri_reg offsets = like(rest, 0);
        for (int i = c->rank - 1; i >= 0; i--) {
            atri_reg whole = rest;
            rest = atri_binary(e, ATRI_OVER_UNSIGNED, whole, like(rest, r->extents[i]));
            atri_reg place = atri_sub(e, whole, atri_mul(e, rest, like(rest, r->extents[i])));
            pixels[i] = atri_add(e, atri_mul(e, place, like(place, axes[i].step)), like(place, axes[i].first));
            offsets = atri_add(e, offsets, atri_mul(e, pixels[i], like(place, strides.at[i])));
        }
        offsets =
            atri_cast(e, atri_add(e, offsets, atri_mul(e, rest, like(rest, strides.at[c->rank]))), ATR_S32, ATR_S64);
        atri_ptr corners = atri_at(e, table->tensor, offsets, 1);
        ATRI_RANGE (e, plane, table->of_x ? r->planes : r->phases) {
            atri_reg digits = plane, real = is_below(e, rest, c->batch), offset = atri_index(e, 0);
            for (int i = c->rank - 1; i >= 0; i--) {
                atri_reg shift = atri_times(e, atri_take_digit(e, &digits, axes[i].planes), axes[i].plane_step);
                atri_reg pixel = atri_add(e, pixels[i], atri_cast(e, shift, ATR_S64, ATR_S32));
                real = atri_and(e, real, is_below(e, pixel, table->of_x ? c->axes[i].inputs : c->axes[i].outputs));
                offset = atri_step_by(e, offset, shift, strides.at[i]);
            }
            atri_store(e, atri_at(e, table->entries, atri_step_by(e, entry, plane, table->count), 1),
                       atri_choose(e, real, atri_at(e, corners, offset, 1), table->outside).address);
        }
    }
}
