/* The direct strategy, which computes y for all but plain matrix products. It is an indirect convolution: a product
 * that reads x in place, through a table of pointers.
 *
 *     for block of out features, whose packed filter stays in L2
 *         for tile of consecutive output pixels, for phase
 *             table = for each tap that some pixel needs, a pointer into x for each pixel
 *             for panel of out features, a few vectors wide
 *                 sums[pixels, panel] = 0, in registers
 *                 for tap in the table, for in: sums += splat(table[tap][pixel][in]) * w[tap, in, panel]
 *                 y[pixels, panel] = sums
 *
 * A tile may cross the ends of rows and images. A pointer into the padding points at zeros.
 * A tile skips the taps that all of its pixels find in the padding. Where there are many of those, it takes one place
 * from several images, rather than several places from one.
 *
 * An lhs dilation of d splits the outputs into d phases, by their index modulo d. All pixels of a phase use the same
 * taps, so the holes between inputs are never multiplied.
 *
 * A filter that comes from memory, or whose panels outgrow L2, is also cut into blocks of `in`. All of a task's tiles
 * take one block while they prefetch the next, and their sums wait in scratch. */
#include "codegen/contraction/direct/direct.h"

#include "codegen/contraction/divide.h"
#include "codegen/long_sums.h"
#include "support/text.h"

#include <inttypes.h>
#include <math.h>

typedef atri_direct_schedule schedule;

/* L2's size is divided by these. */
enum {
    FILTER_SHARE = 4,   /* for the blocks of the filter that are in use */
    STREAMED_SHARE = 8, /* for one block of a streamed filter */
    SUMS_SHARE = 4,     /* for the sums that wait for its next block */
};

static int64_t tasks(const schedule *s) { return atri_direct_pixel_tasks(s) * atri_direct_column_tasks(s); }

static int64_t sums_size(const schedule *s) {
    return atri_direct_streams(s) * s->task_pixels * s->block_panels * atri_tile_width(s->tile);
}

/* How many of a tile's pixels lie at one place. */
static int64_t tile_images(const schedule *s) { return s->by_images ? s->c.batch : 1; }

/* The share of the taps that the tiles of one row take between them. */
static double share_of_row(const schedule *s) {
    const atri_contraction *c = &s->c;
    double share = 1;
    for (int i = 0; i < c->rank - 1; i++) {
        int64_t row = atri_phase_outputs(&c->axes[c->rank - 1]) * tile_images(s);
        double straddling = (double)(s->tile.rows - gcd64(row, s->tile.rows)) / (double)row;
        share *= atri_unpadded_share(&c->axes[i], i == c->rank - 2 ? straddling : 0);
    }
    return share;
}

double atri_direct_taps_taken(const schedule *s) {
    const atri_contraction *c = &s->c;
    double taps = (double)atri_taps(c) * atri_density(c) * share_of_row(s);
    if (!c->rank) return taps;
    const atri_axis *last = &c->axes[c->rank - 1];
    double others = (double)(s->tile.rows - gcd64(tile_images(s), s->tile.rows)) / (double)tile_images(s);
    return taps * atri_unpadded_share(last, others * (double)atri_period(last));
}

int64_t atri_direct_blocks_at_once(const schedule *s, const atri_target *target) {
    int64_t bytes =
        s->block_panels * atri_tile_width(s->tile) * atri_taps(&s->c) * s->c.in * (int64_t)atr_type_size(s->c.sum_type);
    return atri_direct_streams(s) ? 1 : clamp64(target->l2_bytes / FILTER_SHARE / bytes, 1, s->task_blocks);
}

static bool writes_ranges(const schedule *s) {
    return atri_direct_column_tasks(s) == 1 && atri_direct_phases(&s->c) == 1 && !s->by_images;
}

