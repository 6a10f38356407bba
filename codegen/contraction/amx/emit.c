/* The AMX strategy's code. amx.c has the picture of its loops. */
#include "codegen/contraction/amx/amx.h"
#include "codegen/contraction/guard/guard.h"

typedef atri_amx_schedule schedule;

enum { TILE = ATRI_AMX_TILE, BLOCK = ATRI_AMX_BLOCK, LINE = ATRI_AMX_LINE };

typedef struct range {
    atri_reg first, size;
} range;

typedef struct writer {
    atri_emitter *e;
    const schedule *s;
    atri_amx_layout at;
    atri_pixel_table x, y;
    atri_ptr a, b;
    atri_ptr taps;   /* for each tap of each phase, its offsets into A and B */
    atri_ptr phases; /* each phase's first entry of `taps` */
    range groups, in, out, positions, chunk;
    atri_reg part, group;
    atri_var steps; /* so far in this chunk */
    atri_var watch;
} writer;

static atri_ptr bytes_at(const writer *w, int64_t offset) { return atri_scratch(w->e, offset, ATR_U8); }
static atri_reg end_of(atri_emitter *e, range r) { return atri_add(e, r.first, r.size); }

static range take_range(atri_emitter *e, atri_reg *task, int64_t size, int64_t extent) {
    atri_reg first = atri_times(e, atri_take_digit(e, task, ceil_div(extent, size)), size);
    return (range){first, atri_block_size(e, first, size, extent)};
}

static void list_taps(writer *w) {
    const atri_contraction *c = &w->s->c;
    const atri_raster *r = &w->s->raster;
    int64_t *taps = ATRI_NEW(w->e->arena, int64_t, 2 * atri_taps(c)), count = 0, plane, offset;
    int64_t *phases = ATRI_NEW(w->e->arena, int64_t, r->phases + 1);
    for (int64_t phase = 0; phase < r->phases; phases[++phase] = count) {
        for (int64_t tap = 0; tap < atri_taps(c); tap++) {
            if (!atri_find_tap(c, r, phase, tap, &plane, &offset)) continue;
            taps[2 * count] = plane * w->at.a_plane + offset * (c->for_filter ? 2 : LINE);
            taps[2 * count++ + 1] = tap * ceil_div(c->in, BLOCK) * ATRI_AMX_STEP_BYTES;
        }
    }
    w->taps = atri_table(w->e, ATR_S64, 2 * atri_taps(c), taps);
    w->phases = atri_table(w->e, ATR_S64, r->phases + 1, phases);
}

static atri_reg look_up(atri_emitter *e, atri_ptr table, atri_reg row, int64_t width, int64_t column) {
    return atri_load(e, atri_offset(e, atri_at(e, table, row, width), column), 0);
}

/* ---- Packing and prefetching ---- */

/* Of the task's features in the group at hand. */
static atri_packing packing_of(const writer *w, bool of_x, atri_reg rows, atri_ptr to) {
    const schedule *s = w->s;
    int64_t features = of_x ? s->c.in : s->c.out, columns = of_x ? s->task_in : s->task_out;
    range ours = of_x ? w->in : w->out;
    atri_packed_form a_form = s->c.for_filter ? ATRI_A_BY_ROWS : ATRI_A_BY_STEPS;
    return (atri_packing){of_x ? a_form : ATRI_B_BY_PANELS,
                          rows,
                          columns,
                          s->c.given_type,
                          .first_column = atri_step_by(w->e, ours.first, w->group, features),
                          .real_columns = features % columns ? ours.size : NULL,
                          .to = to,
                          .outer = of_x ? w->at.a_stride : w->at.b_panel,
                          .piece = of_x ? w->at.a_piece : w->at.b_piece};
}

/* For y, each group has its own B. */
static atri_ptr packed_b(const writer *w) {
    int64_t group_bytes = w->s->c.for_filter ? 0 : w->at.b_piece / w->s->task_groups;
    return atri_at(w->e, w->b, atri_sub(w->e, w->group, w->groups.first), group_bytes);
}

