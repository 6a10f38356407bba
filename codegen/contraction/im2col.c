/* The im2col strategy: gathers the patches of a few output pixels into a matrix in cache, and multiplies that.
 *
 *     for block of the filter, for range of pixels                              one task
 *         for chunk of pixels in the range
 *             patches[chunk, taps * in] = the inputs under each pixel's window
 *             for y:  y[chunk, out]               = patches * w[taps * in, out]
 *             for w:  part[range][taps * in, out] += transposed patches * y[chunk, out]
 *
 * For w, a reduce after the kernel adds up the ranges' parts. */
#include "codegen/contraction/divide.h"
#include "codegen/contraction/matmul/pack.h"
#include "codegen/contraction/tile.h"
#include "codegen/long_sums.h"
#include "support/integer.h"
#include "support/text.h"

#include <inttypes.h>
#include <math.h>

typedef struct schedule {
    atri_contraction c;
    atri_tile_shape tile;
    int64_t chunk, task_pixels;   /* pixels that are gathered at once, and in a task's range */
    int64_t block_taps, block_in; /* several taps only with all of `in` */
    int64_t block_out;
    int64_t packs_y; /* is it copied to scratch, or read in place? */
} schedule;

static int64_t element_bytes(const schedule *s) { return (int64_t)atr_type_size(s->c.sum_type); }
static int64_t parts(const schedule *s) { return ceil_div(atri_pixels(&s->c), s->task_pixels); }
static int64_t in_blocks(const schedule *s) { return ceil_div(s->c.in, s->block_in); }
static int64_t out_blocks(const schedule *s) { return ceil_div(s->c.out, s->block_out); }

static int64_t blocks(const schedule *s) {
    return s->c.groups * (atri_taps(&s->c) / s->block_taps) * in_blocks(s) * out_blocks(s);
}

static int64_t patch_row(const schedule *s) {
    return atri_padded_row(s->block_taps * s->block_in + s->c.lanes - 1, s->c.sum_type);
}
static int64_t panels_offset(const schedule *s) { return s->chunk * patch_row(s) * element_bytes(s); }

static int64_t zeros_offset(const schedule *s) {
    return panels_offset(s) + (s->packs_y ? round_up(s->chunk * s->block_out * element_bytes(s), ATRI_LINE_BYTES) : 0);
}

/* Copies a run, four vectors at a time. It writes whole vectors. */
static void copy_run(atri_emitter *e, atri_ptr from, atri_ptr to, int64_t count, int lanes) {
    int64_t width = 4 * (int64_t)lanes;
    for (int pass = 0; pass < 2; pass++) {
        int64_t first = pass ? count / width : 0, end = pass ? ceil_div(count, width) : count / width;
        ATRI_FOR (e, piece, atri_index(e, first), atri_index(e, end), 1) {
            int64_t size = pass ? count % width : width;
            for (int64_t i = 0; i < size; i += lanes) {
                atri_ptr at = atri_offset(e, atri_at(e, from, piece, width), i);
                atri_store(e, atri_offset(e, atri_at(e, to, piece, width), i),
                           atri_load_as(e, at, to.type, lanes, (int)min64(size - i, lanes)));
            }
        }
    }
}

typedef struct block {
    atri_reg group, tap, in, out; /* where it starts */
    atri_reg first_pixel, pixels; /* the chunk */
} block;

static void gather_patches(atri_emitter *e, const schedule *s, const block *b, int64_t count) {
    const atri_contraction *c = &s->c;
    atr_dims strides = atri_x_strides(c);
    atri_ptr x = atri_at(e, atri_buffer(e, 0, c->given_type), atri_step_by(e, b->in, b->group, c->in), 1);
    ATRI_FOR (e, row, atri_index(e, 0), b->pixels, 1) {
        atri_reg image = atri_add(e, b->first_pixel, row), corner[ATRI_MAX_SPATIAL];
        for (int i = c->rank - 1; i >= 0; i--)
            corner[i] = atri_plus(e, atri_times(e, atri_take_digit(e, &image, c->axes[i].outputs), c->axes[i].stride),
                                  -c->axes[i].low);
        ATRI_RANGE (e, t, s->block_taps) {
            atri_reg tap = atri_add(e, b->tap, t), real = atri_bits(e, ATR_PRED, 0, 1);
            atri_ptr from = atri_at(e, x, image, strides.at[c->rank]);
            for (int i = c->rank - 1; i >= 0; i--) {
                atri_reg digit = i ? atri_take_digit(e, &tap, c->axes[i].taps) : tap;
                atri_reg input = atri_step_by(e, corner[i], digit, c->axes[i].dilation);
                if (atri_is_padded(&c->axes[i])) real = atri_and(e, real, atri_within(e, input, c->axes[i].inputs));
                from = atri_at(e, from, input, strides.at[i]);
            }
            atri_ptr to = atri_at(e, atri_at(e, atri_scratch(e, 0, c->sum_type), row, patch_row(s)), t, s->block_in);
            from = atri_choose(e, real, from, atri_scratch(e, zeros_offset(s), c->given_type));
            copy_run(e, from, to, count, c->lanes);
        }
    }
}

