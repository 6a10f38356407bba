/* What follows from a schedule: its tasks, and the sizes and places of its blocks. */
#include "codegen/contraction/winograd/winograd.h"

typedef atri_winograd_schedule schedule;

atri_amx_sizes atri_winograd_sizes(const schedule *s, int64_t tiles) {
    bool for_filter = s->c.for_filter;
    return (atri_amx_sizes){for_filter ? s->block_in : tiles, round_up(s->block_out, s->c.lanes),
                            for_filter ? tiles : s->block_in, for_filter};
}

/* The last phase of a block is written in whole vectors too. */
static int64_t row_size(int64_t block, int64_t phase, int lanes) {
    return round_up(block > phase ? block - phase + round_up(phase, lanes) : block, lanes);
}

/* A product for w walks down the columns of X and Y. Long rows are padded, so that a column spreads over L1's sets. */
static int64_t walkable_row(const schedule *s, int64_t row) {
    enum { SHORT_ROW = 4 * ATRI_LINE_BYTES };
    return row * atri_type_bytes(s->c.sum_type) <= SHORT_ROW ? row : atri_padded_row(row, s->c.sum_type);
}

static bool fits_phase(int64_t block, int64_t phase, int64_t all) {
    return phase == all || phase % block == 0 || block % phase == 0;
}

bool atri_winograd_fits_phases(const schedule *s) {
    /* A band of y is written in whole rows, so one block must have every phase. */
    if (s->c.planar_y && s->c.out > s->given.out && s->block_out < s->c.out) return false;
    return fits_phase(s->block_in, s->given.in, s->c.in) && fits_phase(s->block_out, s->given.out, s->c.out);
}

static int64_t bands_bytes(const schedule *s, bool of_x) {
    if (!atri_is_planar(&s->c, of_x)) return 0;
    return atri_winograd_task_blocks(s, of_x) * atri_band_elements(s, of_x) * atri_type_bytes(s->c.sum_type);
}

int64_t atri_winograd_runs(const schedule *s, bool of_x) {
    int64_t runs = s->block_tiles;
    for (int i = 0; i < s->c.rank - 1; i++) runs *= atri_winograd_advance(s, i, of_x);
    return runs;
}

atri_winograd_layout atri_winograd_layout_of(const schedule *s) {
    atr_type type = s->c.sum_type;
    int64_t size = (int64_t)atr_type_size(type);
    atri_winograd_layout at = {.points = 1,
                               .x_row =
                                   row_size(s->task_groups * s->block_in, s->task_groups * s->given.in, s->c.lanes),
                               .y_row = round_up(s->task_groups * s->block_out, s->c.lanes)};
    int64_t widest = round_up(max64(at.x_row, at.y_row), 64), grid = widest;
    for (int i = 0; i < s->c.rank; i++) {
        at.points *= s->points[i];
        grid = grid * ATRI_MAX_POINTS + s->c.lanes;
    }
    at.task_points = (s->task_slabs ? at.points / s->points[0] * s->task_slabs : at.points) + 1;
    at.points++;
    if (s->c.for_filter) {
        at.x_row = atri_padded_row(at.x_row, type); /* even if short, since a tile reads less than a line of it */
        at.y_row = walkable_row(s, at.y_row);
    }
    at.x_point = atri_padded_row(s->block_tiles * at.x_row, type);
    at.y_point = atri_padded_row(s->block_tiles * at.y_row, type);
    if (s->shared_x.block) at.x_row = s->shared_x.row, at.x_point = s->shared_x.point;
    if (s->shared_y.block) at.y_row = s->shared_y.row, at.y_point = s->shared_y.point;
    if (atri_winograd_overwrites_x(s)) at.x_point = at.y_point = max64(at.x_point, at.y_point);
    at.w_point = atri_padded_row(
        s->block_in * (s->c.for_filter ? at.y_row : round_up(s->block_out, atri_tile_width(s->tile))), type);
    at.spare = at.zeros + widest * size;
    at.sizes = at.spare + widest * 8;
    at.temporary = at.sizes + widest * size;
    at.gathered = at.temporary + round_up((s->c.rank > 1) * (grid + ATRI_MAX_POINTS * widest) * size, 64);
    at.staged = at.gathered + round_up(atri_winograd_gathers(s) * grid * size, 64);
    int64_t staged = atri_winograd_staged_ins(s) * atri_taps(&s->c) * atri_winograd_staged_row(s);
    at.x_runs = at.staged + round_up(atri_winograd_stages(s) * staged * size, 64);
    at.y_runs = at.x_runs + round_up(atri_winograd_runs(s, true) * atri_type_bytes(ATR_S64), 64);
    at.x = at.y_runs + round_up(atri_winograd_runs(s, false) * atri_type_bytes(ATR_S64), 64);
    bool hands_y = s->task_slabs && !s->c.for_filter, hands_w = s->task_slabs && s->c.for_filter;
    int64_t x_blocks = s->shared_x.block ? 0 : s->task_out > s->block_out ? atri_winograd_in_blocks(s) : 1;
    at.y = at.x + x_blocks * at.task_points * at.x_point * size;
    at.w = at.y + (hands_y || s->shared_y.block ? 0 : at.task_points * at.y_point * size);
    if (atri_winograd_overwrites_x(s)) {
        at.y = at.x;
        at.x += at.y_point * size;
        at.w = at.x + at.task_points * at.x_point * size;
    }
    at.x_bands = at.w + (s->shares_filter || hands_w ? 0 : at.task_points * at.w_point * size);
    at.y_bands = at.x_bands + bands_bytes(s, true);
    at.packed = at.y_bands + bands_bytes(s, false);
    at.size = at.packed + (s->uses_amx ? atri_amx_product_bytes(atri_winograd_sizes(s, s->block_tiles)) : 0);
    return at;
}

