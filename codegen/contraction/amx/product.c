/* Multiplying packed matrices on AMX. */
#include "codegen/contraction/amx/product.h"

#include "support/integer.h"

#include <math.h>
#include <string.h>

enum { LANES = ATRI_AMX_TILE, BLOCK = ATRI_AMX_BLOCK, LINE = ATRI_AMX_LINE, TILE_BYTES = LANES * LINE };

int atri_piece_products(atr_type type) { return type == ATR_BF16 ? 1 : type == ATR_F16 ? 4 : 6; }

/* ---- Multiplying. Registers 0 to 3 hold the sums. ---- */

enum { FIRST_A = 4, FIRST_B = 6 };

static int width_of(const atri_amx_block *block) { return (int)ceil_div(block->columns, LANES); }

void atri_amx_clear(atri_emitter *e, const atri_amx_block *block) {
    for (int i = 0; i < 2 * width_of(block); i++) atri_amx_zero(e, i);
}

void atri_amx_step(atri_emitter *e, const atri_amx_block *block, const atri_ptr a[2], atri_ptr b) {
    /* The pieces of A and B. From one product to the next, only one of them is loaded. */
    static const int order[][2] = {{0, 2}, {0, 1}, {1, 1}, {1, 0}, {2, 0}, {0, 0}};
    int pieces = atri_pieces(block->type), width = width_of(block), held[] = {-1, -1};
    for (int n = 0; n < ATRI_LENGTH(order); n++) {
        if (order[n][0] >= pieces || order[n][1] >= pieces) continue;
        for (int i = 0; i < 2 && held[0] != order[n][0]; i++)
            atri_amx_load(e, FIRST_A + i, atri_offset(e, a[i], order[n][0] * block->a_piece), block->a_row, false);
        for (int i = 0; i < width && held[1] != order[n][1]; i++)
            atri_amx_load(e, FIRST_B + i, atri_offset(e, b, order[n][1] * block->b_piece + (int64_t)i * TILE_BYTES),
                          LINE, block->streams_b);
        memcpy(held, order[n], sizeof held);
        for (int i = 0; i < 2 * width; i++) atri_amx_multiply(e, i, FIRST_A + i / width, FIRST_B + i % width);
    }
}

atri_ptr atri_amx_spill(atri_emitter *e, const atri_amx_block *block) {
    atri_ptr sums = atri_stack(e, ATR_F32, (int64_t)BLOCK * BLOCK);
    for (int i = 0, width = width_of(block); i < 2 * width; i++)
        atri_amx_store(e, i, atri_offset(e, sums, (int64_t)(i / width * BLOCK + i % width) * LANES), (int64_t)2 * LINE);
    return sums;
}

atri_amx_row atri_amx_sums(atri_emitter *e, const atri_amx_block *block, atri_ptr spilled, atri_reg row) {
    atri_amx_row sums = {width_of(block)};
    for (int64_t i = 0; i < sums.vectors; i++) {
        sums.at[i] = atri_load(e, atri_offset(e, atri_at(e, spilled, row, BLOCK), i * LANES), LANES);
        if (atri_pieces(block->type) > 1)
            sums.at[i] = atri_mul(e, sums.at[i], atri_like(sums.at[i], 1 / ATRI_AMX_SCALE / ATRI_AMX_SCALE));
    }
    return sums;
}

void atri_amx_add(atri_emitter *e, atri_amx_row *row, atri_ptr more) {
    for (int64_t i = 0; i < row->vectors; i++)
        row->at[i] = atri_add(e, row->at[i], atri_load(e, atri_offset(e, more, i * LANES), LANES));
}

void atri_amx_write(atri_emitter *e, const atri_amx_block *block, atri_amx_row row, atri_ptr to) {
    if (block->type == ATR_BF16 && to.type == ATR_BF16 && e->target->amx == ATRI_AMX_HARDWARE) {
        atri_store_first(e, to, atri_bf16_instruction(e, row.at[0], row.at[row.vectors - 1]), block->columns);
        return;
    }
    for (int i = 0; i < row.vectors; i++)
        atri_store_as(e, atri_offset(e, to, (int64_t)i * LANES), ATR_F32, row.at[i], block->columns - i * LANES);
}

atri_var atri_new_watch(atri_emitter *e) { return atri_variable(e, atri_zero(e, ATR_U32, LANES)); }

/* x - x has no bit set, unless it is NaN. */
void atri_amx_watch(atri_emitter *e, atri_var watch, atri_amx_row row) {
    for (int i = 0; i < row.vectors; i++)
        atri_set(e, watch,
                 atri_or(e, atri_get(e, watch), atri_reinterpret(e, atri_sub(e, row.at[i], row.at[i]), ATR_U32)));
}

atri_reg atri_saw_non_finite(atri_emitter *e, atri_var watch) {
    return atri_any(e, atri_cast(e, atri_get(e, watch), ATR_U32, ATR_PRED));
}

/* ---- A whole product ---- */

static int64_t a_stride(atri_amx_sizes s) {
    return atri_padded_row(s.transposed ? round_up(s.depth, BLOCK) * 2 : round_up(s.rows, BLOCK) * LINE, ATR_U8);
}

