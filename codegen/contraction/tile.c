/* Register tiles, and matrix products made of them. */
#include "codegen/contraction/tile.h"

#include "codegen/contraction/epilogue.h"
#include "codegen/math/elementwise.h"
#include "support/integer.h"

#include <math.h>

static double tile_cycles(const atri_rates *rate, int64_t rows, int64_t vectors, double depth) {
    if (!rows || !vectors) return 0;
    /* With no more sums than there are FMAs in flight, any delay leaves a unit idle. */
    double sums = (double)(rows * vectors), loads = (double)(rows + vectors), chain = ATRI_FMA_LATENCY + rate->slack;
    double step =
        fmax(fmax(sums / ATRI_FMAS_PER_CYCLE, loads / rate->loads_per_cycle), chain) + rate->tile_load * loads;
    return depth * step + rate->store * sums + rate->tile;
}

double atri_product_cycles(const atri_problem *problem, atri_tile_shape shape, int64_t rows, int64_t columns,
                           double depth) {
    int64_t vectors = ceil_div(columns, shape.lanes), tall = rows / shape.rows, wide = vectors / shape.vectors;
    double cycles = 0;
    for (int corner = 0; corner < 4; corner++) {
        double count = (double)(corner & 1 ? 1 : tall) * (double)(corner & 2 ? 1 : wide);
        cycles += count * tile_cycles(problem->target->rates, corner & 1 ? rows % shape.rows : shape.rows,
                                      corner & 2 ? vectors % shape.vectors : shape.vectors, depth);
    }
    return cycles;
}

/* For each width, the few tallest that fit the registers. */
static atri_tile_shapes fitting_tiles(const atri_problem *problem, int64_t rows, int64_t columns, int most_rows) {
    atri_tile_shapes tiles = {0};
    int spare = problem->target->has_fma && atri_is(problem->c.sum_type, ATRI_FLOAT) ? 1 : 2;
    for (int vectors = 1; vectors <= min64(ATRI_MAX_TILE_VECTORS, ceil_div(columns, problem->c.lanes)); vectors++) {
        int tallest = (int)min64(min64((problem->target->registers - vectors - spare) / vectors, most_rows), rows);
        for (int height = tallest; height > 0 && height > tallest - 3; height--)
            tiles.at[tiles.count++] = (atri_tile_shape){height, vectors, problem->c.lanes, problem->c.sum_type};
    }
    return tiles;
}

atri_tile_shape atri_choose_tile(const atri_problem *problem, int64_t rows, int64_t columns, int most_rows) {
    enum { TYPICAL_DEPTH = 64 };
    atri_tile_shapes tiles = fitting_tiles(problem, rows, columns, most_rows);
    atri_tile_shape best = {0};
    double least = INFINITY;
    ATRI_EACH (shape, tiles) {
        double cycles = atri_product_cycles(problem, *shape, rows, columns, TYPICAL_DEPTH);
        bool splits_lines =
            atri_tile_width(*shape) < columns && shape->vectors * problem->target->vector_bytes % ATRI_LINE_BYTES;
        if (splits_lines) cycles *= 1 + problem->target->rates->split_lines;
        if (cycles < least) best = *shape;
        least = fmin(least, cycles);
    }
    return best;
}

atri_tile_shapes atri_tiles_to_try(const atri_problem *problem, atri_tile_shape tile, int64_t rows, int64_t columns,
                                   bool same_width) {
    atri_tile_shapes all = fitting_tiles(problem, rows, columns, ATRI_TRANSPOSED_TILE_ROWS), tiles = {1, {tile}};
    ATRI_EACH (other, all)
        if (other->vectors == tile.vectors ? other->rows != tile.rows : !same_width) tiles.at[tiles.count++] = *other;
    return tiles;
}

atri_reg atri_load_as(atri_emitter *e, atri_ptr from, atr_type type, int lanes, int count) {
    atri_reg value = atri_pin(atri_load_first(e, from, lanes, count));
    return from.type == type ? value : atri_emit_convert(e, value, from.type, type);
}

void atri_store_as(atri_emitter *e, atri_ptr to, atr_type type, atri_reg value, int count) {
    atri_store_first(e, to, to.type == type ? value : atri_emit_convert(e, value, type, to.type), count);
}

atri_reg atri_add_lanes(atri_emitter *e, atri_reg sum, int size) {
    int lanes = atri_lanes(sum), picks[ATRI_MAX_LANES];
    for (int distance = size / 2; distance; distance /= 2) {
        for (int i = 0; i < lanes; i++) picks[i] = i ^ distance;
        sum = atri_add(e, sum, atri_shuffle(e, sum, NULL, lanes, picks));
    }
    for (int i = 0; i < lanes; i++) picks[i] = i * size % lanes;
    return atri_shuffle(e, sum, NULL, lanes, picks);
}