static void pack_filter(writer *w, atri_ptr filter, range steps) {
    atri_emitter *e = w->e;
    const atri_contraction *c = &w->s->c;
    ATRI_FOR (e, step, steps.first, end_of(e, steps), 1) {
        atri_reg tap = step, in = atri_times(e, atri_take_digit(e, &tap, ceil_div(c->in, BLOCK)), BLOCK);
        ATRI_FOR (e, group, w->groups.first, end_of(e, w->groups), 1) {
            w->group = group;
            atri_packing p =
                packing_of(w, false, atri_index(e, BLOCK), atri_at(e, packed_b(w), step, ATRI_AMX_STEP_BYTES));
            p.stride = c->groups * c->out;
            p.first = atri_at(e, filter, atri_step_by(e, in, tap, c->in), p.stride);
            p.real_rows = c->in % BLOCK ? atri_sub(e, atri_index(e, c->in), in) : NULL;
            atri_emit_packing(e, &p);
        }
    }
}

static void pack_pixels(const writer *w, const atri_pixel_table *table) {
    atri_emitter *e = w->e;
    atri_reg rows = atri_plus(e, w->chunk.size, table->of_x ? w->at.x_positions - w->s->chunk : 0);
    ATRI_RANGE (e, plane, table->of_x ? w->s->raster.planes : 1) {
        atri_packing p = packing_of(w, table->of_x, rows, table->of_x ? atri_at(e, w->a, plane, w->at.a_plane) : w->b);
        p.table = atri_at(e, table->entries, plane, table->count);
        atri_emit_packing(e, &p);
    }
}

static int64_t steps_in_chunk(const schedule *s) {
    int64_t rows = s->c.for_filter ? ceil_div(atri_amx_row_tiles(s), 2) : atri_amx_filter_steps(&s->c);
    return s->task_groups * rows * ceil_div(s->task_out, BLOCK) * (s->chunk / BLOCK);
}

/* How many of `count` things are due after `step` of `steps`. */
static atri_reg due(atri_emitter *e, int64_t count, atri_reg step, int64_t steps) {
    atri_reg scaled = atri_times(e, step, count);
    atri_take_digit(e, &scaled, steps);
    return scaled;
}

/* One step's share of the pixels that the next chunk adds. A *run* is some cache lines of one pixel. */
static void prefetch(const writer *w, const atri_pixel_table *table) {
    enum { LONGEST_RUN = 8 };
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    int64_t features = table->of_x ? s->c.in : s->c.out, planes = table->of_x ? s->raster.planes : s->raster.phases;
    int64_t bytes = s->task_groups * (table->of_x ? s->task_in : s->task_out) * atri_type_bytes(table->tensor.type);
    int64_t lines = ceil_div(bytes, LINE), steps = steps_in_chunk(s);
    int64_t runs = ceil_div(lines, min64(ceil_div(lines * planes * s->chunk, steps), LONGEST_RUN));
    int64_t run = ceil_div(lines, runs), all = runs * planes * s->chunk;
    atri_ptr entries = atri_offset(e, table->entries, table->of_x ? w->at.x_positions : s->chunk);
    atri_reg column = atri_step_by(e, (table->of_x ? w->in : w->out).first, w->groups.first, features);
    atri_reg step = atri_get(e, w->steps);
    ATRI_FOR (e, i, due(e, all, step, steps), due(e, all, atri_plus(e, step, 1), steps), 1) {
        atri_reg number = i, place = atri_take_digit(e, &number, runs), plane = atri_take_digit(e, &number, planes);
        atri_ptr entry = atri_at(e, entries, atri_step_by(e, number, plane, table->count), 1);
        atri_ptr pixel = atri_at(e, atri_load_pointer(e, entry, table->tensor.type), column, 1);
        pixel = atri_at(e, (atri_ptr){pixel.address, ATR_U8}, place, run * LINE);
        for (int64_t k = 0; k < run; k++) atri_prefetch_to_l2(e, atri_offset(e, pixel, k * LINE));
    }
}

