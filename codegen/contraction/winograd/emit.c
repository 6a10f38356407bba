/* The kernels of Winograd's strategy. It transforms tiles of both operands, and is left with one small matrix product
 * for each point of a transformed tile. Capitals are transformed tensors.
 *
 *     for y:  for block of tiles, for block of out
 *                 for block of in
 *                     X = transform(x), W = transform(w)
 *                     for point: Y[point][tiles, out] += X[point][tiles, in] * W[point][in, out]
 *                 y = inverse transform(Y), and guard it
 *
 *     for w:  for block of in and of out, for range of tiles
 *                 for block of tiles in the range
 *                     X = transform(x), Y = transform(y)
 *                     for point: W[point][in, out] += transposed X[point][tiles, in] * Y[point][tiles, out]
 *                 part[range] = inverse transform(W)
 *             w = the sum of the parts, and guard it
 *
 * A task keeps its transformed blocks in scratch, so they never reach memory. The exception is a filter that is small
 * or fixed, which is transformed once beforehand. toom.c makes the matrices, transform.c applies them, and plan.c
 * chooses the tiles and blocks. The last point holds the magnitudes for guard.h.
 *
 * On many cores, tasks may share out a block's points. Their products then go to memory, and a second kernel makes the
 * inverse transforms. */
#include "codegen/contraction/winograd/winograd.h"

#include "codegen/contraction/epilogue.h"
#include "support/integer.h"

typedef atri_winograd_schedule schedule;

enum { TILES_AHEAD = 1, FEATURES_AHEAD = 3 }; /* how far transforms prefetch, in images and in the filter */

typedef struct writer {
    atri_emitter *e;
    const schedule *s;
    atri_winograd_layout at;
    atri_filtering axes[ATRI_MAX_TRANSFORM_RANK];
    atri_transform x, w, y;
    atri_ptr sizes; /* of the points of the last inverse transform */
    atri_reg group;
    atri_reg first_point, end_point; /* of the task */
} writer;

int64_t atri_winograd_part_size(const schedule *s) {
    return (atri_taps(&s->c) + (atri_winograd_parts(s) > 1)) * s->c.in * s->c.groups * s->c.out;
}

/* For y, the kernel's buffers are x, w, then W if the graph has that, and y. A handed buffer, which comes last, has W
 * if that is handed, and then the products. */
static bool takes_filter(const schedule *s) { return s->shares_filter && !s->hands_filter; }

static atri_ptr handed(atri_emitter *e, const schedule *s) {
    return atri_buffer(e, 3 + takes_filter(s), s->c.sum_type);
}

static atri_ptr y_buffer(atri_emitter *e, const schedule *s) {
    return s->c.for_filter ? atri_buffer(e, 1, s->c.given_type) : atri_buffer(e, 2 + takes_filter(s), s->c.result_type);
}

static void start(writer *w, atri_emitter *e, const schedule *s) {
    *w = (writer){e, s, atri_winograd_layout_of(s)};
    w->x.rank = s->c.rank;
    w->x.lanes = s->c.lanes;
    w->x.temporary = atri_scratch(e, w->at.temporary, s->c.sum_type);
    w->x.norm = ATRI_TOTAL;
    w->w = w->y = w->x;
    w->x.norm = ATRI_LARGEST;
    w->sizes = atri_scratch(e, w->at.sizes, s->c.sum_type);
    for (int i = 0; i < s->c.rank; i++) {
        atri_filtering *f = &w->axes[i];
        atri_filtering_for(&s->c.axes[i], (int)s->outputs[i], f);
        w->x.matrices[i] = f->x;
        w->w.matrices[i] = s->c.for_filter ? atri_transposed(&f->w) : f->w;
        w->y.matrices[i] = s->c.for_filter ? f->y : atri_transposed(&f->y);
    }
}

/* The handed block of products that a task's features and part lie in. */
static atri_ptr handed_block(const writer *w, atri_reg part, atri_reg in, atri_reg out) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    atri_reg number = atri_step_by(e, w->group, part, s->c.groups);
    if (s->c.for_filter)
        number = atri_step_by(e, atri_div(e, in, atri_index(e, s->block_in)), number, atri_winograd_in_blocks(s));
    number = atri_step_by(e, atri_div(e, out, atri_index(e, s->block_out)), number, atri_winograd_out_blocks(s));
    atri_ptr blocks = atri_offset(e, handed(e, s), s->hands_filter ? atri_winograd_filter_size(s) : 0);
    return atri_at(e, blocks, number, atri_winograd_handed_size(s));
}

