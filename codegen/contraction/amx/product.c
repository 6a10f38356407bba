/* Splitting, packing and multiplying matrices for AMX. */
#include "codegen/contraction/amx/product.h"

#include "codegen/loops/access.h"
#include "codegen/math/elementwise.h"
#include "support/integer.h"

#include <math.h>

enum { LANES = ATRI_AMX_TILE, BLOCK = ATRI_AMX_BLOCK, LINE = ATRI_AMX_LINE, MOST_PIECES = 3 };
static const double scale = 0x1p24; /* which makes the least f32 normal */

int atri_pieces(atr_type type) { return type == ATR_BF16 ? 1 : type == ATR_F16 ? 2 : 3; }
int atri_piece_products(atr_type type) { return type == ATR_BF16 ? 1 : type == ATR_F16 ? 4 : 6; }

/* ---- Packing ---- */

static atri_ptr as(atri_ptr bytes, atr_type type) { return (atri_ptr){bytes.address, type}; }

static atri_ptr row_of(atri_emitter *e, const atri_amx_source *from, atri_reg row) {
    if (from->table.address)
        return atri_at(e, atri_load_pointer(e, atri_at(e, from->table, row, 1), from->type), from->first_column, 1);
    atri_ptr real = atri_at(e, atri_at(e, from->first, row, from->stride), from->first_column, 1);
    return atri_choose(e, atri_compare(e, row, ATR_LT, from->real_rows), real, from->zeros);
}

/* `step` is the multiple of `lanes` to which the columns are padded. */
static atri_reg load(atri_emitter *e, const atri_amx_source *from, atri_ptr row, atri_reg column, int lanes, int step) {
    row = atri_at(e, row, column, 1);
    if (from->granule % step == 0) return atri_load(e, row, lanes);
    atri_reg left = atri_lesser(e, atri_sub(e, from->columns, column), atri_index(e, lanes));
    left = atri_cast(e, left, ATR_S64, ATR_S16);
    return atri_load_masked(e, row, atri_compare(e, atri_ramp(e, ATR_S16, lanes, 1), ATR_LT, left));
}

/* Each piece is in the upper half of a u32. It is rounded, so that what the products leave out has no bias. */
static void split(atri_emitter *e, atr_type type, atri_reg given, atri_reg pieces[MOST_PIECES]) {
    atri_reg rest = atri_emit_convert(e, given, type, ATR_F32);
    if (atri_pieces(type) > 1) rest = atri_mul(e, rest, atri_like(rest, scale));
    for (int i = 0; i < atri_pieces(type); i++) {
        atri_reg bits = pieces[i] = atri_reinterpret(e, rest, ATR_U32);
        if (i == atri_pieces(type) - 1) return;
        pieces[i] = atri_and(e, atri_add(e, bits, atri_like_bits(bits, 0x8000)), atri_like_bits(bits, ~0xffffU));
        rest = atri_sub(e, rest, atri_reinterpret(e, pieces[i], ATR_F32));
    }
}

static atri_ptr place_in(atri_emitter *e, atri_amx_packed to, atri_reg first_index, int piece) {
    return atri_offset(e, atri_at(e, to.start, first_index, to.stride), piece * to.piece);
}

static atri_reg blocks_in(atri_emitter *e, atri_reg count) {
    return atri_binary(e, ATRI_OVER_UNSIGNED, atri_plus(e, count, BLOCK - 1), atri_index(e, BLOCK));
}

static void pack_step(atri_emitter *e, const atri_amx_source *from, atri_ptr row, atri_reg step, atri_amx_packed to) {
    atri_reg column = atri_times(e, step, BLOCK), halves[2][MOST_PIECES];
    if (from->type == ATR_BF16) {
        atri_store(e, as(place_in(e, to, step, 0), ATR_BF16), load(e, from, row, column, BLOCK, BLOCK));
        return;
    }
    int uppers[BLOCK];
    for (int i = 0; i < BLOCK; i++) uppers[i] = 2 * i + 1;
    for (int i = 0; i < 2; i++)
        split(e, from->type, load(e, from, row, atri_plus(e, column, (int64_t)i * LANES), LANES, BLOCK), halves[i]);
    for (int i = 0; i < atri_pieces(from->type); i++) {
        atri_reg low = atri_reinterpret(e, halves[0][i], ATR_U16), high = atri_reinterpret(e, halves[1][i], ATR_U16);
        atri_store(e, as(place_in(e, to, step, i), ATR_BF16), atri_shuffle(e, low, high, BLOCK, uppers));
    }
}

void atri_pack_rows(atri_emitter *e, const atri_amx_source *from, atri_reg rows, atri_amx_packed to) {
    ATRI_FOR (e, i, atri_index(e, 0), rows, 1) {
        atri_ptr row = row_of(e, from, i);
        atri_amx_packed line = {atri_at(e, to.start, i, LINE), to.stride, to.piece};
        ATRI_FOR (e, step, atri_index(e, 0), blocks_in(e, from->columns), 1) pack_step(e, from, row, step, line);
    }
}

/* Interleaves 16 columns of two rows. */
static void pack_pair(atri_emitter *e, const atri_amx_source *from, const atri_ptr rows[2], atri_reg column, int step,
                      atri_ptr to, int64_t piece) {
    atri_reg terms[2][MOST_PIECES];
    for (int i = 0; i < 2; i++) split(e, from->type, load(e, from, rows[i], column, LANES, step), terms[i]);
    for (int i = 0; i < atri_pieces(from->type); i++) {
        atri_reg low = atri_binary(e, ATRI_SHR_UNSIGNED, terms[0][i], atri_like_bits(terms[0][i], 16));
        atri_reg high = atri_and(e, terms[1][i], atri_like_bits(low, ~0xffffU));
        atri_store(e, as(atri_offset(e, to, i * piece), ATR_U32), atri_or(e, low, high));
    }
}