void atri_clear(atri_emitter *e, atri_ptr to, int64_t count) {
    int lanes = e->target->vector_bytes / (int)atr_type_size(to.type);
    ATRI_FOR (e, i, atri_index(e, 0), atri_index(e, count), lanes)
        atri_store(e, atri_at(e, to, i, 1), atri_zero(e, to.type, lanes));
}

static int vectors_of(const atri_tile *tile) { return (int)ceil_div(tile->columns, tile->shape.lanes); }

atri_tile atri_zero_tile(atri_emitter *e, atri_tile_shape shape, int rows, int columns) {
    atri_tile tile = {shape, rows, columns};
    for (int r = 0; r < rows; r++)
        for (int v = 0; v < vectors_of(&tile); v++)
            tile.sums[r][v] = atri_variable(e, atri_zero(e, shape.type, shape.lanes));
    return tile;
}

static atri_reg splat_pair(atri_emitter *e, atri_ptr at, int lanes) {
    int picks[ATRI_MAX_LANES];
    for (int i = 0; i < lanes; i++) picks[i] = i % 2;
    return atri_shuffle(e, atri_load(e, at, 2), NULL, lanes, picks);
}

static void step(atri_emitter *e, const atri_tile *tile, const atri_ptr *a, int64_t a_offset, atri_ptr b) {
    atri_reg columns[ATRI_MAX_PAIRED_VECTORS] = {0};
    bool bf16x2 = b.type == ATRI_BF16X2;
    int lanes = tile->shape.lanes;
    for (int v = 0; v < vectors_of(tile); v++)
        columns[v] = atri_pin(atri_load(e, atri_offset(e, b, (int64_t)v * lanes), lanes));
    for (int r = 0; r < tile->rows; r++) {
        atri_ptr at = atri_offset(e, a[r], a_offset);
        atri_reg element = tile->is_paired ? splat_pair(e, at, lanes) : atri_splat_lanes(e, atri_load(e, at, 0), lanes);
        for (int v = 0; v < vectors_of(tile); v++)
            atri_set(e, tile->sums[r][v],
                     bf16x2 ? atri_dot_bf16x2(e, atri_get(e, tile->sums[r][v]), element, columns[v])
                            : atri_fma(e, element, columns[v], atri_get(e, tile->sums[r][v])));
    }
}

enum { MOST_UNROLLED = 4 };
static int unroll_of(atri_tile_shape shape) { return shape.rows * shape.vectors > 16 ? 2 : MOST_UNROLLED; }

void atri_tile_product(atri_emitter *e, const atri_tile *tile, const atri_ptr *a, int64_t a_step, atri_ptr b,
                       int64_t b_step, atri_reg depth, atri_prefetch_stream ahead) {
    bool is_short = tile->rows < tile->shape.rows; /* which is rare */
    int unroll = is_short ? 1 : unroll_of(tile->shape);
    bool has_rest = max64(tile->depth_multiple, 1) % unroll;
    atri_reg whole = has_rest ? atri_and(e, depth, atri_index(e, -unroll)) : depth;
    for (int pass = 0; pass <= has_rest; pass++, unroll = 1) {
        ATRI_FOR (e, k, pass ? whole : atri_index(e, 0), pass ? depth : whole, unroll) {
            if (!pass) k_loop.keeps_index = is_short; /* Xeons are slower to issue an FMA with an indexed operand */
            atri_ptr rows[ATRI_MAX_TILE_ROWS], row_of_b = atri_at(e, b, k, b_step);
            for (int r = 0; r < tile->rows; r++) rows[r] = atri_at(e, a[r], k, a_step);
            if (ahead.step && !pass)
                atri_prefetch(e, atri_at(e, (atri_ptr){ahead.start.address, ATR_U8}, atri_mul(e, k, ahead.step), 1));
            for (int i = 0; i < unroll; i++) step(e, tile, rows, i * a_step, atri_offset(e, row_of_b, i * b_step));
        }
    }
}

static void transfer(atri_emitter *e, const atri_tile *tile, const atri_ptr *c, bool store) {
    int lanes = tile->shape.lanes;
    for (int r = 0; r < tile->rows; r++) {
        for (int v = 0; v < vectors_of(tile); v++) {
            atri_ptr at = atri_offset(e, c[r], (int64_t)v * lanes);
            atri_reg sum = atri_get(e, tile->sums[r][v]);
            int count = tile->columns - v * lanes;
            if (store)
                atri_store_as(e, at, tile->shape.type, sum, count);
            else
                atri_set(e, tile->sums[r][v], atri_add(e, sum, atri_load_as(e, at, tile->shape.type, lanes, count)));
        }
    }
}

