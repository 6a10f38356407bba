/* Register tiles: the small matrix product at the heart of the dense strategies.
 *
 * This is the micro-kernel of C = A B. A tile of C stays in registers while the depth, K, goes by:
 *
 *     for k: load a few vectors of B[k, :]; for row: splat A[row, k], and multiply-add it into C[row, :] */
#ifndef ATRI_TILE_H
#define ATRI_TILE_H

#include "codegen/contraction/prefetch.h"
#include "codegen/contraction/strategy.h"
#include "support/integer.h"

enum {
    ATRI_MAX_TILE_ROWS = 14,
    ATRI_MAX_TILE_VECTORS = 4,
    ATRI_MAX_PAIRED_VECTORS = 5,
    ATRI_TRANSPOSED_TILE_ROWS = 8, /* where A runs along its rows, taller tiles straddle cache lines and are slower */
};

typedef struct atri_tile_shape {
    int rows, vectors, lanes;
    atr_type type;
} atri_tile_shape;

static inline int64_t atri_tile_width(atri_tile_shape shape) { return (int64_t)shape.vectors * shape.lanes; }

/* Few columns may leave half of a vector empty. A *paired* tile takes two steps of the depth at once, with two
 * neighbouring lanes for each column, and adds those at the end. A must run along the depth, and B is [depth / 2,
 * columns, 2], with its columns padded to whole vectors. */
static inline atri_tile_shape atri_paired_shape(atri_tile_shape shape, int64_t columns) {
    shape.vectors = (int)ceil_div(2 * columns, shape.lanes);
    return shape;
}

/* The fastest tile for a result of that size. */
atri_tile_shape atri_choose_tile(const atri_problem *problem, int64_t rows, int64_t columns, int most_rows);

typedef struct atri_tile_shapes {
    int count;
    atri_tile_shape at[3 * ATRI_MAX_TILE_VECTORS + 1];
} atri_tile_shapes;

/* `tile`, and the others that may suit a part of that result better. With `same_width`, only their rows differ. */
atri_tile_shapes atri_tiles_to_try(const atri_problem *problem, atri_tile_shape tile, int64_t rows, int64_t columns,
                                   bool same_width);
/* Cycles for a product by such tiles, with smaller ones at its edges. */
double atri_product_cycles(const atri_problem *problem, atri_tile_shape shape, int64_t rows, int64_t columns,
                           double depth);

typedef struct atri_tile {
    atri_tile_shape shape;
    int rows, columns; /* no more than the shape has */
    int64_t depth_multiple;
    bool is_paired;
    atri_var sums[ATRI_MAX_TILE_ROWS][ATRI_MAX_PAIRED_VECTORS];
} atri_tile;

atri_tile atri_zero_tile(atri_emitter *e, atri_tile_shape shape, int rows, int columns);
/* Memory to prefetch during a product. The unrolled loop fetches `start` + k * `step` bytes when it is at depth k. */
typedef struct atri_prefetch_stream {
    atri_ptr start;
    atri_reg step;
} atri_prefetch_stream;

/* Adds the product of A, whose row r starts at a[r], and B, whose rows are readable to the end of their last vector.
 * Both have the tile's type, or are ATRI_BF16X2, with two neighbours along the depth in each element. */
void atri_tile_product(atri_emitter *e, const atri_tile *tile, const atri_ptr *a, int64_t a_step, atri_ptr b,
                       int64_t b_step, atri_reg depth, atri_prefetch_stream ahead);
/* Row r is at c[r], in any float type. */
void atri_tile_add(atri_emitter *e, const atri_tile *tile, const atri_ptr *c);
void atri_tile_store(atri_emitter *e, const atri_tile *tile, const atri_ptr *c);
/* Stores into the kernel's result, through any epilogue. */
void atri_tile_finish(atri_emitter *e, const atri_tile *tile, const atri_ptr *c);
/* Prefetches the tile that lies `ahead` elements further on. */
void atri_tile_prefetch(atri_emitter *e, const atri_tile *tile, const atri_ptr *c, int64_t ahead);

/* C = A B, or C += A B, on matrices with fixed strides. */
typedef struct atri_product {
    atri_tile_shape tile;
    /* Each is a multiple of the tile's size, or that plus `last_rows` or `last_columns`, which are known statically. */
    atri_reg rows, columns;
    int last_rows, last_columns;
    atri_reg depth;
    int64_t depth_multiple; /* what that is known to be a multiple of, if anything */
    atri_reg accumulate;    /* a pred */
    atri_ptr a, b, c;
    bool c_is_result, is_paired;
    /* A panel of B usually stays in L1 while all rows go by, since a tile reads far less of A than of B. A shallow
     * product is better off writing C `by_rows`, in the order of memory. Each tile may then prefetch the one below. */
    bool by_rows, prefetches_c;
    int64_t a_row, a_step, b_panel, b_step, c_row; /* a panel is one tile's columns */
    int64_t a_panel_rows, a_panel;                 /* if not 0, A is in panels of some tiles' rows, this far apart */
    /* If it has an address, C accumulates there, in panels of `sums_rows` rows, until the product that `finishes` it.
     */
    atri_ptr sums;
    int64_t sums_rows;
    atri_reg finishes;
    /* What will be needed next. A tile cuts its depth into as many segments as give the queue its slots. */
    atri_queue queue;
    int64_t tiles, most_segments;
} atri_product;

/* Sets the pace for prefetching up to `lines` cache lines, during a product that has so many tiles and that depth. */
void atri_pace_prefetches(atri_product *product, int64_t tiles, int64_t depth, int64_t lines);
void atri_emit_product(atri_emitter *e, const atri_product *product);

/* Loads and stores that convert between memory's type and the sum's. */
atri_reg atri_load_as(atri_emitter *e, atri_ptr from, atr_type type, int lanes, int count);
void atri_store_as(atri_emitter *e, atri_ptr to, atr_type type, atri_reg value, int count);
/* Adds up each run of `size` lanes, a power of two, and brings the sums to the front. */
atri_reg atri_add_lanes(atri_emitter *e, atri_reg sum, int size);
void atri_clear(atri_emitter *e, atri_ptr to, int64_t count); /* up to the end of the last vector */

#endif