/* Restricts the operands' transforms and the products to one share of the slabs. */
static void take_share(writer *w, atri_reg share) {
    atri_emitter *e = w->e;
    atri_transform *other = w->s->c.for_filter ? &w->y : &w->w;
    w->x.share_slabs = other->share_slabs = (int)w->s->task_slabs;
    w->x.share = other->share = share;
    w->first_point = atri_times(e, share, w->at.task_points - 1);
    atri_reg is_last = atri_compare(e, share, ATR_EQ, atri_index(e, atri_winograd_shares(w->s) - 1));
    w->end_point =
        atri_select(e, is_last, atri_index(e, w->at.points), atri_plus(e, w->first_point, w->at.task_points - 1));
}

/* A transformed block in scratch, placed so that the task's first point lies at `offset`. */
static atri_ptr in_scratch(const writer *w, int64_t offset, int64_t point) {
    return atri_at(w->e, atri_scratch(w->e, offset, w->s->c.sum_type), w->first_point, -point);
}

static atri_grid point_grid(const writer *w, atri_ptr base, int64_t stride) {
    atri_grid grid = {base, .padded = true};
    for (int i = w->s->c.rank - 1; i >= 0; i--) {
        grid.axes[i].stride = stride;
        stride *= w->s->points[i];
    }
    return grid;
}

static atri_grid tap_grid(const writer *w, atri_ptr base, atri_reg in, atri_reg out) {
    const atri_contraction *c = &w->s->c;
    atr_dims strides = atri_w_strides(c);
    atri_grid grid = {atri_filter_at(w->e, c, base, in, atri_step_by(w->e, out, w->group, c->out)),
                      .ahead = FEATURES_AHEAD * strides.at[c->rank]};
    for (int i = 0; i < c->rank; i++) grid.axes[i].stride = strides.at[i];
    return grid;
}

/* A tile of x or of y, from a channel of the group on. */
static atri_grid image_grid(const writer *w, bool of_x, atri_ptr base, atri_reg tile, atri_reg channel) {
    atri_emitter *e = w->e;
    const atri_contraction *c = &w->s->c;
    atr_dims strides = of_x ? atri_x_strides(c) : atri_y_strides(c);
    atri_grid grid = {.outside = atri_scratch(e, of_x || c->for_filter ? w->at.zeros : w->at.spare, base.type)};
    for (int i = c->rank - 1; i >= 0; i--) {
        const atri_filtering *f = &w->axes[i];
        atri_reg place = atri_take_digit(e, &tile, f->tiles);
        atri_reg origin = atri_take_digit(e, &place, min64(f->spacing, c->axes[i].outputs));
        origin = atri_step_by(e, origin, place, f->spacing * (of_x ? f->advance : w->s->outputs[i]));
        grid.axes[i].origin = atri_plus(e, origin, of_x ? f->first_input : 0);
        grid.axes[i].stride = strides.at[i];
        grid.axes[i].spacing = f->spacing;
        if (i == c->rank - 1)
            grid.ahead = strides.at[i] * (f->spacing > 1 ? 2 : (of_x ? f->advance : w->s->outputs[i]) * TILES_AHEAD);
        grid.axes[i].limit = of_x ? c->axes[i].inputs : c->axes[i].outputs;
    }
    grid.base = atri_at(e, atri_at(e, base, tile, strides.at[c->rank]),
                        atri_step_by(e, channel, w->group, of_x ? c->in : c->out), 1);
    return grid;
}

typedef struct block {
    atri_reg tile, tiles, in, out;
    atri_ptr x, w, y; /* the transformed blocks */
    int64_t channels; /* within for_channels: how many the block has, on the side that fills the lanes */
    atri_reg part, first, end;
} block;

static atri_reg ins_of(const writer *w, const block *b) {
    return atri_block_size(w->e, b->in, w->s->block_in, w->s->c.in);
}