/* The cost of fetching the filter, beyond its first trip in a roofline, given the cycles of arithmetic. */
static double filter_cycles(const atri_problem *p, const schedule *s, double filter, double arithmetic) {
    const atri_rates *rate = p->target->rates;
    double size = (double)atr_type_size(s->c.sum_type), passes = (double)atri_direct_pixel_tasks(s);
    if (p->fixed_filter && filter * size < (double)p->target->l2_bytes / 2) passes = fmin(passes, 2);
    double fetching = atri_traffic(p, filter * passes, s->c.sum_type);
    double used = atri_direct_phases(&s->c) == 1 ? share_of_row(s) : 1; /* a tile takes all of its phases in turn */
    double panel = (double)(atri_taps(&s->c) * s->block_in * atri_tile_width(s->tile)) * size * used,
           tiles = (double)ceil_div(atri_phase_pixels(&s->c), s->tile.rows);
    double evicted = atri_share_evicted((1 + atri_direct_streams(s)) * panel, p->target->l2_bytes);
    double again = atri_traffic(p, filter * fmax(tiles - passes, 0), s->c.sum_type) * evicted * rate->refetch;
    if (atri_direct_streams(s)) return again + atri_wait_for_filter(p, fetching, arithmetic);
    return again + fetching * (p->fixed_filter ? rate->cold_filter : rate->refetch);
}

static bool outgrows_l2(const atri_problem *p, const atri_contraction *c) {
    return atri_x_elements(c) * (double)atri_type_bytes(c->sum_type) > 2 * (double)p->target->l2_bytes;
}

/* Under a streamed filter, a tile reads only a run of each pixel for each tap, which the hardware does not prefetch. */
static double cycles_of_short_runs(const atri_problem *p, const schedule *s) {
    if (!atri_direct_streams(s) || !outgrows_l2(p, &s->c)) return 0;
    double runs = (double)(atri_pixels(&s->c) * s->c.groups * atri_direct_group_blocks(s)) * atri_direct_taps_taken(s) *
                  (double)s->c.in / (double)s->block_in;
    double wasted = p->target->rates->short_hop - (double)(s->block_in * atri_type_bytes(s->c.sum_type));
    return atri_traffic(p, runs * fmax(wasted, 0), ATR_U8) * p->target->rates->refetch;
}

/* Groups likewise take turns at a tile's pixels, in short hops. */
static bool hops(const atri_problem *p, const atri_contraction *c) { return c->groups > 1 && outgrows_l2(p, c); }

/* A group that is narrower than a line would prefetch its neighbours' lines again, and a wide one is a stream. */
static bool can_prefetch_groups(const atri_contraction *c) {
    enum { MOST_LINES = 4 };
    int64_t bytes = c->in * atri_type_bytes(c->sum_type);
    return bytes >= ATRI_LINE_BYTES && bytes <= MOST_LINES * ATRI_LINE_BYTES;
}

static double hopping_cycles(const atri_problem *p, const schedule *s) {
    const atri_contraction *c = &s->c;
    const atri_rates *rate = p->target->rates;
    if (!hops(p, c) || s->prefetches_groups || s->prefetches_x) return 0;
    double x = atri_x_elements(c), size = (double)atri_type_bytes(c->sum_type);
    bool is_far = x * size > (double)(ATRI_LAST_CACHE_IN_L2S * p->target->l2_bytes);
    double waste = is_far ? fmax(rate->short_hop / ((double)c->in * size), 1) : 1;
    return atri_traffic(p, waste * x * rate->hopping, c->sum_type);
}

