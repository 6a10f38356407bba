/* From a block of products to results: the inverse transforms, the guard and any epilogue. */
#include "codegen/contraction/epilogue.h"
#include "codegen/contraction/winograd/writer.h"

/* Turns the last point of a row of products into the guard's floors. The noise has two parts. The transforms round in
 * proportion to the operands' magnitudes. And a point's running sum drifts where its terms are alike, by up to a
 * quarter of a rounding of its own size for each term. */
static void find_floors(const writer *w, atri_ptr products, atri_ptr floors, int64_t channels) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    int64_t lanes = s->c.lanes, whole = channels / lanes * lanes;
    int64_t chain =
        s->c.for_filter ? s->block_tiles + s->task_tiles / s->block_tiles : s->block_in + atri_winograd_in_blocks(s);
    double roundings = (double)((s->c.for_filter ? 2 : 3) + s->uses_amx) * s->growth,
           drift = (double)chain / 4 * atri_rounding(floors.type);
    for (int last = 0; last < 2; last++) {
        ATRI_FOR (e, i, atri_index(e, last ? whole : 0), atri_index(e, last ? channels : whole), lanes) {
            atri_reg product = atri_load(e, atri_at(e, products, i, 1), (int)lanes);
            atri_reg size = atri_load(e, atri_at(e, w->sizes, i, 1), (int)lanes);
            atri_reg floor =
                atri_fma(e, size, atri_like(size, drift), atri_noise_floor(e, floors.type, product, roundings));
            atri_store_first(e, atri_at(e, floors, i, 1), floor, (int)(last ? channels - whole : lanes));
        }
    }
}

/* Each point is a stream of its own. Where they have left L2, short rows do not get the hardware's prefetchers going.
 */
static atri_grid product_grid(const writer *w, atri_ptr row, int64_t point) {
    enum { SHORT_ROW = 5 * ATRI_LINE_BYTES };
    atri_grid grid = atri_point_grid(w, row, point);
    int64_t size = atri_type_bytes(row.type);
    if (w->at.y_row * size <= SHORT_ROW && w->at.points * point * size > w->e->target->l2_bytes / 2)
        grid.ahead = w->at.y_row;
    return grid;
}

/* A visit to each pixel of a tile of y that is inside the image. */
typedef struct visit {
    const writer *w;
    const atri_grid *tile;
    void (*action)(const struct visit *v, atri_reg number); /* which is the pixel's, in its tile */
    atri_guarded pixel;
    atri_ptr list;
    atri_var length;
    atri_finisher finisher;
} visit;

static void visit_pixels(visit v, int axis, atri_reg number) {
    atri_emitter *e = v.w->e;
    if (axis == v.w->s->c.rank) {
        v.action(&v, number);
        return;
    }
    int64_t spacing = v.tile->axes[axis].spacing, stride = v.tile->axes[axis].stride, outputs = v.w->s->outputs[axis];
    atri_ptr first = atri_at(e, v.pixel.values, v.tile->axes[axis].origin, stride);
    atri_reg left = atri_sub(e, atri_index(e, v.tile->axes[axis].limit + spacing - 1), v.tile->axes[axis].origin);
    ATRI_FOR (e, i, atri_index(e, 0), atri_lesser(e, atri_div(e, left, atri_index(e, spacing)), atri_index(e, outputs)),
              1) {
        v.pixel.values = atri_at(e, first, i, spacing * stride);
        visit_pixels(v, axis + 1, atri_step_by(e, i, number, outputs));
    }
}

/* Appends the pixel to the list if it has suspects. It takes no branch for that. */
static void list_suspect(const visit *v, atri_reg number) {
    atri_emitter *e = v->w->e;
    atri_reg found = atri_cast(e, atri_has_suspects(e, &v->w->s->given, &v->pixel), ATR_PRED, ATR_S64);
    atri_store(e, atri_at(e, v->list, atri_get(e, v->length), 1), atri_cast(e, number, ATR_S64, v->list.type));
    atri_set(e, v->length, atri_add(e, atri_get(e, v->length), found));
}

static void finish_vector(const visit *v, atri_reg number) {
    (void)number;
    atri_ptr at = v->pixel.values;
    atri_reg sums = atri_load_first(v->w->e, at, v->finisher.lanes, v->finisher.count);
    atri_finish(v->w->e, at.type, &(atri_finished){v->finisher, at, sums}, 1);
}

/* The guard must see the sums themselves, so an epilogue takes them from L1. */
static void apply_epilogue(const writer *w, const atri_grid *tile, int64_t channels) {
    atri_emitter *e = w->e;
    int64_t lanes = w->s->c.lanes, whole = channels / lanes * lanes;
    atri_reg first = atri_channel_of(e, tile->base);
    for (int last = 0; last < 2; last++) {
        ATRI_FOR (e, i, atri_index(e, last ? whole : 0), atri_index(e, last ? channels : whole), lanes) {
            visit v = {w, tile, finish_vector, {.values = atri_at(e, tile->base, i, 1)}};
            v.finisher =
                atri_finisher_for(e, atri_add(e, first, i), 0, (int)lanes, (int)(last ? channels - whole : lanes));
            visit_pixels(v, 0, atri_index(e, 0));
        }
    }
}