/* Emits `action` for a whole block of in or of out features, and for the shorter last one. */
static void for_channels(const writer *w, block b, bool of_in, void (*action)(const writer *, const block *)) {
    int64_t size = of_in ? w->s->block_in : w->s->block_out, all = of_in ? w->s->c.in : w->s->c.out;
    atri_reg is_whole =
        atri_compare(w->e, atri_block_size(w->e, of_in ? b.in : b.out, size, all), ATR_EQ, atri_index(w->e, size));
    b.channels = size;
    ATRI_IF (w->e, is_whole) action(w, &b);
    b.channels = all % size;
    ATRI_IF (w->e, atri_not(w->e, is_whole)) action(w, &b);
}

static atri_reg rows_multiplied(atri_emitter *e, const schedule *s, atri_reg rows) {
    if (!atri_winograd_pads_rows(s)) return rows;
    rows = atri_plus(e, rows, s->tile.rows - 1);
    atri_take_digit(e, &rows, s->tile.rows);
    return atri_times(e, rows, s->tile.rows);
}

static void transform_x(const writer *w, const block *b) {
    atri_emitter *e = w->e;
    ATRI_FOR (e, i, atri_index(e, 0), b->tiles, 1) {
        atri_grid from = image_grid(w, true, atri_buffer(e, 0, w->s->c.given_type), atri_add(e, b->tile, i), b->in);
        atri_grid to = point_grid(w, atri_at(e, b->x, i, w->at.x_row), w->at.x_point);
        atri_emit_transform(e, &w->x, &from, &to, b->channels);
    }
}

/* What scratch held in the rows past the last tile may be subnormal, which a Xeon multiplies very slowly. */
static void clear_spare_rows(const writer *w, const block *b) {
    atri_emitter *e = w->e;
    ATRI_FOR (e, row, b->tiles, rows_multiplied(e, w->s, b->tiles), 1)
        ATRI_FOR (e, point, w->first_point, w->end_point, 1)
            atri_clear(e, atri_at(e, atri_at(e, b->x, point, w->at.x_point), row, w->at.x_row), w->at.x_row);
}

static void transform_y(const writer *w, const block *b) {
    atri_emitter *e = w->e;
    ATRI_FOR (e, i, atri_index(e, 0), b->tiles, 1) {
        atri_grid from = image_grid(w, false, y_buffer(e, w->s), atri_add(e, b->tile, i), b->out);
        atri_grid to = point_grid(w, atri_at(e, b->y, i, w->at.y_row), w->at.y_point);
        atri_emit_transform(e, &w->y, &from, &to, b->channels);
    }
}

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
    atri_reg found = atri_cast(e, atri_has_suspects(e, &v->w->s->c, &v->pixel), ATR_PRED, ATR_S64);
    atri_store(e, atri_at(e, v->list, atri_get(e, v->length), 1), atri_cast(e, number, ATR_S64, v->list.type));
    atri_set(e, v->length, atri_add(e, atri_get(e, v->length), found));
}

static void finish_vector(const visit *v, atri_reg number) {
    (void)number;
    atri_ptr at = v->pixel.values;
    atri_finish(v->w->e, v->finisher, at, at.type, atri_load_first(v->w->e, at, v->finisher.lanes, v->finisher.count));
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
        atri_correct(e, &w->s->c, &pixel, NULL);
    }
}

/* For the block's tiles from b->first to b->end. */
static void finish_y(const writer *w, const block *b) {
    atri_emitter *e = w->e;
    const atri_contraction *c = &w->s->c;
    atri_ptr filter = tap_grid(w, atri_buffer(e, 1, c->given_type), atri_index(e, 0), b->out).base;
    ATRI_FOR (e, i, b->first, b->end, 1) {
        atri_reg tile = atri_add(e, b->tile, i);
        atri_grid from = point_grid(w, atri_at(e, b->y, i, w->at.y_row), w->at.y_point);
        atri_grid to = image_grid(w, false, y_buffer(e, w->s), tile, b->out);
        atri_emit_inverse_transform(e, &w->y, &from, &to, b->channels, w->sizes);
        atri_guarded pixels = {.values = to.base,
                               .floors = atri_offset(e, from.base, (w->at.points - 1) * w->at.y_point),
                               .channels = b->channels,
                               .x = image_grid(w, true, atri_buffer(e, 0, c->given_type), tile, atri_index(e, 0)).base,
                               .other = filter,
                               .other_varies = true};
        find_floors(w, pixels.floors, pixels.floors, b->channels);
        guard_tile(w, &to, pixels);
        if (e->epilogue) apply_epilogue(w, &to, b->channels);
    }
}