static atri_ptr y_at(atri_emitter *e, const schedule *s, const block *b, int buffer, atr_type type) {
    atri_ptr y = atri_at(e, atri_buffer(e, buffer, type), atri_step_by(e, b->out, b->group, s->c.out), 1);
    return atri_at(e, y, b->first_pixel, s->c.groups * s->c.out);
}

static void pack_y(atri_emitter *e, const schedule *s, const block *b, const atri_product *p) {
    int64_t width = atri_tile_width(s->tile);
    atri_pack_panels(e, &(atri_panels){y_at(e, s, b, 1, s->c.given_type),
                                       atri_scratch(e, panels_offset(s), s->c.sum_type), s->c.lanes, .lines = b->pixels,
                                       .length = p->columns, .last_length = p->last_columns, .line_stride = p->c_row,
                                       .stride = 1, .width = width, .packed_line = width,
                                       .panel_size = s->chunk * width, .channel = b->out});
}

/* Gathers a whole block of `in`, or the shorter last one. */
static void gather_block(atri_emitter *e, const schedule *s, const block *b) {
    atri_reg whole =
        atri_compare(e, atri_block_size(e, b->in, s->block_in, s->c.in), ATR_EQ, atri_index(e, s->block_in));
    ATRI_IF (e, whole) gather_patches(e, s, b, s->block_in);
    ATRI_IF (e, atri_not(e, whole)) gather_patches(e, s, b, s->c.in % s->block_in);
}

static void multiply_for_y(atri_emitter *e, const schedule *s, const block *b, atri_product *p) {
    int64_t depth = atri_taps(&s->c) * s->c.in, width = atri_tile_width(s->tile);
    p->rows = b->pixels;
    p->last_rows = (int)(atri_pixels(&s->c) % s->tile.rows);
    p->depth = atri_index(e, depth);
    p->accumulate = atri_bits(e, ATR_PRED, 0, 0);
    p->a_row = patch_row(s);
    p->a_step = 1;
    p->b = atri_at(e, atri_buffer(e, 1, s->c.sum_type), atri_step_by(e, b->out, b->group, round_up(s->c.out, width)),
                   depth);
    p->b_panel = depth * width;
    p->c = y_at(e, s, b, 2, s->c.result_type);
    p->c_is_result = true;
}

static void multiply_for_w(atri_emitter *e, const schedule *s, const block *b, atri_product *p, atri_reg part) {
    const atri_contraction *c = &s->c;
    p->rows = atri_times(e, atri_block_size(e, b->in, s->block_in, c->in), s->block_taps);
    p->last_rows = (int)(s->block_taps * c->in % s->tile.rows);
    p->depth = b->pixels;
    p->accumulate = atri_compare(e, b->first_pixel, ATR_NE, atri_times(e, part, s->task_pixels));
    p->a_row = 1;
    p->a_step = patch_row(s);
    if (s->packs_y) pack_y(e, s, b, p);
    p->b = s->packs_y ? atri_scratch(e, panels_offset(s), c->sum_type) : y_at(e, s, b, 1, c->sum_type);
    p->b_panel = atri_tile_width(s->tile) * (s->packs_y ? s->chunk : 1);
    if (!s->packs_y) p->b_step = p->c_row;
    atri_region next = {s->chunk, min64(s->block_out, c->out), p->c_row};
    atri_pace_prefetches(
        p, ceil_div(s->block_taps * s->block_in, s->tile.rows) * ceil_div(next.columns, atri_tile_width(s->tile)),
        s->chunk, atri_region_lines(next, c->given_type));
    atri_enqueue(e, &p->queue, atri_offset(e, y_at(e, s, b, 1, c->given_type), s->chunk * p->c_row), next, NULL);
    atri_reg row = atri_step_by(e, b->in, atri_step_by(e, b->tap, part, atri_taps(c)), c->in);
    p->c = atri_at(e, atri_at(e, atri_buffer(e, 2, c->sum_type), row, p->c_row),
                   atri_step_by(e, b->out, b->group, c->out), 1);
}