void atri_tile_add(atri_emitter *e, const atri_tile *tile, const atri_ptr *c) { transfer(e, tile, c, false); }
void atri_tile_store(atri_emitter *e, const atri_tile *tile, const atri_ptr *c) { transfer(e, tile, c, true); }

void atri_tile_finish(atri_emitter *e, const atri_tile *tile, const atri_ptr *c) {
    atri_finished all[ATRI_MAX_TILE_ROWS * ATRI_MAX_TILE_VECTORS];
    atri_reg channel = atri_channel_of(e, c[0]);
    int lanes = tile->shape.lanes, vectors = vectors_of(tile);
    for (int v = 0; v < vectors; v++) {
        atri_finisher finisher = atri_finisher_for(e, channel, (int64_t)v * lanes, lanes, tile->columns - v * lanes);
        /* A row at a time, unless the epilogue's vectors would then not fit beside the sums. */
        for (int r = 0; r < tile->rows; r++)
            all[e->epilogue ? v * tile->rows + r : r * vectors + v] =
                (atri_finished){finisher, atri_offset(e, c[r], (int64_t)v * lanes), atri_get(e, tile->sums[r][v])};
    }
    atri_finish(e, tile->shape.type, all, tile->rows * vectors);
}

void atri_tile_prefetch(atri_emitter *e, const atri_tile *tile, const atri_ptr *c, int64_t ahead) {
    for (int r = 0; r < tile->rows; r++)
        for (int64_t i = 0; i < tile->columns; i += ATRI_LINE_BYTES / atri_type_bytes(c->type))
            atri_prefetch(e, atri_offset(e, c[r], ahead + i));
}

void atri_pace_prefetches(atri_product *p, int64_t tiles, int64_t depth, int64_t lines) {
    enum { BURST = 6, SHORTEST_SEGMENT = 8 };
    p->tiles = tiles;
    p->most_segments = clamp64(ceil_div(lines, tiles * BURST * 3 / 4), 1, ceil_div(depth, SHORTEST_SEGMENT));
    p->queue.burst = max64(BURST, ceil_div(lines, tiles * p->most_segments));
}

/* The depth that goes by between two of the queue's slots. */
static atri_reg segment_of(atri_emitter *e, const atri_product *p) {
    if (p->most_segments <= 1) return NULL;
    atri_reg segments = atri_plus(e, p->queue.slots, p->tiles - 1);
    atri_take_digit(e, &segments, p->tiles);
    segments = atri_lesser(e, atri_greater(e, segments, atri_index(e, 1)), atri_index(e, p->most_segments));
    atri_reg size = atri_binary(e, ATRI_OVER_UNSIGNED, atri_plus(e, p->depth, -1), segments);
    int multiple = p->is_paired ? 2 * MOST_UNROLLED : unroll_of(p->tile);
    return atri_plus(e, atri_or(e, size, atri_index(e, multiple - 1)), 1);
}

static void add_segment(atri_emitter *e, const atri_product *p, const atri_tile *tile, atri_ptr a, atri_ptr b,
                        atri_reg depth) {
    atri_ptr rows[ATRI_MAX_TILE_ROWS];
    for (int r = 0; r < tile->rows; r++) rows[r] = atri_offset(e, a, r * p->a_row);
    if (p->queue.count && tile->rows == p->tile.rows) atri_advance_queue(e, &p->queue);
    int steps = 1 + tile->is_paired;
    atri_take_digit(e, &depth, steps);
    atri_tile_product(e, tile, rows, steps * p->a_step, b, steps * p->b_step, depth, (atri_prefetch_stream){0});
}

/* Makes a paired tile an ordinary one. */
static void add_pairs(atri_emitter *e, atri_tile *tile) {
    int lanes = tile->shape.lanes, picks[2][ATRI_MAX_LANES];
    for (int i = 0; i < 2 * lanes; i++) picks[i % 2][i / 2] = i;
    for (int r = 0; r < tile->rows; r++) {
        for (int v = 0; v < vectors_of(tile); v += 2) {
            atri_reg low = atri_get(e, tile->sums[r][v]);
            atri_reg high = v + 1 < vectors_of(tile) ? atri_get(e, tile->sums[r][v + 1]) : NULL;
            atri_set(
                e, tile->sums[r][v / 2],
                atri_add(e, atri_shuffle(e, low, high, lanes, picks[0]), atri_shuffle(e, low, high, lanes, picks[1])));
        }
    }
    tile->columns /= 2;
}

typedef struct place {
    atri_reg row, panel;
    int rows, columns;
    atri_reg segment; /* see segment_of */
} place;