/* Likewise for its in features. A w that is made in one part is guarded here, while it is in cache. */
static void finish_w(const writer *w, const block *b) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    const atri_contraction *c = &s->c;
    atri_ptr result = atri_at(e, atri_buffer(e, 2, c->sum_type), b->part, atri_winograd_part_size(s));
    atri_ptr buffers[] = {atri_buffer(e, 0, c->given_type), y_buffer(e, s), result};
    ATRI_FOR (e, k, b->first, b->end, 1) {
        atri_grid from = point_grid(w, atri_at(e, b->w, k, w->at.y_row), w->at.w_point);
        atri_grid to = tap_grid(w, result, atri_add(e, b->in, k), b->out);
        atri_emit_inverse_transform(e, &w->w, &from, &to, b->channels, w->sizes);
        atri_ptr last = atri_offset(e, from.base, (w->at.points - 1) * w->at.w_point);
        find_floors(w, last,
                    atri_winograd_parts(s) > 1 ? atri_offset(e, to.base, c->axes[0].taps * to.axes[0].stride) : last,
                    b->channels);
        if (atri_winograd_parts(s) == 1)
            atri_guard_taps(e, c, buffers, last, atri_add(e, b->in, k), w->group, b->out, b->channels);
    }
}

/* Transforms the block's in features from b->first to b->end. As an operand, W is in panels. */
static void transform_w(const writer *w, const block *b) {
    atri_emitter *e = w->e;
    atri_ptr filter =
        atri_buffer(e, !takes_filter(w->s), w->s->c.given_type); /* or else it is a kernel's only operand */
    int64_t width = atri_tile_width(w->s->tile), out = b->channels;
    ATRI_FOR (e, k, b->first, b->end, 1) {
        for (int last = 0; last < 2; last++) {
            ATRI_FOR (e, panel, atri_index(e, last ? out / width : 0),
                      atri_index(e, last ? ceil_div(out, width) : out / width), 1) {
                atri_grid from = tap_grid(w, filter, atri_add(e, b->in, k), atri_step_by(e, b->out, panel, width));
                atri_ptr row = atri_at(e, b->w, atri_step_by(e, k, panel, w->s->block_in), width);
                atri_grid to = point_grid(w, row, w->at.w_point);
                atri_emit_transform(e, &w->w, &from, &to, last ? out % width : width);
            }
        }
    }
}

typedef struct products {
    const writer *w;
    block b;
    atri_reg accumulate, ins, outs;
    atri_reg first_point, end_point;
} products;

static atri_product product_of(atri_emitter *e, const products *all, atri_reg point) {
    const schedule *s = all->w->s;
    const atri_winograd_layout *at = &all->w->at;
    bool for_filter = s->c.for_filter;
    int64_t width = atri_tile_width(s->tile),
            columns = round_up(s->c.out % s->block_out ? s->c.out % s->block_out : s->block_out, s->c.lanes);
    atri_ptr x = atri_at(e, all->b.x, point, at->x_point), w = atri_at(e, all->b.w, point, at->w_point);
    atri_ptr y = atri_at(e, all->b.y, point, at->y_point);
    atri_product p = {
        .tile = s->tile,
        .rows = for_filter ? all->ins : rows_multiplied(e, s, all->b.tiles),
        .columns = all->outs,
        .last_rows = (int)(for_filter                   ? (s->c.in % s->block_in ? s->c.in : s->block_in) % s->tile.rows
                           : atri_winograd_pads_rows(s) ? 0
                                                        : s->tiles % s->tile.rows),
        .last_columns = (int)(columns % width),
        .depth = for_filter ? all->b.tiles : all->ins,
        .depth_multiple = for_filter ? 1 : gcd64(s->block_in, s->c.in),
        .accumulate = all->accumulate,
        .a = x,
        .a_row = for_filter ? 1 : at->x_row,
        .a_step = for_filter ? at->x_row : 1,
        .b = for_filter ? y : w,
        .b_panel = for_filter ? width : width * s->block_in,
        .b_step = for_filter ? at->y_row : width,
        .c = for_filter ? w : y,
        .c_row = at->y_row,
    };
    return p;
}

static int64_t amx_points(const writer *w) { return w->s->uses_amx ? w->at.points - 1 : 0; }

