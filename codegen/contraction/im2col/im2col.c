/* The im2col strategy: gathers the patches of a few output pixels into a matrix in cache, and multiplies that.
 *
 *     for block of the filter, for range of pixels                              one task
 *         for chunk of pixels in the range
 *             patches[chunk, taps * in] = the inputs under each pixel's window
 *             for y:  y[chunk, out]               = patches * w[taps * in, out]
 *             for w:  part[range][taps * in, out] += transposed patches * y[chunk, out]
 *
 * For w, a reduce after the kernel adds up the ranges' parts. Where much of a window lies in the padding, as under a
 * large dilation, a block of one tap *crops* the image to the pixels that it needs. */
#include "codegen/contraction/im2col/im2col.h"

#include "codegen/contraction/divide.h"
#include "codegen/long_sums.h"
#include "support/text.h"

#include <inttypes.h>
#include <math.h>

typedef atri_im2col_schedule schedule;

enum { LONGEST_PATCH = 1 << 14 };

static int64_t blocks(const schedule *s) {
    return s->c.groups * (atri_taps(&s->c) / s->block_taps) * atri_im2col_in_blocks(s) * atri_im2col_out_blocks(s);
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
    double fill = (double)c->in / (double)(atri_im2col_in_blocks(s) * s->block_in) * (double)c->out /
                  (double)(atri_im2col_out_blocks(s) * out);
    double pixels = (double)blocks(s) * fill * (double)atri_pixels(c);
    double share = s->crops ? atri_unpadded_products(c) : 1;
    if (s->crops) packing += rate->crop_axis * c->rank;
    if (!c->for_filter) { /* each chunk reads all of the block, which may not stay in L2 */
        double block = (double)(patch * out);
        product += atri_traffic(p, block, c->sum_type) * rate->refetch *
                   atri_share_evicted(block * (double)atri_im2col_element_bytes(s), p->target->l2_bytes);
    }
    double cycles = atri_with_traffic(p, share * pixels * (product / (double)s->chunk + packing)) * rate->im2col;
    double filter = (double)atri_taps(c) * (double)c->in * (double)(c->groups * c->out),
           ranges = (double)atri_im2col_parts(s);
    double copies = c->for_filter ? (ranges > 1 ? rate->part * ranges : rate->lone_part) : 2 + ranges * rate->refetch;
    if (!c->for_filter)
        cycles += atri_cost_of_unfused_epilogue(p, atri_y_elements(c)) + atri_with_traffic(p, 0) * rate->unprefetched;
    /* Cropped tasks differ in length, so on average a core waits for half of a whole one. */
    double tasks = ceil(share * (double)blocks(s) * ranges);
    if (s->crops) cycles *= 1 + 0.5 / tasks;
    return atri_in_tasks(p, cycles, tasks) + atri_traffic(p, copies * filter, c->sum_type);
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
    return s->crops || c->given_type != c->sum_type || c->out % c->lanes || rows > MOST_READS * (int64_t)s->tile.rows ||
           c->groups > 1 || c->out * atri_im2col_element_bytes(s) % ALIASING_PITCH == 0;
}

/* Overlapping windows would fetch each line many times, which only a wide block has the arithmetic to hide. */
static bool should_prefetch_x(const schedule *s, const atri_target *target) {
    const atri_contraction *c = &s->c;
    int64_t size = atri_type_bytes(c->given_type), windows = s->block_taps;
    for (int i = 0; i < c->rank; i++) windows = ceil_div(windows, c->axes[i].stride);
    int64_t run = min64(s->block_in, c->pixel * c->axes[c->rank - 1].stride);
    return atri_x_elements(c) * (double)size > (double)target->l2_bytes && run * size >= ATRI_LINE_BYTES &&
           windows * c->lanes <= s->block_out;
}

/* For w: given the rows of a block of the filter, tries its widths, each with a chunk that fits the caches. */
static void try_blocks(const atri_problem *p, schedule s, schedule *best, double *least) {
    const atri_contraction *c = &s.c;
    int64_t rows = s.block_taps * s.block_in, room = p->target->l2_bytes / atri_im2col_element_bytes(&s);
    s.tile = atri_choose_tile(p, rows, c->out, ATRI_TRANSPOSED_TILE_ROWS);
    ATRI_ASSERT(s.tile.rows > 0 && atri_tile_width(s.tile) > 0);
    if (s.block_in < c->in) s.block_in = min64(round_up(s.block_in, s.tile.rows), c->in);
    int64_t width = atri_tile_width(s.tile), panels = ceil_div(c->out, width);
    for (int64_t cuts = 1; cuts < 2 * panels; cuts *= 2) {
        s.block_out = ceil_div(panels, cuts) * width;
        if (rows * s.block_out > room / 3 && (s.block_out > width || rows > 64)) continue;
        s.packs_y = must_pack_y(&s, rows);
        s.prefetches_x = should_prefetch_x(&s, p->target);
        /* A tile has a cache line of x for each pixel, which must stay in L1 while its panel of y passes through. */
        int64_t pixel_bytes = ATRI_LINE_BYTES + max64(width * atri_im2col_element_bytes(&s), 96);
        s.chunk = clamp64(room / 2 / (rows + s.block_out), 32, p->target->l1_bytes / 2 / pixel_bytes);
        if (!s.packs_y)
            s.chunk = clamp64(p->target->l1_bytes * 3 / 4 / atri_im2col_element_bytes(&s) / (rows + s.block_out), 48,
                              s.chunk);
        try_parts(p, s, best, least);
    }
}

