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
 * A task keeps its transformed blocks in scratch, so they never reach memory. The exceptions are transformed once
 * beforehand: a filter that is small or fixed, and an image that many tasks need. toom.c makes the matrices,
 * transform.c applies them, and plan.c chooses the tiles and blocks. multiply.c has the products, prefetches.c what
 * they fetch meanwhile, and finish.c the inverse transforms. bands.c transposes channels-first images, and filter.c
 * filters. The last point holds the magnitudes for guard.h.
 *
 * On many cores, tasks may share out a block's points. Their products then go to memory, and a second kernel makes the
 * inverse transforms. */
#include "codegen/contraction/winograd/writer.h"

int64_t atri_winograd_part_size(const schedule *s) {
    return (atri_taps(&s->c) + atri_winograd_guards_later(s)) * s->c.in * s->c.groups * s->c.out;
}

static atri_ptr handed(atri_emitter *e, const schedule *s) {
    return atri_buffer(e, result_buffer(s) + 1, s->c.sum_type);
}

static void start(writer *w, atri_emitter *e, const schedule *s) {
    *w = (writer){e, s, atri_winograd_layout_of(s)};
    e->keeps_indices = true;
    w->x.rank = s->c.rank;
    w->x.lanes = s->c.lanes;
    w->x.temporary = atri_scratch(e, w->at.temporary, s->c.sum_type);
    w->x.norm = ATRI_TOTAL;
    w->w = w->y = w->x;
    w->x.norm = ATRI_LARGEST;
    w->w.in_registers = s->holds_filter && (s->c.for_filter || !s->task_slabs);
    w->sizes = atri_scratch(e, w->at.sizes, s->c.sum_type);
    w->zeros = atri_scratch(e, w->at.zeros, s->c.sum_type);
    w->spare = atri_scratch(e, w->at.spare, s->c.sum_type);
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

/* Where the block's tiles and features lie in a shared image. */
static atri_ptr in_shared(const writer *w, const block *b, bool of_x, int buffer) {
    atri_emitter *e = w->e;
    const atri_shared_image *image = atri_winograd_shared(w->s, of_x);
    atri_reg number = of_x ? b->in : b->out, column = atri_take_digit(e, &number, image->block);
    atri_ptr at = atri_at(e, atri_buffer(e, buffer, w->s->c.sum_type), number, w->at.points * image->point);
    return atri_at(e, at, atri_step_by(e, column, b->tile, image->row), 1);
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

/* Copies all of the block's phases of a tile into one grid. */
static atri_grid gather_phases(const writer *w, const block *b, atri_reg tile) {
    atri_emitter *e = w->e;
    int64_t lanes = w->s->c.lanes, channels = w->s->given.in, stride = round_up(b->channels - channels, lanes) + lanes;
    atri_grid all = {atri_scratch(e, w->at.gathered, w->s->c.sum_type), .padded = true};
    for (int i = w->s->c.rank - 1; i >= 0; i--) {
        all.axes[i].stride = stride;
        stride *= w->x.matrices[i].columns;
    }
    ATRI_FOR (e, k, atri_index(e, 0), atri_index(e, b->channels), channels) {
        atri_grid from = atri_tile_grid(w, b, true, tile, atri_add(e, b->in, k)), to = all;
        to.base = atri_at(e, all.base, k, 1);
        atri_copy_tile(e, &w->x, &from, &to, (int)channels);
    }
    return all;
}

/* The places that a tile of x takes over from the one before. Phases of a stride or a dilation would come between. */
static int overlap_of(const writer *w, bool has_one_phase) {
    int last = w->x.rank - 1;
    if (!last || !has_one_phase || w->axes[last].spacing > 1) return 0;
    return (int)max64(w->x.matrices[last].columns - atri_winograd_advance(w->s, last, true), 0);
}

/* A block may have several phases. Each writes whole vectors, and the next overwrites what is past its end. */
static void transform_x(const writer *w, const block *b) {
    atri_emitter *e = w->e;
    bool gathers = atri_winograd_gathers(w->s);
    int64_t channels = gathers ? b->channels : min64(b->channels, w->s->given.in);
    atri_transform t = w->x;
    t.overlap = overlap_of(w, channels == b->channels);
    ATRI_FOR (e, i, atri_index(e, 0), b->tiles, 1) {
        atri_reg tile = atri_add(e, b->tile, i), row = tile;
        t.number = i;
        t.follows =
            atri_compare_to(e, atri_lesser(e, i, atri_take_digit(e, &row, w->axes[t.rank - 1].tiles)), ATR_GT, 0);
        atri_move_band(w, b, true, tile);
        ATRI_FOR (e, k, atri_index(e, 0), atri_index(e, b->channels), channels) {
            atri_grid from =
                gathers ? gather_phases(w, b, tile) : atri_tile_grid(w, b, true, tile, atri_add(e, b->in, k));
            atri_grid to = atri_point_grid(w, atri_at(e, b->x, atri_step_by(e, k, i, w->at.x_row), 1), w->at.x_point);
            if (w->s->shared_x.block) to.ahead = w->at.x_row;
            atri_emit_transform(e, &t, &from, &to, w->s->task_groups * channels);
        }
    }
}

/* What scratch held in the rows past the last tile may be subnormal, which a Xeon multiplies very slowly. */
static void clear_spare_rows(const writer *w, const block *b, atri_reg end) {
    atri_emitter *e = w->e;
    ATRI_FOR (e, row, b->tiles, end, 1)
        ATRI_FOR (e, point, w->first_point, w->end_point, 1)
            atri_clear(e, atri_at(e, atri_at(e, b->x, point, w->at.x_point), row, w->at.x_row), w->at.x_row);
}

static void transform_y(const writer *w, const block *b) {
    atri_emitter *e = w->e;
    ATRI_FOR (e, i, atri_index(e, 0), b->tiles, 1) {
        atri_reg tile = atri_add(e, b->tile, i);
        atri_move_band(w, b, false, tile);
        atri_grid from = atri_tile_grid(w, b, false, tile, b->out);
        atri_grid to = atri_point_grid(w, atri_at(e, b->y, i, w->at.y_row), w->at.y_point);
        if (w->s->shared_y.block) to.ahead = w->at.y_row;
        atri_emit_transform(e, &w->y, &from, &to, w->s->task_groups * b->channels);
    }
}

/* For w: gives the block its X, or its Y. */
static void find_operand(const writer *w, block *b, bool of_x) {
    if (atri_winograd_shared(w->s, of_x))
        *(of_x ? &b->x : &b->y) = in_shared(w, b, of_x, shared_buffer(w->s, of_x));
    else
        for_channels(w, *b, of_x, of_x ? transform_x : transform_y);
}

/* For the staged in features from `first` on. */
static void transform_panel(const writer *w, const block *b, atri_reg first, atri_reg panel, int64_t outs) {
    atri_emitter *e = w->e;
    atri_ptr filter =
        atri_buffer(e, !takes_filter(w->s), w->s->c.given_type); /* or else it is a kernel's only operand */
    int64_t width = atri_tile_width(w->s->tile);
    atri_reg in = atri_add(e, b->in, first), out = atri_step_by(e, b->out, panel, width);
    filter_view view = atri_view_filter(w, filter, in, out);
    atri_move_filter(w, filter, in, out, outs);
    ATRI_RANGE (e, k, atri_winograd_staged_ins(w->s)) {
        atri_grid from = atri_tap_grid(w, &view, atri_add(e, in, k), out);
        atri_ptr row = atri_at(e, b->w, atri_step_by(e, atri_add(e, first, k), panel, w->s->block_in), width);
        atri_grid to = atri_point_grid(w, row, w->at.w_point);
        atri_emit_transform(e, &w->w, &from, &to, outs);
    }
}

/* Transforms the block's in features from b->first to b->end. As an operand, W is in panels. */
static void transform_w(const writer *w, const block *b) {
    atri_emitter *e = w->e;
    int64_t width = atri_tile_width(w->s->tile), whole = b->channels / width;
    ATRI_FOR (e, first, b->first, b->end, atri_winograd_staged_ins(w->s)) {
        ATRI_RANGE (e, panel, whole) transform_panel(w, b, first, panel, width);
        if (b->channels % width) transform_panel(w, b, first, atri_index(e, whole), b->channels % width);
    }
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

/* Emits `action` for each of the task's groups, on its columns of the transformed blocks. */
static void for_groups(const writer *w, block b, void (*action)(const writer *, block)) {
    atri_emitter *e = w->e;
    writer one = *w;
    ATRI_RANGE (e, group, w->s->task_groups) {
        one.group = atri_add(e, w->group, group);
        b.turn = group;
        b.x = atri_at(e, b.x, group, w->s->c.in);
        b.y = atri_at(e, b.y, group, w->s->c.out);
        if (w->s->c.for_filter) b.w = atri_at(e, b.w, group, w->s->c.out);
        b.first = atri_index(e, 0);
        b.end = ins_of(w, &b);
        action(&one, b);
    }
}

static void multiply_for_y(const writer *w, block b) {
    if (w->s->shares_filter)
        b.w = transformed_filter(w, 2, &b);
    else
        for_channels(w, b, false, transform_w);
    atri_winograd_multiply(w, &b, atri_compare(w->e, b.in, ATR_NE, atri_index(w->e, 0)));
}

static void multiply_for_w(const writer *w, block b) {
    atri_winograd_multiply(w, &b, atri_compare(w->e, b.tile, ATR_NE, atri_times(w->e, b.part, w->s->task_tiles)));
}

static void finish_w(const writer *w, block b) { for_channels(w, b, false, atri_winograd_finish_w); }

static void block_for_y(const writer *w, block b, atri_reg first_out, position next) {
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
            if (s->shared_x.block) {
                b.x = in_shared(w, &b, true, shared_buffer(s, true));
            } else {
                ATRI_IF (e, atri_compare(e, out, ATR_EQ, first_out)) {
                    for_channels(w, b, true, transform_x);
                    if (atri_winograd_pads_rows(s))
                        clear_spare_rows(w, &b, atri_winograd_rows_multiplied(e, s, b.tiles));
                }
            }
            b.ahead = atri_look_ahead(w, &b, next);
            for_groups(w, b, multiply_for_y);
        }
        b.first = atri_index(e, 0);
        b.end = b.tiles;
        if (!s->task_slabs) for_channels(w, b, false, atri_winograd_finish_y);
    }
}

/* Finds the part and the features of block `number`, where each has `outs` out features. */
static block find_block(writer *w, atri_reg number, int64_t outs) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    block b = {.out = atri_times(e, atri_take_digit(e, &number, ceil_div(s->c.out, outs)), outs)};
    b.in = atri_times(e, atri_take_digit(e, &number, s->c.for_filter ? atri_winograd_in_blocks(s) : 1), s->block_in);
    w->group = atri_times(e, atri_take_digit(e, &number, s->c.groups / s->task_groups), s->task_groups);
    b.part = number;
    return b;
}