/* The next point's blocks may be beyond L2. */
static void prefetch_next_point(atri_emitter *e, const writer *w, atri_product *p, bool on_amx) {
    const schedule *s = w->s;
    bool for_filter = s->c.for_filter;
    if (!s->task_slabs && w->at.points * w->at.w_point * atri_type_bytes(p->c.type) < e->target->l2_bytes / 2) return;
    atri_region filter = {1, w->at.w_point}, x = {1, w->at.x_point};
    int64_t tiles = max64((for_filter ? s->block_in : s->block_tiles) / s->tile.rows, 1) *
                    ceil_div(s->block_out, atri_tile_width(s->tile));
    int64_t lines = atri_region_lines(filter, p->c.type) + atri_region_lines(x, p->c.type);
    atri_pace_prefetches(p, tiles, for_filter ? s->block_tiles : s->block_in, lines);
    if (on_amx) p->queue.burst = ceil_div(lines, atri_amx_product_steps(atri_winograd_sizes(s, s->block_tiles)));
    atri_enqueue(e, &p->queue, atri_offset(e, for_filter ? p->c : p->b, filter.columns), filter, NULL);
    atri_enqueue(e, &p->queue, atri_offset(e, p->a, x.columns), x, NULL);
}

static void multiply_in_vectors(atri_emitter *e, const void *context) {
    const products *all = context;
    ATRI_FOR (e, point, atri_plus(e, all->first_point, amx_points(all->w)), all->end_point, 1) {
        atri_product p = product_of(e, all, point);
        prefetch_next_point(e, all->w, &p, false);
        atri_emit_product(e, &p);
    }
}

static void multiply(const writer *w, const block *b, atri_reg accumulate) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    products all = {w,
                    *b,
                    accumulate,
                    ins_of(w, b),
                    atri_block_size(e, b->out, round_up(s->block_out, s->c.lanes), round_up(s->c.out, s->c.lanes)),
                    w->first_point,
                    w->end_point};
    ATRI_RANGE (e, point, amx_points(w)) {
        atri_product p = product_of(e, &all, point);
        prefetch_next_point(e, w, &p, true);
        atri_emit_amx_product(e, &p, atri_winograd_sizes(w->s, w->s->block_tiles),
                              atri_scratch(e, w->at.packed, ATR_U8));
    }
    /* Inline, LLVM would keep the transforms' constants in registers throughout, and spill the sums. */
    atri_reg *uses[] = {&all.b.tiles, &all.b.x.address, &all.b.w.address, &all.b.y.address, &all.accumulate,
                        &all.ins,     &all.outs,        &all.first_point, &all.end_point};
    atri_emit_apart(e, NULL, ATRI_LENGTH(uses), uses, multiply_in_vectors, &all);
}

static atri_ptr transformed_filter(const writer *w, int buffer, const block *b) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    atri_reg out =
        atri_step_by(e, atri_div(e, b->out, atri_index(e, s->block_out)), w->group, atri_winograd_out_blocks(s));
    atri_reg number = atri_step_by(e, atri_div(e, b->in, atri_index(e, s->block_in)), out, atri_winograd_in_blocks(s));
    return atri_at(e, s->hands_filter ? handed(e, s) : atri_buffer(e, buffer, s->c.sum_type), number,
                   w->at.points * w->at.w_point);
}

static void block_for_y(const writer *w, block b, atri_reg first_out) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    atri_ptr x = b.x;
    ATRI_FOR (e, out, first_out, atri_plus(e, first_out, s->task_out), s->block_out) {
        b.out = out;
        if (s->task_slabs) b.y = handed_block(w, b.part, NULL, out);
        ATRI_RANGE (e, i, atri_winograd_in_blocks(s)) {
            b.in = atri_times(e, i, s->block_in);
            if (s->task_out > s->block_out)
                b.x = atri_at(e, x, i, w->at.task_points * w->at.x_point); /* kept for all of them */
            ATRI_IF (e, atri_compare(e, out, ATR_EQ, first_out)) {
                for_channels(w, b, true, transform_x);
                if (atri_winograd_pads_rows(s)) clear_spare_rows(w, &b);
            }
            b.first = atri_index(e, 0);
            b.end = ins_of(w, &b);
            if (s->shares_filter)
                b.w = transformed_filter(w, 2, &b);
            else
                for_channels(w, b, false, transform_w);
            multiply(w, &b, atri_compare(e, i, ATR_NE, atri_index(e, 0)));
        }
        b.first = atri_index(e, 0);
        b.end = b.tiles;
        if (!s->task_slabs) for_channels(w, b, false, finish_y);
    }
}