static void correct_groups(const writer *w, atri_guarded pixel) {
    atri_emitter *e = w->e;
    const atri_contraction *c = &w->s->given;
    pixel.channels /= w->s->task_groups;
    ATRI_RANGE (e, group, w->s->task_groups) {
        pixel.values = atri_at(e, pixel.values, group, c->out);
        pixel.floors = atri_at(e, pixel.floors, group, c->out);
        pixel.x = atri_at(e, pixel.x, group, c->in * atri_x_feature_stride(c));
        pixel.other = atri_at(e, pixel.other, group, atri_filter_layout_of(c).group);
        ATRI_IF (e, w->s->task_groups > 1 ? atri_has_suspects(e, c, &pixel) : atri_bits(e, ATR_PRED, 0, 1))
            atri_correct(e, c, &pixel, NULL);
    }
}

static void guard_tile(const writer *w, const atri_grid *tile, atri_guarded pixel) {
    atri_emitter *e = w->e;
    int64_t pixels = 1;
    for (int axis = 0; axis < w->s->c.rank; axis++) pixels *= w->s->outputs[axis];
    atri_ptr list = atri_stack(e, ATR_U16, pixels);
    atri_var length = atri_variable(e, atri_index(e, 0));
    visit_pixels((visit){w, tile, list_suspect, pixel, list, length}, 0, atri_index(e, 0));
    ATRI_FOR (e, i, atri_index(e, 0), atri_get(e, length), 1) {
        atri_reg number = atri_cast(e, atri_load(e, atri_at(e, list, i, 1), 0), list.type, ATR_S64);
        for (int axis = w->s->c.rank - 1; axis >= 0; axis--) {
            atri_reg place = atri_take_digit(e, &number, w->s->outputs[axis]);
            pixel.places[axis] = atri_step_by(e, tile->axes[axis].origin, place, tile->axes[axis].spacing);
            pixel.values = atri_at(e, pixel.values, pixel.places[axis], tile->axes[axis].stride);
        }
        correct_groups(w, pixel);
    }
}

/* For so many channels of one phase, from out feature `out` on. */
static void finish_tile(const writer *w, const block *b, atri_reg tile, atri_ptr products, atri_reg out,
                        int64_t channels) {
    atri_emitter *e = w->e;
    const atri_contraction *c = &w->s->given;
    atri_grid from = product_grid(w, products, w->at.y_point), to = atri_tile_grid(w, b, false, tile, out);
    from.padded = w->s->c.out == c->out; /* or else other phases follow */
    atri_emit_inverse_transform(e, &w->y, &from, &to, channels, w->sizes);
    if (!from.padded) out = atri_take_digit(e, &out, c->out);
    atri_guarded pixels = {.values = to.base,
                           .floors = atri_offset(e, products, (w->at.points - 1) * w->at.y_point),
                           .channels = channels,
                           .x = atri_image_grid(w, true, image_buffer(e, w->s, true), tile, atri_index(e, 0)).base,
                           .other =
                               atri_filter_at(e, c, atri_buffer(e, 1, c->given_type), atri_index(e, 0), w->group, out),
                           .other_varies = true};
    find_floors(w, pixels.floors, pixels.floors, channels);
    guard_tile(w, &to, pixels);
    if (e->epilogue) apply_epilogue(w, &to, channels);
}

void atri_winograd_finish_y(const writer *w, const block *b) {
    atri_emitter *e = w->e;
    int64_t channels = min64(b->channels, w->s->given.out);
    ATRI_FOR (e, i, b->first, b->end, 1) {
        atri_reg tile = atri_add(e, b->tile, i);
        ATRI_FOR (e, k, atri_index(e, 0), atri_index(e, b->channels), channels)
            finish_tile(w, b, tile, atri_at(e, b->y, atri_step_by(e, k, i, w->at.y_row), 1), atri_add(e, b->out, k),
                        w->s->task_groups * channels);
        atri_move_band(w, b, false, tile);
    }
}

/* A w that is complete is guarded here, while it is in cache. */
static void finish_in_feature(const writer *w, const block *b, const filter_view *result, atri_reg k) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    atri_ptr buffers[] = {image_buffer(e, s, true), image_buffer(e, s, false), result->base};
    atri_grid from = product_grid(w, atri_at(e, b->w, k, w->at.y_row), w->at.w_point);
    atri_grid to = atri_tap_grid(w, result, atri_add(e, b->in, k), b->out);
    atri_emit_inverse_transform(e, &w->w, &from, &to, b->channels, w->sizes);
    atri_ptr last = atri_offset(e, from.base, (w->at.points - 1) * w->at.w_point);
    find_floors(w, last,
                atri_winograd_guards_later(s) ? atri_offset(e, to.base, s->c.axes[0].taps * to.axes[0].stride) : last,
                b->channels);
    if (!atri_winograd_guards_later(s))
        atri_guard_taps(e, &result->c, buffers, last, atri_add(e, b->in, k), w->group, b->out, b->channels);
}

void atri_winograd_finish_w(const writer *w, const block *b) {
    atri_emitter *e = w->e;
    atri_ptr result =
        atri_at(e, atri_buffer(e, result_buffer(w->s), w->s->c.sum_type), b->part, atri_winograd_part_size(w->s));
    int64_t ins = atri_winograd_staged_ins(w->s);
    ATRI_FOR (e, first, b->first, b->end, ins) {
        filter_view view = atri_view_filter(w, result, atri_add(e, b->in, first), b->out);
        ATRI_RANGE (e, k, ins) finish_in_feature(w, b, &view, atri_add(e, first, k));
        atri_move_filter(w, result, atri_add(e, b->in, first), b->out, b->channels);
    }
}
