/* Where the tiles of x and y lie, and those of their transforms. */
#include "codegen/contraction/winograd/writer.h"

enum { TILES_AHEAD = 1 }; /* how far transforms prefetch */

atri_grid atri_point_grid(const writer *w, atri_ptr base, int64_t stride) {
    atri_grid grid = {base, .padded = true};
    for (int i = w->s->c.rank - 1; i >= 0; i--) {
        grid.axes[i].stride = stride;
        stride *= w->s->points[i];
    }
    return grid;
}

/* Moves an axis of a tile from the merged image to one phase of the given one. */
static void enter_phase(atri_emitter *e, atri_grid *grid, int i, const atri_axis *given, bool of_x, atri_reg *phases) {
    int64_t step = of_x ? given->stride : given->lhs_dilation;
    if (step == 1) return;
    atri_reg phase = atri_take_digit(e, phases, atri_merged_phases(given));
    /* The taps of a dilated layer run against its outputs, and so do the phases of its merged filter. */
    phase = of_x ? atri_plus(e, phase, -given->low) : atri_sub(e, atri_index(e, step - 1), phase);
    grid->axes[i].origin = atri_step_by(e, phase, grid->axes[i].origin, step);
    grid->axes[i].spacing = step;
}

atri_grid atri_image_grid(const writer *w, bool of_x, atri_ptr base, atri_reg tile, atri_reg feature) {
    atri_emitter *e = w->e;
    const atri_contraction *c = &w->s->given;
    atr_dims strides = of_x ? atri_x_strides(c) : atri_y_strides(c);
    atri_grid grid = {.outside = {(of_x || c->for_filter ? w->zeros : w->spare).address, base.type}};
    bool merges = atri_winograd_merges(w->s);
    atri_reg phases = feature, channel = merges ? atri_take_digit(e, &phases, of_x ? c->in : c->out) : feature;
    for (int i = c->rank - 1; i >= 0; i--) {
        const atri_filtering *f = &w->axes[i];
        atri_reg place = atri_take_digit(e, &tile, f->tiles);
        atri_reg origin = atri_take_digit(e, &place, min64(f->spacing, c->axes[i].outputs));
        origin = atri_step_by(e, origin, place, f->spacing * atri_winograd_advance(w->s, i, of_x));
        grid.axes[i].origin = atri_plus(e, origin, of_x ? f->first_input : 0);
        grid.axes[i].stride = strides.at[i];
        grid.axes[i].spacing = f->spacing;
        grid.axes[i].limit = of_x ? c->axes[i].inputs : c->axes[i].outputs;
        if (merges) enter_phase(e, &grid, i, &c->axes[i], of_x, &phases);
    }
    int last = c->rank - 1;
    int64_t advance = grid.axes[last].spacing * atri_winograd_advance(w->s, last, of_x);
    grid.ahead = strides.at[last] * (c->axes[last].dilation > 1 ? 2 : advance * TILES_AHEAD);
    grid.base = atri_at(e, atri_at(e, base, tile, strides.at[c->rank]),
                        atri_step_by(e, channel, w->group, of_x ? c->in : c->out),
                        of_x ? atri_x_feature_stride(c) : atri_y_feature_stride(c));
    return grid;
}