static double cycles_of(const atri_problem *p, const void *data) {
    const schedule *s = data;
    const atri_contraction *c = &s->c;
    const atri_rates *rate = p->target->rates;
    double tiles = (double)ceil_div(atri_phase_pixels(c), s->tile.rows) * (double)atri_direct_phases(c),
           taps = atri_direct_taps_taken(s);
    double width = (double)(atri_direct_panels(s) * atri_tile_width(s->tile)),
           ins = (double)c->in / (double)s->block_in;
    double tile = ins * (atri_product_cycles(p, s->tile, s->tile.rows, c->out, taps * (double)s->block_in) +
                         rate->direct_tap * taps * (double)atri_direct_panels(s)) +
                  (ins - 1) * s->tile.rows * width / c->lanes * rate->accumulate;
    double filter = (double)atri_taps(c) * (double)c->in * (double)c->groups * width;
    tile += atri_l2_traffic(p, taps * (double)c->in * width, c->sum_type) *
            atri_share_evicted(filter * (double)atr_type_size(c->sum_type), p->target->l1_bytes);
    double tables = (double)ceil_div(s->task_blocks, atri_direct_blocks_at_once(s, p->target)) *
                    (double)atri_direct_column_tasks(s);
    double table = 2 * rate->tile + rate->table_axis * c->rank + rate->table_entry * (c->rank ? taps : 0);
    double fetched = (tables - 1) * atri_x_elements(c) / (double)c->groups; /* again, for each filling of the tables */
    double arithmetic = tiles * ((double)c->groups * tile + ins * tables * table);
    double cycles = atri_with_traffic(p, arithmetic) + atri_traffic(p, fetched * rate->refetch, c->sum_type) +
                    hopping_cycles(p, s) + cycles_of_short_runs(p, s) + filter_cycles(p, s, filter, arithmetic);
    return atri_in_tasks(p, cycles * rate->direct, (double)tasks(s)) +
           (p->fixed_filter ? 0 : atri_traffic(p, 2 * filter, c->sum_type)) +
           (writes_ranges(s) ? 0 : atri_cost_of_unfused_epilogue(p, atri_y_elements(&p->c)));
}

/* On Zen, vdpbf16ps does twice an FMA's work, but flushes subnormals. */
static bool takes_bf16x2(const atri_problem *p, const atri_contraction *c) {
    bool in_bf16 = c->given_type == ATR_BF16 && c->sum_type == ATR_F32;
    return in_bf16 && p->target->bf16_dot_rate > 1 && !p->exact && c->in % 2 == 0 && c->pixel % 2 == 0;
}

/* Like atri_pack_filter, with each two rows interleaved. */
static atr_value pack_bf16x2(const atri_contraction *c, atr_value w, int64_t width) {
    int64_t depth = atri_taps(c) * c->in / 2, count = ceil_div(c->out, width);
    atr_value padded = atri_pad_axis(w, ATR_DIMS(2 * depth, c->groups, c->out), 2, 0, count * width - c->out);
    atr_value bits =
        atr_convert(atr_bitcast(atri_view(padded, ATR_DIMS(depth, 2, c->groups * count * width)), ATR_U16), ATR_U32);
    atr_value halves[2];
    for (int i = 0; i < 2; i++)
        halves[i] = atr_slice(bits, ATR_DIMS(0, i, 0), ATR_DIMS(depth, i + 1, atri_dim(bits, 2)), ATR_NO_DIMS);
    bits = atr_or(halves[0], atr_shift_left(halves[1], atri_splat(halves[1], 16)));
    return atri_reorder(bits, ATR_DIMS(depth, c->groups * count, width), ATR_DIMS(1, 0, 2));
}

/* Tries ways to cut the columns and the pixels into tasks. Returns the least cycles so far. */
static double try_tasks(const atri_problem *p, schedule s, double handicap, schedule *best, double least) {
    enum { MOST_CUTS = 4096 };
    int64_t panel_bytes = atri_taps(&s.c) * s.block_in * s.tile.vectors * p->target->vector_bytes;
    int64_t fitting =
        max64(p->target->l2_bytes / (atri_direct_streams(&s) ? STREAMED_SHARE : FILTER_SHARE) / panel_bytes, 1);
    int64_t tiles = ceil_div(atri_phase_pixels(&s.c), s.tile.rows), panels = atri_direct_panels(&s);
    for (int64_t cuts = 1; cuts < 2 * s.c.groups * panels && cuts <= MOST_CUTS; cuts *= 2) {
        int64_t wanted = min64(fitting, ceil_div(panels, ceil_div(cuts, s.c.groups)));
        s.block_panels = balanced(panels, wanted, 1);
        s.task_blocks = ceil_div(s.c.groups * atri_direct_group_blocks(&s), cuts);
        for (int64_t parts = 1; parts < 2 * tiles; parts *= 2) {
            s.task_pixels = ceil_div(tiles, parts) * s.tile.rows;
            if (sums_size(&s) * atri_type_bytes(s.tile.type) > p->target->l2_bytes / SUMS_SHARE) continue;
            double cycles = handicap * cycles_of(p, &s);
            if (cycles < least) *best = s;
            least = fmin(least, cycles);
        }
    }
    return least;
}