static void emit(atri_emitter *e, const void *data) {
    const schedule *s = data;
    const atri_contraction *c = &s->c;
    atri_reg part = e->task;
    block b = {.out = atri_times(e, atri_take_digit(e, &part, out_blocks(s)), s->block_out)};
    b.in = atri_times(e, atri_take_digit(e, &part, in_blocks(s)), s->block_in);
    b.tap = atri_times(e, atri_take_digit(e, &part, atri_taps(c) / s->block_taps), s->block_taps);
    b.group = atri_take_digit(e, &part, c->groups);
    atri_clear(e, atri_scratch(e, zeros_offset(s), c->sum_type), s->block_in);
    atri_reg first = atri_times(e, part, s->task_pixels),
             end = atri_block_end(e, first, s->task_pixels, atri_pixels(c));
    ATRI_FOR (e, pixel, first, end, s->chunk) {
        b.first_pixel = pixel;
        b.pixels = atri_lesser(e, atri_sub(e, end, pixel), atri_index(e, s->chunk));
        gather_block(e, s, &b);
        atri_product p = {
            .tile = s->tile,
            .columns = atri_block_size(e, b.out, s->block_out, c->out),
            .last_columns = (int)(c->out % atri_tile_width(s->tile)),
            .a = atri_scratch(e, 0, c->sum_type),
            .b_step = atri_tile_width(s->tile),
            .c_row = c->groups * c->out,
        };
        if (c->for_filter)
            multiply_for_w(e, s, &b, &p, part);
        else
            multiply_for_y(e, s, &b, &p);
        atri_emit_product(e, &p);
    }
}

static double cycles_of(const atri_problem *p, const void *data) {
    const schedule *s = data;
    const atri_contraction *c = &s->c;
    const atri_rates *rate = p->target->rates;
    int64_t out = min64(s->block_out, c->out), patch = s->block_taps * s->block_in;
    double product = c->for_filter ? atri_product_cycles(p, s->tile, patch, out, (double)s->chunk)
                                   : atri_product_cycles(p, s->tile, s->chunk, out, (double)patch);
    double gathering =
        rate->loop + rate->gather_axis * c->rank + rate->gather * (double)ceil_div(s->block_in, c->lanes);
    double packing = (double)s->block_taps * gathering +
                     (double)s->packs_y * (rate->loop + rate->copy * (double)ceil_div(out, c->lanes));
    /* Each block reads the pixels again, in whole cache lines. */
    packing +=
        (atri_traffic(p, (double)(s->block_in + out), c->given_type) + atri_traffic(p, ATRI_LINE_BYTES, ATR_U8)) *
        rate->unprefetched;
    double fill = (double)c->in / (double)(in_blocks(s) * s->block_in) * (double)c->out / (double)(out_blocks(s) * out);
    double pixels = (double)blocks(s) * fill * (double)atri_pixels(c);
    double cycles = atri_with_traffic(p, pixels * (product / (double)s->chunk + packing)) * rate->im2col;
    double filter = (double)atri_taps(c) * (double)c->in * (double)(c->groups * c->out), ranges = (double)parts(s);
    double copies = c->for_filter ? (ranges > 1 ? rate->part * ranges : rate->lone_part) : 2 + ranges * rate->refetch;
    if (!c->for_filter)
        cycles += atri_cost_of_unfused_epilogue(p, atri_y_elements(c)) + atri_with_traffic(p, 0) * rate->unprefetched;
    return atri_in_tasks(p, cycles, (double)blocks(s) * ranges) + atri_traffic(p, copies * filter, c->sum_type);
}