/* For w: tries blocks of whole taps, and of parts of one. */
static void try_rows(const atri_problem *p, schedule s, schedule *best, double *least) {
    enum { FEWEST_IN = 24 };
    int64_t taps = s.crops ? 1 : atri_taps(&s.c);
    s.block_in = s.c.in;
    for (s.block_taps = 1; s.block_taps <= min64(taps, LONGEST_PATCH / s.c.in); s.block_taps++)
        if (taps % s.block_taps == 0) try_blocks(p, s, best, least);
    s.block_taps = 1;
    for (int64_t cuts = 2; (s.block_in = ceil_div(s.c.in, cuts)) >= FEWEST_IN; cuts += cuts < 8 ? 1 : cuts / 2)
        try_blocks(p, s, best, least);
}

static double plan(const atri_problem *p, void *result) {
    schedule *best = result;
    schedule s = {.c = p->c};
    const atri_contraction *c = &s.c;
    if (!c->rank) return INFINITY;
    for (int i = 0; i < c->rank; i++)
        if (c->axes[i].lhs_dilation > 1) return INFINITY;
    if (atri_wants_merged_taps(c)) atri_merge_taps(&s.c, NULL);
    int64_t taps = atri_taps(c);
    double least = INFINITY, x = atri_x_elements(c);
    if (c->for_filter) {
        try_rows(p, s, best, &least);
        s.crops = atri_unpadded_products(c) < 1;
        if (s.crops) try_rows(p, s, best, &least);
    } else if (taps * c->in <= LONGEST_PATCH) {
        s = (schedule){s.c, atri_choose_tile(p, atri_pixels(c), c->out, ATRI_MAX_TILE_ROWS), .block_taps = taps,
                       .block_in = c->in};
        int64_t width = atri_tile_width(s.tile), panels = ceil_div(c->out, width);
        int64_t fitting = max64(p->target->l2_bytes / 2 / atri_im2col_element_bytes(&s) / (taps * c->in * width), 1);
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
    s->packs_y = s->c.for_filter && must_pack_y(s, rows);
    s->prefetches_x = s->c.for_filter && should_prefetch_x(s, p->target);
    return s->block_out == atri_tile_width(s->tile) ||
           rows * s->block_out * atri_im2col_element_bytes(s) <= p->target->l2_bytes / 2;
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
            atri_try_cuts(search, atri_im2col_parts(s) * c->groups * atri_taps(c) / s->block_taps,
                          s->block_taps > 1 ? 1 : 2, cuts);
        }
    }
}

static void describe(const atri_problem *p, atri_kernel *kernel) {
    const schedule *s = kernel->schedule;
    kernel->tasks = blocks(s) * atri_im2col_parts(s);
    int64_t group = blocks(s) / s->c.groups;
    bool x = atri_spans_cores(p->target, kernel->tasks, group / atri_im2col_in_blocks(s), atri_im2col_in_blocks(s));
    bool other = s->c.for_filter ? atri_spans_cores(p->target, kernel->tasks, group / atri_im2col_out_blocks(s),
                                                    atri_im2col_out_blocks(s))
                                 : atri_spans_cores(p->target, kernel->tasks, atri_im2col_parts(s), blocks(s));
    kernel->broadcasts = x | other << 1;
    kernel->scratch_bytes = atri_im2col_scratch_bytes(s);
    kernel->why =
        atri_format(&p->x->graph->arena,
                    "tiles of %d rows by %d vectors; %" PRId64 " pixels at a time, for %" PRId64 " by %" PRId64
                    " of the filter; %" PRId64 " ranges of pixels%s",
                    s->tile.rows, s->tile.vectors, s->chunk, s->block_taps * s->block_in, min64(s->block_out, s->c.out),
                    atri_im2col_parts(s), s->crops ? ", cropped for each tap" : "");
}

static atr_value build(const atri_problem *p, atri_kernel kernel) {
    const schedule s = *(const schedule *)kernel.schedule;
    atri_contraction c = p->c;
    atr_value x = atri_wants_merged_taps(&c) ? atri_merge_taps(&c, p->x) : p->x;
    atri_divide(p, &kernel, &(atri_divider){cycles_of, search_cuts, describe, complete});
    if (c.for_filter) {
        atr_dims dims = ATR_DIMS(atri_im2col_parts(&s), atri_taps(&c) * c.in * c.groups * c.out);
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
    .emit = atri_emit_im2col,
};