static bool has_short_sums(const schedule *s, int64_t block_in) {
    return atri_taps(&s->c) * block_in <= ATRI_LONGEST_SUM_FOR_Y && s->c.in / block_in <= ATRI_LONGEST_BLOCK_SUM;
}

/* The block of `in` that suits L2 when it is streamed, or all of it if that is not worth while. */
static int64_t streamed_features(const atri_problem *p, const schedule *s) {
    enum { FEWEST = 8 };
    int64_t taps = atri_taps(&s->c), bytes = taps * s->tile.vectors * p->target->vector_bytes, size = s->c.in;
    if (atri_direct_phases(&s->c) > 1 || (!p->fixed_filter && size * bytes < p->target->l2_bytes / 2)) return size;
    while (size % (2 * FEWEST) == 0 && (size == s->c.in || size * bytes > p->target->l2_bytes / STREAMED_SHARE))
        size /= 2;
    return has_short_sums(s, size) ? size : s->c.in;
}

/* Would one line from each of so many images leave the filter no room in their set? */
static bool crowds_l1(const atri_problem *p, const atri_contraction *c, int64_t images) {
    return images >= atri_lines_in_l1(p->target, atri_inputs(c) * c->pixel * atri_type_bytes(c->sum_type));
}

/* On a small image, it matters how tiles fall on its rows, or on the batch. */
static double try_tiles(const atri_problem *p, schedule s, schedule *best, double least) {
    int64_t pixels = atri_phase_pixels(&s.c);
    int64_t row = s.by_images ? s.c.batch : s.c.rank > 1 ? s.c.axes[s.c.rank - 1].outputs : 1;
    atri_tile_shapes tiles =
        atri_tiles_to_try(p, atri_choose_tile(p, pixels, s.c.out, ATRI_DIRECT_PIXELS), pixels, s.c.out, false);
    ATRI_EACH (tile, tiles) {
        if (tile > tiles.at && (row == 1 || row % tile->rows)) continue;
        if (s.by_images && crowds_l1(p, &s.c, min64(tile->rows, s.c.batch))) continue;
        double handicap = tile == tiles.at ? 1 : p->target->rates->other_tile;
        s.tile = *tile;
        s.block_in = s.c.in;
        s.prefetches_x = atri_taps(&s.c) == 1;
        least = try_tasks(p, s, handicap, best, least);
        s.block_in = streamed_features(p, &s);
        s.prefetches_x = false;
        for (; atri_direct_streams(&s) && has_short_sums(&s, s.block_in); s.block_in *= 2) {
            least = try_tasks(p, s, handicap, best, least);
            if (!outgrows_l2(p, &s.c)) break;
        }
    }
    return least;
}

static double plan(const atri_problem *p, void *result) {
    schedule *best = result;
    if (p->c.for_filter) return INFINITY;
    if (p->is_plain && !p->c.rank && p->c.groups == 1 && !takes_bf16x2(p, &p->c)) return INFINITY; /* matmul's */
    schedule s = {.c = p->c};
    if (atri_wants_merged_taps(&s.c)) atri_merge_taps(&s.c, NULL);
    s.operand_type = takes_bf16x2(p, &s.c) ? ATRI_BF16X2 : s.c.sum_type;
    if (takes_bf16x2(p, &s.c)) {
        s.c.in /= 2;
        s.c.pixel /= 2;
    }
    s.prefetches_groups = atri_taps(&s.c) > 1 && hops(p, &s.c) && can_prefetch_groups(&s.c);
    double least = try_tiles(p, s, best, INFINITY);
    s.by_images = s.c.batch > 1 && atri_taps(&s.c) > 1 && atri_direct_is_padded(&s.c);
    if (s.by_images) least = try_tiles(p, s, best, least);
    double x = (double)s.c.batch * (double)atri_inputs(&s.c) * (double)s.c.pixel;
    bool copies =
        (s.c.given_type != s.c.sum_type && s.operand_type != ATRI_BF16X2) || atri_inputs(&s.c) != atri_inputs(&p->c);
    return least + (copies ? atri_traffic(p, 2 * x, s.c.sum_type) : 0);
}