/* Tries each number of ranges to cut the pixels into. */
static void try_parts(const atri_problem *p, schedule s, schedule *best, double *least) {
    enum { FEWEST_PIXELS = 32 };
    int64_t pixels = atri_pixels(&s.c), chunk = s.chunk;
    for (int64_t count = s.c.for_filter ? ceil_div(pixels, ATRI_LONGEST_BLOCK_SUM * chunk) : 1;
         count <= ceil_div(pixels, FEWEST_PIXELS); count += count < 4 ? 1 : count / 2 - count / 2 % 2) {
        s.task_pixels = round_up(ceil_div(pixels, count), s.c.for_filter ? 4 : chunk);
        if (s.c.for_filter) s.chunk = round_up(ceil_div(s.task_pixels, ceil_div(s.task_pixels, chunk)), 4);
        double cycles = cycles_of(p, &s);
        if (cycles < *least) *best = s;
        *least = fmin(*least, cycles);
    }
}

static bool must_pack_y(const schedule *s, int64_t rows) {
    enum {
        MOST_READS = 8,       /* of y in place: each tile of rows makes one */
        ALIASING_PITCH = 512, /* bytes: rows a multiple of this apart fall into too few of L1's sets to stay there */
    };
    const atri_contraction *c = &s->c;
    return c->given_type != c->sum_type || c->out % c->lanes || rows > MOST_READS * (int64_t)s->tile.rows ||
           c->groups > 1 || c->out * element_bytes(s) % ALIASING_PITCH == 0;
}

/* For w: given the rows of a block of the filter, tries its widths, each with a chunk that fits the caches. */
static void try_blocks(const atri_problem *p, schedule s, schedule *best, double *least) {
    const atri_contraction *c = &s.c;
    int64_t rows = s.block_taps * s.block_in, room = p->target->l2_bytes / element_bytes(&s);
    s.tile = atri_choose_tile(p, rows, c->out, ATRI_TRANSPOSED_TILE_ROWS);
    ATRI_ASSERT(s.tile.rows > 0 && atri_tile_width(s.tile) > 0);
    if (s.block_in < c->in) s.block_in = min64(round_up(s.block_in, s.tile.rows), c->in);
    int64_t width = atri_tile_width(s.tile), panels = ceil_div(c->out, width);
    for (int64_t cuts = 1; cuts < 2 * panels; cuts *= 2) {
        s.block_out = ceil_div(panels, cuts) * width;
        if (rows * s.block_out > room / 3 && (s.block_out > width || rows > 64)) continue;
        s.packs_y = must_pack_y(&s, rows);
        /* A tile has a cache line of x for each pixel, which must stay in L1 while its panel of y passes through. */
        int64_t pixel_bytes = ATRI_LINE_BYTES + max64(width * element_bytes(&s), 96);
        s.chunk = clamp64(room / 2 / (rows + s.block_out), 32, p->target->l1_bytes / 2 / pixel_bytes);
        if (!s.packs_y)
            s.chunk = clamp64(p->target->l1_bytes * 3 / 4 / element_bytes(&s) / (rows + s.block_out), 48, s.chunk);
        try_parts(p, s, best, least);
    }
}

static double plan(const atri_problem *p, void *result) {
    schedule *best = result;
    enum { LONGEST_PATCH = 1 << 14, FEWEST_IN = 24 };
    schedule s = {.c = p->c};
    const atri_contraction *c = &s.c;
    if (!c->rank) return INFINITY;
    for (int i = 0; i < c->rank; i++)
        if (c->axes[i].lhs_dilation > 1) return INFINITY;
    if (atri_wants_merged_taps(c)) atri_merge_taps(&s.c, NULL);
    int64_t taps = atri_taps(c);
    double least = INFINITY, x = atri_x_elements(c);
    if (c->for_filter) {
        s.block_in = c->in;
        for (s.block_taps = 1; s.block_taps <= min64(taps, LONGEST_PATCH / c->in); s.block_taps++)
            if (taps % s.block_taps == 0) try_blocks(p, s, best, &least);
        s.block_taps = 1;
        for (int64_t cuts = 2; (s.block_in = ceil_div(c->in, cuts)) >= FEWEST_IN; cuts += cuts < 8 ? 1 : cuts / 2)
            try_blocks(p, s, best, &least);
    } else if (taps * c->in <= LONGEST_PATCH) {
        s = (schedule){s.c, atri_choose_tile(p, atri_pixels(c), c->out, ATRI_MAX_TILE_ROWS), .block_taps = taps,
                       .block_in = c->in};
        int64_t width = atri_tile_width(s.tile), panels = ceil_div(c->out, width);
        int64_t fitting = max64(p->target->l2_bytes / 2 / element_bytes(&s) / (taps * c->in * width), 1);
        s.block_out = balanced(panels, fitting, 1) * width;
        s.chunk = 2 * (int64_t)s.tile.rows;
        try_parts(p, s, best, &least);
    }
    return least + (atri_inputs(c) != atri_inputs(&p->c) ? atri_traffic(p, 2 * x, c->given_type) : 0);
}