/* ---- Blocks ---- */

static atri_amx_block block_of(const writer *w, int columns) {
    const schedule *s = w->s;
    return (atri_amx_block){s->c.given_type,
                            columns,
                            s->c.for_filter ? w->at.a_stride : LINE,
                            w->at.a_piece,
                            w->at.b_piece,
                            .streams_b = atri_pieces(s->c.given_type) * w->at.b_piece > w->e->target->l1_bytes / 2};
}

static void step(const writer *w, const atri_amx_block *block, const atri_ptr a[2], atri_ptr b) {
    atri_amx_step(w->e, block, a, b);
    prefetch(w, &w->x);
    prefetch(w, &w->y);
    atri_set(w->e, w->steps, atri_plus(w->e, atri_get(w->e, w->steps), 1));
}

static atri_reg column_of(const writer *w, atri_reg panel) {
    return atri_step_by(w->e, atri_step_by(w->e, w->out.first, panel, BLOCK), w->group, w->s->c.out);
}

/* `number` counts the phases of each 32 positions. */
static void block_for_y(const writer *w, atri_reg number, atri_reg panel, int columns) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    atri_amx_block block = block_of(w, columns);
    atri_reg phase = atri_take_digit(e, &number, s->raster.phases), position = atri_times(e, number, BLOCK);
    bool one_phase = s->raster.phases == 1 && atri_density(&s->c) == 1;
    atri_reg first = one_phase ? atri_index(e, 0) : look_up(e, w->phases, phase, 1, 0);
    atri_reg end = one_phase ? atri_index(e, atri_taps(&s->c)) : look_up(e, w->phases, phase, 1, 1);
    atri_amx_clear(e, &block);
    ATRI_RANGE (e, k, ceil_div(s->c.in, BLOCK)) {
        atri_ptr rows = atri_at(e, atri_at(e, w->a, position, LINE), k, w->at.a_stride);
        atri_ptr b = atri_at(e, atri_at(e, packed_b(w), panel, w->at.b_panel), k, ATRI_AMX_STEP_BYTES);
        ATRI_FOR (e, tap, first, end, 1) {
            atri_ptr a = atri_at(e, rows, look_up(e, w->taps, tap, 2, 0), 1);
            step(w, &block, (atri_ptr[]){a, atri_offset(e, a, (int64_t)TILE * LINE)},
                 atri_at(e, b, look_up(e, w->taps, tap, 2, 1), 1));
        }
    }
    atri_ptr spilled = atri_amx_spill(e, &block);
    atri_ptr pixels = atri_at(e, atri_at(e, w->y.entries, phase, w->y.count), position, 1);
    ATRI_RANGE (e, i, BLOCK) {
        atri_amx_row row = atri_amx_sums(e, &block, spilled, i);
        if (atri_amx_needs_guard(s)) atri_amx_watch(e, w->watch, row);
        atri_ptr pixel = atri_load_pointer(e, atri_at(e, pixels, i, 1), s->c.result_type);
        atri_amx_write(e, &block, row, atri_at(e, pixel, column_of(w, panel), 1));
    }
}