/* The tiles stay as they are, since each skips the taps that all of its pixels find in the padding. */
static void search_cuts(const atri_problem *p, atri_cut_search *search) {
    (void)p;
    schedule *s = search->candidate;
    for (; s->block_panels; s->block_panels--) {
        if (s->block_panels != balanced(atri_direct_panels(s), s->block_panels, 1)) continue;
        atri_cut cuts[] = {{s->c.groups * atri_direct_group_blocks(s), 1, &s->task_blocks},
                           {atri_phase_pixels(&s->c), s->tile.rows, &s->task_pixels}};
        atri_try_cuts(search, 1, ATRI_LENGTH(cuts), cuts);
    }
}

static int64_t broadcasts_of(const atri_target *target, const schedule *s) {
    int64_t across = atri_direct_column_tasks(s), down = atri_direct_pixel_tasks(s);
    bool by_columns = atri_direct_shares_columns(s);
    bool x = s->c.groups == 1 && atri_spans_cores(target, tasks(s), across, by_columns ? down : 1);
    return x | atri_spans_cores(target, tasks(s), down, by_columns ? 1 : across) << 1;
}

static void describe(const atri_problem *p, atri_kernel *kernel) {
    const schedule *s = kernel->schedule;
    const atri_contraction *c = &s->c;
    atri_arena *arena = &p->x->graph->arena;
    int64_t columns = c->groups * c->out;
    kernel->tasks = tasks(s);
    kernel->scratch_bytes = atri_direct_sums_offset(s) + sums_size(s) * atri_type_bytes(s->tile.type);
    kernel->broadcasts = broadcasts_of(p->target, s);
    if (writes_ranges(s))
        kernel->partition =
            atri_even_partition(arena, tasks(s), s->task_pixels * columns, atri_phase_pixels(c) * columns);
    kernel->why = atri_format(arena,
                              "tiles of %d %s by %d vectors; %" PRId64 " phases; a task has %" PRId64
                              " pixels, in blocks of %" PRId64 " columns and %" PRId64 " in%s",
                              s->tile.rows, s->by_images ? "images" : "pixels", s->tile.vectors, atri_direct_phases(c),
                              s->task_pixels, s->block_panels * atri_tile_width(s->tile), s->block_in,
                              s->prefetches_groups ? "; each group prefetches" : "");
}

static atr_value build(const atri_problem *p, atri_kernel kernel) {
    const schedule s = *(const schedule *)kernel.schedule;
    atri_contraction c = p->c;
    bool bf16x2 = s.operand_type == ATRI_BF16X2;
    atr_value x =
        atri_as_type(atri_wants_merged_taps(&c) ? atri_merge_taps(&c, p->x) : p->x, bf16x2 ? ATR_BF16 : c.sum_type);
    atri_divide(p, &kernel, &(atri_divider){cycles_of, search_cuts, describe});
    kernel.channels =
        atri_direct_phases(&s.c) == 1 ? c.groups * c.out : 0; /* or else some rows of a tile go to scratch */
    atr_value w = (bf16x2 ? pack_bf16x2 : atri_pack_filter)(&c, p->other, atri_tile_width(s.tile));
    return atri_contraction_node(p, kernel, ATR_VALUES(x, w), c.result_type,
                                 ATR_DIMS(atri_pixels(&c), c.groups * c.out));
}

const atri_strategy atri_direct = {
    .name = "direct",
    .exact = true,
    .schedule_size = sizeof(schedule),
    .plan = plan,
    .build = build,
    .emit = atri_emit_direct,
};