/* A task's block of the filter must stay in L2. */
static bool complete(const atri_problem *p, void *candidate) {
    schedule *s = candidate;
    s->block_in = min64(s->block_in, s->c.in);
    int64_t rows = s->block_taps * s->block_in;
    if (s->c.for_filter) s->packs_y = must_pack_y(s, rows);
    return s->block_out == atri_tile_width(s->tile) ||
           rows * s->block_out * element_bytes(s) <= p->target->l2_bytes / 2;
}

/* For w, the ranges of pixels and their chunks make the order of the sum. For y, an op packs the filter's panels. */
static void search_cuts(const atri_problem *p, atri_cut_search *search) {
    schedule *s = search->candidate;
    const atri_contraction *c = &s->c;
    if (!c->for_filter) {
        atri_cut cuts[] = {{c->out, atri_tile_width(s->tile), &s->block_out},
                           {atri_pixels(c), s->chunk, &s->task_pixels}};
        atri_try_cuts(search, c->groups, ATRI_LENGTH(cuts), cuts);
        return;
    }
    atri_tile_shapes tiles = atri_tiles_to_try(p, s->tile, s->block_taps * c->in, c->out, false);
    for (; s->block_taps; s->block_taps--) {
        if (atri_taps(c) % s->block_taps) continue;
        ATRI_EACH (tile, tiles) {
            s->tile = *tile;
            s->block_in = c->in;
            atri_cut cuts[] = {{c->out, atri_tile_width(*tile), &s->block_out}, {c->in, tile->rows, &s->block_in}};
            atri_try_cuts(search, parts(s) * c->groups * atri_taps(c) / s->block_taps, s->block_taps > 1 ? 1 : 2, cuts);
        }
    }
}

static void describe(const atri_problem *p, atri_kernel *kernel) {
    const schedule *s = kernel->schedule;
    kernel->tasks = blocks(s) * parts(s);
    int64_t group = blocks(s) / s->c.groups;
    bool x = atri_spans_cores(p->target, kernel->tasks, group / in_blocks(s), in_blocks(s));
    bool other = s->c.for_filter ? atri_spans_cores(p->target, kernel->tasks, group / out_blocks(s), out_blocks(s))
                                 : atri_spans_cores(p->target, kernel->tasks, parts(s), blocks(s));
    kernel->broadcasts = x | other << 1;
    kernel->scratch_bytes = zeros_offset(s) + (s->block_in + s->c.lanes) * element_bytes(s);
    kernel->why = atri_format(&p->x->graph->arena,
                              "tiles of %d rows by %d vectors; %" PRId64 " pixels at a time, for %" PRId64
                              " by %" PRId64 " of the filter; %" PRId64 " ranges of pixels",
                              s->tile.rows, s->tile.vectors, s->chunk, s->block_taps * s->block_in,
                              min64(s->block_out, s->c.out), parts(s));
}

static atr_value build(const atri_problem *p, atri_kernel kernel) {
    const schedule s = *(const schedule *)kernel.schedule;
    atri_contraction c = p->c;
    atr_value x = atri_wants_merged_taps(&c) ? atri_merge_taps(&c, p->x) : p->x;
    atri_divide(p, &kernel, &(atri_divider){cycles_of, search_cuts, describe, complete});
    if (c.for_filter) {
        atr_dims dims = ATR_DIMS(parts(&s), atri_taps(&c) * c.in * c.groups * c.out);
        return atri_sum_parts(atri_contraction_node(p, kernel, ATR_VALUES(x, p->other), c.sum_type, dims));
    }
    kernel.channels = c.groups * c.out;
    atr_value w = atri_pack_filter(&c, p->other, atri_tile_width(s.tile));
    return atri_contraction_node(p, kernel, ATR_VALUES(x, w), c.result_type,
                                 ATR_DIMS(atri_pixels(&c), c.groups * c.out));
}

const atri_strategy atri_im2col = {
    .name = "im2col",
    .exact = true,
    .schedule_size = sizeof(schedule),
    .plan = plan,
    .build = build,
    .emit = emit,
};