/* Adds one tile's sums to those of the chunks before, which are in `totals`. The last chunk writes the part. */
static void finish_tile(const writer *w, const atri_amx_block *block, atri_ptr spilled, atri_ptr totals, atri_reg tile,
                        atri_reg panel) {
    atri_emitter *e = w->e;
    const atri_contraction *c = &w->s->c;
    bool one_chunk = w->s->task_positions <= w->s->chunk;
    atri_reg is_first = atri_compare(e, w->chunk.first, ATR_EQ, w->positions.first);
    atri_reg is_last = atri_compare(e, end_of(e, w->chunk), ATR_EQ, end_of(e, w->positions));
    atri_ptr before = atri_choose(e, is_first, atri_table(e, ATR_F32, (int64_t)TILE * BLOCK, NULL), totals);
    if (one_chunk) is_last = atri_bits(e, ATR_PRED, 0, 1);
    ATRI_IF (e, atri_not(e, is_last)) {
        ATRI_RANGE (e, i, TILE) {
            atri_amx_row row = atri_amx_sums(e, block, spilled, i);
            atri_amx_add(e, &row, atri_at(e, before, i, BLOCK));
            atri_amx_write(e, block, row, atri_at(e, totals, i, BLOCK));
        }
    }
    ATRI_IF (e, is_last) {
        atri_reg tap = atri_take_digit(e, &tile, atri_taps(c)), in = atri_times(e, tile, TILE);
        atri_ptr part = atri_at(e, atri_buffer(e, 2, atri_amx_part_type(w->s)), w->part, atri_filter_size(c));
        part = atri_at(e, part, atri_step_by(e, atri_add(e, w->in.first, in), tap, c->in), c->groups * c->out);
        ATRI_FOR (e, i, atri_index(e, 0), atri_lesser(e, atri_sub(e, w->in.size, in), atri_index(e, TILE)), 1) {
            atri_amx_row row = atri_amx_sums(e, block, spilled, i);
            if (!one_chunk) atri_amx_add(e, &row, atri_at(e, before, i, BLOCK));
            if (atri_amx_needs_guard(w->s)) atri_amx_watch(e, w->watch, row);
            atri_amx_write(e, block, row, atri_at(e, atri_at(e, part, i, c->groups * c->out), column_of(w, panel), 1));
        }
    }
}

static atri_reg row_tiles(const writer *w) {
    atri_reg tiles = atri_plus(w->e, w->in.size, TILE - 1);
    atri_take_digit(w->e, &tiles, TILE);
    return atri_times(w->e, tiles, atri_taps(&w->s->c));
}

/* `number` counts pairs of tiles. A last tile that has no partner is multiplied twice, and written once. */
static void block_for_w(const writer *w, atri_reg number, atri_reg panel, int columns) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    atri_amx_block block = block_of(w, columns);
    atri_reg first = atri_times(e, number, 2);
    atri_ptr a[2], b = atri_at(e, packed_b(w), panel, w->at.b_panel);
    for (int i = 0; i < 2; i++) {
        atri_reg tile = atri_lesser(e, atri_plus(e, first, i), atri_plus(e, row_tiles(w), -1));
        atri_reg offset = look_up(e, w->taps, atri_take_digit(e, &tile, atri_taps(&s->c)), 2, 0);
        a[i] = atri_at(e, w->a, atri_step_by(e, offset, tile, TILE * w->at.a_stride), 1);
    }
    atri_amx_clear(e, &block);
    ATRI_FOR (e, k, atri_index(e, 0), w->chunk.size, BLOCK)
        step(w, &block, (atri_ptr[]){atri_at(e, a[0], k, 2), atri_at(e, a[1], k, 2)}, atri_at(e, b, k, LINE));
    atri_ptr spilled = atri_amx_spill(e, &block);
    atri_reg place =
        atri_step_by(e, number, atri_sub(e, w->group, w->groups.first), ceil_div(atri_amx_row_tiles(s), 2));
    place = atri_step_by(e, panel, place, ceil_div(s->task_out, BLOCK));
    atri_ptr totals = atri_at(e, atri_scratch(e, w->at.totals, ATR_F32), place, (int64_t)BLOCK * BLOCK);
    ATRI_RANGE (e, i, 2)
        finish_tile(w, &block, atri_at(e, spilled, i, (int64_t)TILE * BLOCK),
                    atri_at(e, totals, i, (int64_t)TILE * BLOCK), atri_add(e, first, i), panel);
}