static int64_t a_piece(atri_amx_sizes s) {
    return a_stride(s) * (s.transposed ? round_up(s.rows, BLOCK) : ceil_div(s.depth, BLOCK));
}

int64_t atri_amx_product_bytes(atri_amx_sizes s) {
    return atri_pieces(ATR_F32) * (a_piece(s) + atri_panel_bytes(s.depth));
}

static atri_reg whole_blocks(atri_emitter *e, atri_reg count) {
    return atri_and(e, atri_plus(e, count, BLOCK - 1), atri_index(e, -BLOCK));
}

int64_t atri_amx_product_steps(atri_amx_sizes s) {
    return ceil_div(s.rows, BLOCK) * ceil_div(s.columns, BLOCK) * ceil_div(s.depth, BLOCK);
}

static void multiply_panel(atri_emitter *e, const atri_product *p, atri_amx_sizes s, atri_ptr scratch, atri_reg panel,
                           int columns) {
    atri_amx_block block = {ATR_F32, columns, s.transposed ? a_stride(s) : LINE, a_piece(s), atri_panel_bytes(s.depth)};
    atri_packing b = {ATRI_B_BY_PANELS,
                      whole_blocks(e, p->depth),
                      columns,
                      ATR_F32,
                      .first = atri_at(e, p->b, panel, p->b_panel),
                      .stride = p->b_step,
                      .first_column = atri_index(e, 0),
                      .real_rows = p->depth,
                      .to = atri_offset(e, scratch, atri_pieces(ATR_F32) * a_piece(s)),
                      .piece = block.b_piece};
    atri_emit_packing(e, &b);
    ATRI_FOR (e, row, atri_index(e, 0), p->rows, BLOCK) {
        atri_amx_clear(e, &block);
        ATRI_FOR (e, k, atri_index(e, 0), p->depth, BLOCK) {
            atri_ptr a = atri_at(e, atri_at(e, scratch, row, block.a_row), k, s.transposed ? 2 : a_stride(s) / BLOCK);
            atri_amx_step(e, &block, (atri_ptr[]){a, atri_offset(e, a, LANES * block.a_row)},
                          atri_at(e, b.to, k, LINE));
            atri_advance_queue(e, &p->queue);
        }
        atri_ptr spilled = atri_amx_spill(e, &block);
        ATRI_FOR (e, i, row, atri_lesser(e, atri_plus(e, row, BLOCK), p->rows), 1) {
            atri_ptr c = atri_at(e, atri_at(e, p->c, i, p->c_row), panel, BLOCK);
            atri_amx_row sums = atri_amx_sums(e, &block, spilled, atri_sub(e, i, row));
            atri_amx_add(e, &sums, atri_choose(e, p->accumulate, c, atri_table(e, ATR_F32, BLOCK, NULL)));
            atri_amx_write(e, &block, sums, c);
        }
    }
}

void atri_emit_amx_product(atri_emitter *e, const atri_product *p, atri_amx_sizes s, atri_ptr scratch) {
    atri_packing a = {s.transposed ? ATRI_A_BY_ROWS : ATRI_A_BY_STEPS,
                      s.transposed ? whole_blocks(e, p->depth) : p->rows,
                      s.transposed ? s.rows : s.depth,
                      ATR_F32,
                      .first = p->a,
                      .stride = s.transposed ? p->a_step : p->a_row,
                      .first_column = atri_index(e, 0),
                      .real_rows = s.transposed ? p->depth : NULL,
                      .to = scratch,
                      .outer = a_stride(s),
                      .piece = a_piece(s)};
    atri_emit_packing(e, &a);
    ATRI_RANGE (e, panel, s.columns / BLOCK) multiply_panel(e, p, s, scratch, panel, BLOCK);
    if (s.columns % BLOCK) multiply_panel(e, p, s, scratch, atri_index(e, s.columns / BLOCK), LANES);
}

/* ---- Cycles, as measured on Emerald Rapids ---- */

static double block_cycles(atr_type type, int width, double steps, int far_operands) {
    const double issue = 16, latency = 52, far_tile = 27, drain = 100, write_vector = 2;
    double multiplying = atri_piece_products(type) * fmax(2 * width * issue, latency);
    double loading = atri_pieces(type) * far_tile * (far_operands == 2 ? 2 + width : far_operands * width);
    return steps * hypot(multiplying, loading) + drain + write_vector * BLOCK * width;
}

double atri_amx_cycles(atr_type type, int64_t columns, double steps, int far_operands) {
    int64_t tiles = ceil_div(columns, LANES), wide = tiles / 2;
    return (double)wide * block_cycles(type, 2, steps, far_operands) +
           (double)(tiles % 2) * block_cycles(type, 1, steps, far_operands);
}

double atri_amx_product_cycles(atri_amx_sizes s) {
    double steps = (double)ceil_div(s.depth, BLOCK);
    double packing = (double)s.rows * atri_packing_cycles(ATR_F32, s.transposed ? ATRI_A_BY_ROWS : ATRI_A_BY_STEPS) +
                     (double)s.columns * atri_packing_cycles(ATR_F32, ATRI_B_BY_PANELS);
    return steps * BLOCK * packing + (double)ceil_div(s.rows, BLOCK) * atri_amx_cycles(ATR_F32, s.columns, steps, 1);
}