/* Finds the part and the features of block `number`, where each has `outs` out features. */
static block find_block(writer *w, atri_reg number, int64_t outs) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    block b = {.out = atri_times(e, atri_take_digit(e, &number, ceil_div(s->c.out, outs)), outs)};
    b.in = atri_times(e, atri_take_digit(e, &number, s->c.for_filter ? atri_winograd_in_blocks(s) : 1), s->block_in);
    w->group = atri_take_digit(e, &number, s->c.groups);
    b.part = number;
    return b;
}

void atri_emit_winograd(atri_emitter *e, const void *data) {
    const schedule *s = data;
    const atri_contraction *c = &s->c;
    writer *w = ATRI_NEW(e->arena, writer, 1);
    start(w, e, s);
    atri_clear(e, atri_scratch(e, w->at.zeros, c->sum_type), max64(s->block_in, s->block_out));
    atri_reg number = e->task;
    take_share(w, atri_take_digit(e, &number, atri_winograd_shares(s)));
    block b = find_block(w, number, s->task_out);
    b.x = in_scratch(w, w->at.x, w->at.x_point);
    b.y = in_scratch(w, w->at.y, w->at.y_point);
    b.w = s->task_slabs && c->for_filter ? handed_block(w, b.part, b.in, b.out) : in_scratch(w, w->at.w, w->at.w_point);
    atri_reg first = atri_times(e, b.part, s->task_tiles), end = atri_block_end(e, first, s->task_tiles, s->tiles);
    if (s->uses_amx) atri_amx_begin(e);
    ATRI_FOR (e, tile, first, end, s->block_tiles) {
        b.tile = tile;
        b.tiles = atri_lesser(e, atri_sub(e, end, tile), atri_index(e, s->block_tiles));
        if (c->for_filter) {
            for_channels(w, b, true, transform_x);
            for_channels(w, b, false, transform_y);
            multiply(w, &b, atri_compare(e, tile, ATR_NE, first));
        } else {
            block_for_y(w, b, b.out);
        }
    }
    if (s->uses_amx) atri_amx_end(e);
    b.first = atri_index(e, 0);
    b.end = ins_of(w, &b);
    if (c->for_filter && !s->task_slabs) for_channels(w, b, false, finish_w);
}

void atri_emit_winograd_inverses(atri_emitter *e, const void *data) {
    const schedule *s = data;
    writer *w = ATRI_NEW(e->arena, writer, 1);
    start(w, e, s);
    atri_reg number = e->task;
    atri_reg piece = atri_take_digit(e, &number, ceil_div(s->c.for_filter ? s->block_in : s->task_tiles, s->side_rows));
    block b = find_block(w, number, s->block_out);
    b.w = b.y = handed_block(w, b.part, b.in, b.out);
    b.tile = atri_times(e, b.part, s->task_tiles);
    b.first = atri_times(e, piece, s->side_rows);
    b.end = atri_lesser(e, atri_plus(e, b.first, s->side_rows),
                        s->c.for_filter ? ins_of(w, &b) : atri_block_size(e, b.tile, s->task_tiles, s->tiles));
    for_channels(w, b, false, s->c.for_filter ? finish_w : finish_y);
}

void atri_emit_winograd_filter(atri_emitter *e, const void *data) {
    const schedule *s = data;
    writer *w = ATRI_NEW(e->arena, writer, 1);
    start(w, e, s);
    w->group = e->task;
    atri_reg first = atri_times(e, atri_take_digit(e, &w->group, ceil_div(s->block_in, s->side_rows)), s->side_rows);
    block b = {.in = atri_times(e, atri_take_digit(e, &w->group, atri_winograd_in_blocks(s)), s->block_in)};
    b.out = atri_times(e, atri_take_digit(e, &w->group, atri_winograd_out_blocks(s)), s->block_out);
    b.w = transformed_filter(w, 1, &b);
    b.first = first;
    b.end = atri_lesser(e, atri_plus(e, first, s->side_rows), ins_of(w, &b));
    for_channels(w, b, false, transform_w);
}