static void multiply_chunk(const writer *w) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    void (*block)(const writer *, atri_reg, atri_reg, int) = s->c.for_filter ? block_for_w : block_for_y;
    atri_reg rows = s->c.for_filter ? atri_plus(e, row_tiles(w), 1) : atri_times(e, w->chunk.size, s->raster.phases);
    atri_take_digit(e, &rows, s->c.for_filter ? 2 : BLOCK);
    atri_reg panels = w->out.size, rest = atri_take_digit(e, &panels, BLOCK);
    ATRI_FOR (e, number, atri_index(e, 0), rows, 1) {
        ATRI_FOR (e, panel, atri_index(e, 0), panels, 1) block(w, number, panel, BLOCK);
        if (s->c.out % BLOCK)
            ATRI_IF (e, atri_compare(e, rest, ATR_NE, atri_index(e, 0)))
                block(w, number, panels, (int)(s->c.out % BLOCK));
    }
}

/* ---- The guard ---- */

/* Guards some columns of one pixel of y, or of one row of w. */
static void guard_row(atri_emitter *e, const atri_contraction *c, const atri_ptr buffers[3], atri_reg row, range groups,
                      range out) {
    atri_guarded results = {.channels = gcd64(c->out, c->lanes), .other_varies = true};
    atri_reg rest = row, in = c->for_filter ? atri_take_digit(e, &rest, c->in) : atri_index(e, 0);
    for (int i = c->rank - 1; i >= 0; i--)
        results.places[i] = atri_take_digit(e, &rest, c->for_filter ? c->axes[i].taps : c->axes[i].outputs);
    atri_ptr x = atri_at(e, buffers[0], c->for_filter ? in : rest, c->for_filter ? 1 : atri_x_strides(c).at[c->rank]);
    ATRI_FOR (e, group, groups.first, end_of(e, groups), 1) {
        ATRI_FOR (e, feature, out.first, end_of(e, out), results.channels) {
            atri_reg column = atri_step_by(e, feature, group, c->out);
            results.values = atri_at(e, buffers[2], atri_step_by(e, column, row, c->groups * c->out), 1);
            results.x = atri_at(e, x, group, c->in);
            results.other = atri_at(e, buffers[1], column, 1);
            atri_recompute_non_finite(e, c, &results);
        }
    }
}

static void guard_chunk(const writer *w) {
    atri_emitter *e = w->e;
    const atri_contraction *c = &w->s->c;
    atri_ptr buffers[] = {w->x.tensor, atri_buffer(e, 1, c->given_type), w->y.tensor};
    atri_reg start = atri_address(e, w->y.tensor);
    ATRI_RANGE (e, phase, w->s->raster.phases) {
        ATRI_FOR (e, i, atri_index(e, 0), w->chunk.size, 1) {
            atri_reg offset = atri_sub(e, look_up(e, atri_at(e, w->y.entries, i, 1), phase, w->y.count, 0), start);
            int64_t pixel_bytes = c->groups * c->out * atri_type_bytes(c->result_type);
            ATRI_IF (e, atri_within(e, offset, atri_pixels(c) * pixel_bytes))
                guard_row(e, c, buffers, atri_div(e, offset, atri_index(e, pixel_bytes)), w->groups, w->out);
        }
    }
    atri_set(e, w->watch, atri_zero(e, ATR_U32, TILE));
}

void atri_emit_amx_filter_guard(atri_emitter *e, const void *data) {
    const schedule *s = data;
    const atri_contraction *c = &s->c;
    atri_ptr buffers[] = {atri_buffer(e, 1, c->given_type), atri_buffer(e, 2, c->given_type),
                          atri_buffer(e, 3, atri_amx_part_type(s))};
    atri_reg zero = atri_index(e, 0);
    atri_var found = atri_variable(e, atri_zero(e, ATR_PRED, 0));
    ATRI_RANGE (e, task, atri_amx_parts(s) * atri_amx_blocks(s))
        atri_set(e, found, atri_or(e, atri_get(e, found), look_up(e, atri_buffer(e, 0, ATR_PRED), task, 1, 0)));
    ATRI_IF (e, atri_get(e, found))
        ATRI_RANGE (e, row, atri_taps(c) * c->in)
            guard_row(e, c, buffers, row, (range){zero, atri_index(e, c->groups)},
                      (range){zero, atri_index(e, c->out)});
}