int64_t atri_winograd_tasks(const schedule *s) {
    int64_t blocks = s->c.groups / s->task_groups * ceil_div(s->c.out, s->task_out) *
                     (s->c.for_filter ? atri_winograd_in_blocks(s) : 1);
    return blocks * atri_winograd_parts(s) * atri_winograd_shares(s);
}

int64_t atri_winograd_handed_blocks(const schedule *s) {
    return atri_winograd_parts(s) * s->c.groups * (s->c.for_filter ? atri_winograd_in_blocks(s) : 1) *
           atri_winograd_out_blocks(s);
}

int64_t atri_winograd_handed_size(const schedule *s) {
    atri_winograd_layout at = atri_winograd_layout_of(s);
    return at.points * (s->c.for_filter ? at.w_point : at.y_point);
}

int64_t atri_winograd_filter_size(const schedule *s) {
    atri_winograd_layout at = atri_winograd_layout_of(s);
    return s->c.groups * atri_winograd_in_blocks(s) * atri_winograd_out_blocks(s) * at.points * at.w_point;
}

/* For y, the last register tile may have spare rows, and a division for the cores may choose another height. */
void atri_winograd_share(schedule *s, bool of_x) {
    int64_t block = of_x ? s->block_in : s->block_out;
    int64_t row = walkable_row(s, row_size(block, of_x ? s->given.in : block, s->c.lanes)); /* w may borrow it */
    int64_t spare = s->c.for_filter ? 0 : max64(s->tile.rows, ATRI_TRANSPOSED_TILE_ROWS) - 1;
    *(of_x ? &s->shared_x : &s->shared_y) =
        (atri_shared_image){block, row, atri_padded_row((s->tiles + spare) * row, s->c.sum_type)};
}

int64_t atri_winograd_shared_size(const schedule *s, bool of_x) {
    const atri_shared_image *image = atri_winograd_shared(s, of_x);
    return image ? ceil_div(of_x ? s->c.in : s->c.out, image->block) * atri_winograd_layout_of(s).points * image->point
                 : 0;
}

bool atri_winograd_writes_ranges(const schedule *s) {
    return !s->c.for_filter && !s->c.planar_y && s->c.groups == 1 && s->task_out == s->c.out &&
           s->c.axes[0].dilation == 1 && s->task_tiles % s->line_tiles == 0 && !s->task_slabs && !s->hands_filter;
}