/* Panels start in different sets of the cache. */
int64_t atri_panel_bytes(int64_t terms) { return ceil_div(terms, BLOCK) * ATRI_AMX_STEP_BYTES + (int64_t)2 * LINE; }

void atri_pack_pairs(atri_emitter *e, const atri_amx_source *from, atri_reg rows, atri_amx_packed to) {
    ATRI_FOR (e, k, atri_index(e, 0), rows, 2) {
        atri_ptr pair[] = {row_of(e, from, k), row_of(e, from, atri_plus(e, k, 1))};
        ATRI_FOR (e, panel, atri_index(e, 0), blocks_in(e, from->columns), 1) {
            atri_ptr line = atri_at(e, place_in(e, to, panel, 0), k, LINE);
            for (int64_t i = 0; i < 2; i++)
                pack_pair(e, from, pair, atri_plus(e, atri_times(e, panel, BLOCK), i * LANES), BLOCK,
                          atri_offset(e, line, i * LINE), to.piece);
        }
    }
}

int64_t atri_transposing_bytes(atr_type type) { return (int64_t)atri_pieces(type) * LANES * LINE; }

void atri_pack_transposed(atri_emitter *e, const atri_amx_source *from, atri_reg rows, atri_amx_packed to,
                          atri_ptr temporary) {
    const int64_t tile_bytes = (int64_t)LANES * LINE;
    ATRI_FOR (e, first, atri_index(e, 0), rows, BLOCK) {
        ATRI_FOR (e, column, atri_index(e, 0), from->columns, LANES) {
            ATRI_FOR (e, k, atri_index(e, 0), atri_index(e, BLOCK), 2) {
                atri_reg row = atri_add(e, first, k);
                atri_ptr pair[] = {row_of(e, from, row), row_of(e, from, atri_plus(e, row, 1))};
                pack_pair(e, from, pair, column, LANES, atri_at(e, temporary, k, LINE / 2), tile_bytes);
            }
            ATRI_RANGE (e, piece, atri_pieces(from->type)) {
                atri_ptr tile = atri_at(e, temporary, piece, tile_bytes);
                atri_ptr corner = atri_at(e, atri_at(e, place_in(e, to, column, 0), piece, to.piece), first, 2);
                atri_reg lines[LANES];
                for (int64_t i = 0; i < LANES; i++)
                    lines[i] = atri_load(e, as(atri_offset(e, tile, i * LINE), ATR_U32), LANES);
                atri_transpose_vectors(e, lines, LANES, 4);
                for (int i = 0; i < LANES; i++)
                    atri_store(e, as(atri_offset(e, corner, i * to.stride), ATR_U32), lines[i]);
            }
        }
    }
}

/* ---- Multiplying. Registers 0 to 3 hold the sums. ---- */

enum { FIRST_A = 4, FIRST_B = 6 };

static int width_of(const atri_amx_block *block) { return (int)ceil_div(block->columns, LANES); }

void atri_amx_clear(atri_emitter *e, const atri_amx_block *block) {
    for (int i = 0; i < 2 * width_of(block); i++) atri_amx_zero(e, i);
}

void atri_amx_step(atri_emitter *e, const atri_amx_block *block, const atri_ptr a[2], atri_ptr b) {
    /* The pieces of A and B. From one product to the next, only one of them is loaded. */
    static const int order[][2] = {{2, 0}, {1, 0}, {1, 1}, {0, 1}, {0, 2}, {0, 0}};
    int pieces = atri_pieces(block->type), width = width_of(block), held[] = {-1, -1, -1, -1};
    for (int n = 0; n < ATRI_LENGTH(order); n++) {
        if (order[n][0] >= pieces || order[n][1] >= pieces) continue;
        /* Tiles are not renamed, so the one that is loaded next is used up first. */
        bool b_is_next = n + 1 < ATRI_LENGTH(order) && order[n + 1][0] == order[n][0];
        for (int i = 0; i < 2 * width; i++) {
            int row = b_is_next ? i % 2 : i / width, column = b_is_next ? i / 2 : i % width;
            if (held[row] != order[n][0])
                atri_amx_load(e, FIRST_A + row, atri_offset(e, a[row], order[n][0] * block->a_piece), block->a_row,
                              false);
            if (held[2 + column] != order[n][1])
                atri_amx_load(e, FIRST_B + column,
                              atri_offset(e, b, order[n][1] * block->b_piece + (int64_t)column * LINE),
                              (int64_t)2 * LINE, block->streams_b);
            held[row] = order[n][0];
            held[2 + column] = order[n][1];
            atri_amx_multiply(e, row * width + column, FIRST_A + row, FIRST_B + column);
        }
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
            sums.at[i] = atri_mul(e, sums.at[i], atri_like(sums.at[i], 1 / scale / scale));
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
void atri_watch(atri_emitter *e, atri_var watch, atri_amx_row row) {
    for (int i = 0; i < row.vectors; i++)
        atri_set(e, watch,
                 atri_or(e, atri_get(e, watch), atri_reinterpret(e, atri_sub(e, row.at[i], row.at[i]), ATR_U32)));
}

atri_reg atri_saw_non_finite(atri_emitter *e, atri_var watch) {
    return atri_any(e, atri_cast(e, atri_get(e, watch), ATR_U32, ATR_PRED));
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

double atri_packing_cycles(atr_type type, bool transposes) {
    const double copy = 2, split = 7, transpose = 3; /* for 16 elements */
    return ((atri_pieces(type) > 1 ? split : copy) + (transposes ? transpose * atri_pieces(type) : 0)) / LANES;
}
