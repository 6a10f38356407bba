/* Dividing Winograd's outputs among the cores: by tiles, by features, and by slabs of points.
 *
 * What a sum runs over keeps its blocks: `in` for y, and the tiles for w. Where there are few tiles and few features,
 * cutting either would repeat whole transforms. Slabs repeat only the loads of their first pass. */
#include "codegen/contraction/winograd/winograd.h"

#include <math.h>

typedef atri_winograd_schedule schedule;

static void choose_block_tiles(const atri_problem *p, schedule *s) {
    enum { FEWEST = 12, MOST = 192 };
    int64_t rows = s->uses_amx ? ATRI_AMX_BLOCK : s->tile.rows, best = round_up(s->task_tiles, rows);
    double least = INFINITY;
    for (int64_t most = FEWEST; !s->task_slabs && most <= MOST && most < 2 * s->task_tiles; most *= 2) {
        s->block_tiles = balanced(s->task_tiles, most, rows);
        double cycles = atri_winograd_cycles(p, s);
        if (cycles < least) best = s->block_tiles;
        least = fmin(least, cycles);
    }
    s->block_tiles = best;
}

bool atri_complete_winograd(const atri_problem *p, void *candidate) {
    schedule *s = candidate;
    const atri_contraction *c = &s->c;
    s->block_in = min64(s->block_in, c->in);
    s->task_out = min64(s->task_out, c->out);
    if (s->task_out < c->out || c->for_filter) s->block_out = s->task_out;
    if (s->task_groups > 1 && (s->block_in < c->in || s->block_out < c->out || s->task_slabs)) return false;
    if (!atri_winograd_fits_phases(s)) return false;
    if (!atri_winograd_lies_within(s->block_in, s->shared_x, c->in) ||
        !atri_winograd_lies_within(s->block_out, s->shared_y, c->out))
        return false;
    /* A product has one shorter tile on each side, so only the last block may end in one. */
    if (c->out % s->block_out && s->block_out % atri_tile_width(s->tile)) return false;
    if (c->for_filter) return c->in % s->block_in == 0 || s->block_in % s->tile.rows == 0;
    choose_block_tiles(p, s);
    return true;
}

/* A shared filter's layout has the blocks of `out`. So does the guard of a w that is made in one part, whose noise is
 * that of a block. */
static bool keeps_block_out(const schedule *s) {
    return s->uses_amx || (s->c.for_filter ? !atri_winograd_guards_later(s) : s->shares_filter && !s->hands_filter);
}

static void try_cuts(atri_cut_search *search, int64_t block_out) {
    schedule *s = search->candidate;
    const atri_contraction *c = &s->c;
    int64_t others =
        c->groups / s->task_groups * atri_winograd_shares(s) * (c->for_filter ? atri_winograd_parts(s) : 1);
    atri_cut cuts[] = {{c->out, atri_tile_width(s->tile), &s->task_out},
                       {s->tiles, atri_winograd_task_multiple(s), &s->task_tiles}};
    if (c->for_filter) cuts[1] = (atri_cut){c->in, s->uses_amx ? s->block_in : c->lanes, &s->block_in};
    s->block_out = s->task_out = block_out;
    if (keeps_block_out(s))
        atri_try_cuts(search, others * atri_winograd_out_blocks(s), 1, &cuts[1]);
    else
        atri_try_cuts(search, others, ATRI_LENGTH(cuts), cuts);
    if (c->for_filter) return;
    /* With all of `out`, a task transforms its tiles of x once. With whole lines of tiles, an epilogue can follow it.
     */
    s->block_out = block_out;
    s->task_out = c->out;
    if (keeps_block_out(s)) atri_try_cuts(search, others, 1, &cuts[1]);
    if (!s->task_slabs && !c->planar_y)
        atri_try_cuts(search, others, 1, &(atri_cut){s->tiles, s->line_tiles, &s->task_tiles});
}

static void try_shares(atri_cut_search *search, int64_t block_out) {
    schedule *s = search->candidate;
    try_cuts(search, block_out);
    bool is_whole = s->uses_amx || atri_winograd_writes_bands(s);
    for (s->task_slabs = is_whole ? 0 : s->points[0] - 1; s->task_slabs; s->task_slabs--)
        if (s->task_slabs == balanced(s->points[0], s->task_slabs, 1)) try_cuts(search, block_out);
}

void atri_search_winograd_cuts(const atri_problem *p, atri_cut_search *search) {
    schedule *s = search->candidate;
    const schedule planned = *s;
    const atri_contraction *c = &s->c;
    atri_tile_shapes tiles = atri_tiles_to_try(p, s->tile, c->for_filter ? c->in : s->tiles, c->out, s->shares_filter);
    if (s->uses_amx) tiles.count = 1;
    ATRI_EACH (tile, tiles) {
        *s = planned;
        s->tile = *tile;
        if (s->task_groups > 1) try_cuts(search, planned.block_out);
        *s = planned;
        s->tile = *tile;
        s->task_groups = 1;
        try_shares(search, planned.block_out);
        if (c->for_filter || planned.shares_filter) continue;
        s->shares_filter = s->hands_filter = true;
        try_shares(search, planned.block_out);
    }
}