/* ---- The kernel ---- */

static void emit_chunk(writer *w) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    atri_list_pixels(e, &s->c, &s->raster, &w->x, w->chunk.first);
    atri_list_pixels(e, &s->c, &s->raster, &w->y, w->chunk.first);
    w->steps = atri_variable(e, atri_index(e, 0));
    ATRI_FOR (e, group, w->groups.first, end_of(e, w->groups), 1) {
        w->group = group;
        pack_pixels(w, &w->x);
        if (s->c.for_filter) pack_pixels(w, &w->y);
        multiply_chunk(w);
    }
    if (!atri_amx_needs_guard(s) || s->c.for_filter) return;
    ATRI_IF (e, atri_saw_non_finite(e, w->watch)) guard_chunk(w);
}

/* Finds a task's block of the filter, and leaves the rest of its number in w->part. */
static void find_block(writer *w, atri_reg task, int shared_buffer) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    atri_reg rest = w->part = task, block = atri_take_digit(e, &rest, atri_amx_blocks(s));
    w->out = take_range(e, &w->part, s->task_out, s->c.out);
    w->in = take_range(e, &w->part, s->task_in, s->c.in);
    w->groups = take_range(e, &w->part, s->task_groups, s->c.groups);
    w->b = s->shares_filter ? atri_at(e, atri_buffer(e, shared_buffer, ATR_U8), block, w->at.b_bytes)
                            : bytes_at(w, w->at.b);
}

void atri_emit_amx_shared_filter(atri_emitter *e, const void *data) {
    const schedule *s = data;
    writer w = {e, s, atri_amx_layout_of(s)};
    find_block(&w, e->task, 1);
    pack_filter(&w, atri_buffer(e, 0, s->c.given_type),
                take_range(e, &w.part, ATRI_AMX_FILTER_TASK_STEPS, atri_amx_filter_steps(&s->c)));
}

void atri_emit_amx(atri_emitter *e, const void *data) {
    const schedule *s = data;
    const atri_contraction *c = &s->c;
    writer w = {e, s, atri_amx_layout_of(s), .watch = atri_new_watch(e)};
    atri_ptr zeros = atri_scratch(e, w.at.zeros, c->given_type), other = atri_buffer(e, 1, c->given_type);
    w.x = (atri_pixel_table){true, atri_scratch(e, w.at.x_table, ATR_S64), atri_buffer(e, 0, c->given_type), zeros,
                             w.at.x_entries};
    w.y = (atri_pixel_table){false, atri_scratch(e, w.at.y_table, ATR_S64),
                             c->for_filter ? other : atri_buffer(e, 2 + (int)s->shares_filter, c->result_type),
                             c->for_filter ? zeros : atri_scratch(e, w.at.spare, c->result_type), w.at.y_entries};
    find_block(&w, e->task, 2);
    w.positions.first = atri_times(e, w.part, s->task_positions);
    w.positions.size = atri_block_size(e, w.positions.first, s->task_positions, round_up(s->raster.positions, BLOCK));
    w.a = bytes_at(&w, w.at.a);
    list_taps(&w);
    atri_clear(e, bytes_at(&w, w.at.zeros), w.at.spare - w.at.zeros);
    if (!c->for_filter && !s->shares_filter)
        pack_filter(&w, other, (range){atri_index(e, 0), atri_index(e, atri_amx_filter_steps(c))});
    atri_amx_begin(e);
    atri_reg end = end_of(e, w.positions);
    ATRI_FOR (e, first, w.positions.first, end, s->chunk) {
        w.chunk = (range){first, atri_lesser(e, atri_sub(e, end, first), atri_index(e, s->chunk))};
        emit_chunk(&w);
    }
    atri_amx_end(e);
    if (atri_amx_needs_guard(s) && c->for_filter)
        atri_store(e, atri_at(e, atri_buffer(e, 3, ATR_PRED), e->task, 1), atri_saw_non_finite(e, w.watch));
}