static void product_tile(atri_emitter *e, const atri_product *p, place at) {
    atri_reg row = at.row, panel = at.panel, segment = at.segment;
    int rows = at.rows, columns = at.columns;
    atri_reg a_panel = row, a_row = p->a_panel_rows ? atri_take_digit(e, &a_panel, p->a_panel_rows) : row;
    atri_ptr a = atri_at(e, atri_at(e, p->a, a_panel, p->a_panel), a_row, p->a_row);
    atri_ptr b = atri_at(e, p->b, panel, p->b_panel), c[ATRI_MAX_TILE_ROWS] = {0};
    atri_tile tile = p->is_paired ? atri_zero_tile(e, atri_paired_shape(p->tile, columns), rows, 2 * columns)
                                  : atri_zero_tile(e, p->tile, rows, columns);
    tile.is_paired = p->is_paired;
    tile.depth_multiple = p->depth_multiple >> p->is_paired;
    if (segment) {
        atri_var done = atri_variable(e, atri_index(e, 0));
        atri_scope loop = atri_begin_do(e);
        atri_reg k = atri_get(e, done), next = atri_add(e, k, segment);
        add_segment(e, p, &tile, atri_at(e, a, k, p->a_step), atri_at(e, b, k, p->b_step),
                    atri_lesser(e, atri_sub(e, p->depth, k), segment));
        atri_set(e, done, next);
        atri_end_do_while(e, &loop, atri_compare(e, next, ATR_LT, p->depth));
    } else {
        add_segment(e, p, &tile, a, b, p->depth);
    }
    if (p->is_paired) add_pairs(e, &tile);
    atri_ptr corner = atri_at(e, atri_at(e, p->c, row, p->c_row), panel, atri_tile_width(p->tile));
    for (int r = 0; r < rows; r++) c[r] = atri_offset(e, corner, r * p->c_row);
    if (!p->sums.address) {
        ATRI_IF (e, p->accumulate) atri_tile_add(e, &tile, c);
        (p->c_is_result ? atri_tile_finish : atri_tile_store)(e, &tile, c);
        if (p->prefetches_c) atri_tile_prefetch(e, &tile, c, p->tile.rows * p->c_row);
        return;
    }
    atri_ptr sums[ATRI_MAX_TILE_ROWS];
    corner = atri_at(e, p->sums, atri_step_by(e, row, panel, p->sums_rows), atri_tile_width(p->tile));
    for (int r = 0; r < rows; r++) sums[r] = atri_offset(e, corner, r * atri_tile_width(p->tile));
    atri_tile whole = tile;
    whole.columns = (int)round_up(columns, p->tile.lanes);
    ATRI_IF (e, p->accumulate) atri_tile_add(e, &whole, sums);
    ATRI_IF (e, p->finishes) atri_tile_finish(e, &tile, c);
    ATRI_IF (e, atri_not(e, p->finishes)) atri_tile_store(e, &whole, sums);
}

typedef void tile_loop(atri_emitter *e, const atri_product *p, place at);

static void for_rows(atri_emitter *e, const atri_product *p, place at, tile_loop *body) {
    atri_reg tiles = p->rows, rest = atri_take_digit(e, &tiles, p->tile.rows), end = atri_sub(e, p->rows, rest);
    at.rows = p->tile.rows;
    ATRI_FOR (e, row, atri_index(e, 0), end, at.rows) {
        at.row = row;
        body(e, p, at);
    }
    if (!p->last_rows) return;
    at.row = end;
    at.rows = p->last_rows;
    at.segment = NULL;
    ATRI_IF (e, atri_compare(e, rest, ATR_NE, atri_index(e, 0))) body(e, p, at);
}

static void for_panels(atri_emitter *e, const atri_product *p, place at, tile_loop *body) {
    atri_reg panels = p->columns, rest = atri_take_digit(e, &panels, atri_tile_width(p->tile));
    at.columns = (int)atri_tile_width(p->tile);
    ATRI_FOR (e, panel, atri_index(e, 0), panels, 1) {
        at.panel = panel;
        body(e, p, at);
    }
    if (!p->last_columns) return;
    at.panel = panels;
    at.columns = p->last_columns;
    ATRI_IF (e, atri_compare(e, rest, ATR_NE, atri_index(e, 0))) body(e, p, at);
}

static void along_row(atri_emitter *e, const atri_product *p, place at) { for_panels(e, p, at, product_tile); }
static void down_panel(atri_emitter *e, const atri_product *p, place at) { for_rows(e, p, at, product_tile); }

void atri_emit_product(atri_emitter *e, const atri_product *p) {
    place start = {.segment = segment_of(e, p)};
    if (p->by_rows)
        for_rows(e, p, start, along_row);
    else
        for_panels(e, p, start, down_panel);
}