static position start_of_task(writer w, atri_reg number) {
    block b = find_block(&w, number, w.s->task_out);
    return (position){atri_times(w.e, b.part, w.s->task_tiles), b.in, b.out, w.group};
}

void atri_emit_winograd(atri_emitter *e, const void *data) {
    const schedule *s = data;
    const atri_contraction *c = &s->c;
    writer *w = ATRI_NEW(e->arena, writer, 1);
    start(w, e, s);
    atri_clear(e, w->zeros, s->task_groups * max64(s->block_in, s->block_out));
    atri_reg number = e->task;
    take_share(w, atri_take_digit(e, &number, atri_winograd_shares(s)));
    block b = find_block(w, number, s->task_out);
    b.x = in_scratch(w, w->at.x, w->at.x_point);
    b.y = in_scratch(w, w->at.y, w->at.y_point);
    b.w = s->task_slabs && c->for_filter ? handed_block(w, b.part, b.in, b.out) : in_scratch(w, w->at.w, w->at.w_point);
    atri_reg first = atri_times(e, b.part, s->task_tiles), end = atri_block_end(e, first, s->task_tiles, s->tiles);
    position next_task = start_of_task(*w, atri_plus(e, number, 1));
    if (s->uses_amx) atri_amx_begin(e);
    ATRI_FOR (e, tile, first, end, s->block_tiles) {
        b.tile = tile;
        b.tiles = atri_lesser(e, atri_sub(e, end, tile), atri_index(e, s->block_tiles));
        position next = {atri_add(e, tile, b.tiles), b.in, b.out, w->group};
        next = either(e, atri_compare(e, next.tile, ATR_LT, end), next, next_task);
        if (c->for_filter) {
            find_operand(w, &b, true);
            find_operand(w, &b, false);
            b.ahead = atri_look_ahead(w, &b, next);
            for_groups(w, b, multiply_for_w);
        } else {
            block_for_y(w, b, b.out, next);
        }
    }
    if (s->uses_amx) atri_amx_end(e);
    if (c->for_filter && !s->task_slabs) for_groups(w, b, finish_w);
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
    for_channels(w, b, false, s->c.for_filter ? atri_winograd_finish_w : atri_winograd_finish_y);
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

/* A task has one block of features, and a range of tiles. Its buffers are the image and its transform. */
static void emit_shared(atri_emitter *e, const schedule *s, bool of_x) {
    writer *w = ATRI_NEW(e->arena, writer, 1);
    start(w, e, s);
    atri_clear(e, w->zeros, max64(s->block_in, s->block_out));
    take_share(w, atri_index(e, 0));
    w->group = atri_index(e, 0);
    const atri_shared_image *image = atri_winograd_shared(s, of_x);
    block b = {.part = e->task};
    b.in = b.out =
        atri_times(e, atri_take_digit(e, &b.part, ceil_div(of_x ? s->c.in : s->c.out, image->block)), image->block);
    b.tile = atri_times(e, b.part, s->task_tiles);
    b.tiles = atri_block_size(e, b.tile, s->task_tiles, s->tiles);
    b.x = b.y = in_shared(w, &b, of_x, 1);
    const atri_reg *outer = e->buffers;
    atri_reg operand = atri_buffer(e, 0, ATR_U8).address, operands[] = {operand, operand};
    e->buffers = operands;
    for_channels(w, b, of_x, of_x ? transform_x : transform_y);
    e->buffers = outer;
    if (s->c.for_filter) return;
    ATRI_IF (e, atri_compare(e, b.part, ATR_EQ, atri_index(e, atri_winograd_parts(s) - 1)))
        clear_spare_rows(w, &b, atri_sub(e, atri_index(e, image->point / image->row), b.tile));
}

void atri_emit_winograd_x(atri_emitter *e, const void *data) { emit_shared(e, data, true); }
void atri_emit_winograd_y(atri_emitter *e, const void *data) { emit_shared(e, data, false); }
