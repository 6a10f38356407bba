/* Splitting matrices into bf16 pieces, in the layouts that AMX loads. */
#include "codegen/contraction/amx/pack.h"

#include "codegen/loops/access.h"
#include "codegen/math/elementwise.h"
#include "support/integer.h"

enum { LANES = ATRI_AMX_TILE, BLOCK = ATRI_AMX_BLOCK, LINE = ATRI_AMX_LINE, TILE_BYTES = LANES * LINE };
enum { MOST_PIECES = 3, UPPER_HALF = -0x10000, HALF_ULP = 0x8000 /* of a bf16 in the upper half */ };

/* Panels start in different sets of the cache. */
int64_t atri_panel_bytes(int64_t terms) { return ceil_div(terms, BLOCK) * ATRI_AMX_STEP_BYTES + (int64_t)2 * LINE; }

static atri_ptr as(atri_ptr bytes, atr_type type) { return (atri_ptr){bytes.address, type}; }

static atri_ptr row_of(atri_emitter *e, const atri_packing *p, atri_reg row) {
    if (p->table.address)
        return atri_at(e, atri_load_pointer(e, atri_at(e, p->table, row, 1), p->type), p->first_column, 1);
    atri_ptr real = atri_at(e, atri_at(e, p->first, row, p->stride), p->first_column, 1);
    if (!p->real_rows) return real;
    return atri_choose(e, atri_compare(e, row, ATR_LT, p->real_rows), real, atri_table(e, p->type, p->columns, NULL));
}

static atri_reg load(atri_emitter *e, const atri_packing *p, atri_ptr row, atri_reg column, int lanes) {
    row = atri_at(e, row, column, 1);
    if (!p->real_columns && p->columns % (p->form == ATRI_A_BY_ROWS ? LANES : BLOCK) == 0)
        return atri_load(e, row, lanes);
    atri_reg left = atri_sub(e, p->real_columns ? p->real_columns : atri_index(e, p->columns), column);
    left = atri_cast(e, left, ATR_S64, ATR_S32);
    return atri_load_masked(e, row, atri_compare(e, atri_ramp(e, ATR_S32, lanes, 1), ATR_LT, left));
}

/* Each piece is in the upper half of a u32. It is rounded, so that what the products leave out has no bias. */
static void split(atri_emitter *e, atr_type type, atri_reg given, atri_reg pieces[MOST_PIECES]) {
    atri_reg rest = atri_emit_convert(e, given, type, ATR_F32);
    if (atri_pieces(type) > 1) rest = atri_mul(e, rest, atri_like(rest, ATRI_AMX_SCALE));
    for (int i = 0; i < atri_pieces(type); i++) {
        atri_reg bits = pieces[i] = atri_reinterpret(e, rest, ATR_U32);
        if (i == atri_pieces(type) - 1) return;
        pieces[i] = atri_and(e, atri_add(e, bits, atri_like(bits, HALF_ULP)), atri_like(bits, UPPER_HALF));
        rest = atri_sub(e, rest, atri_reinterpret(e, pieces[i], ATR_F32));
    }
}

/* Packs 32 columns of a row. */
static void pack_line(atri_emitter *e, const atri_packing *p, atri_ptr row, atri_reg column, atri_ptr to) {
    if (p->type == ATR_BF16) {
        atri_store(e, as(to, ATR_BF16), load(e, p, row, column, BLOCK));
        return;
    }
    atri_reg halves[2][MOST_PIECES];
    int uppers[BLOCK];
    for (int i = 0; i < BLOCK; i++) uppers[i] = 2 * i + 1;
    for (int64_t i = 0; i < 2; i++)
        split(e, p->type, load(e, p, row, atri_plus(e, column, i * LANES), LANES), halves[i]);
    for (int i = 0; i < atri_pieces(p->type); i++) {
        atri_reg low = atri_reinterpret(e, halves[0][i], ATR_U16), high = atri_reinterpret(e, halves[1][i], ATR_U16);
        atri_store(e, as(atri_offset(e, to, i * p->piece), ATR_BF16), atri_shuffle(e, low, high, BLOCK, uppers));
    }
}

/* Interleaves 16 columns of two rows. */
static void pack_pair(atri_emitter *e, const atri_packing *p, const atri_ptr rows[2], atri_reg column, atri_ptr to,
                      int64_t piece) {
    atri_reg terms[2][MOST_PIECES];
    for (int i = 0; i < 2; i++) split(e, p->type, load(e, p, rows[i], column, LANES), terms[i]);
    for (int i = 0; i < atri_pieces(p->type); i++) {
        atri_reg low = atri_binary(e, ATRI_SHR_UNSIGNED, terms[0][i], atri_like(terms[0][i], 16));
        atri_reg high = atri_and(e, terms[1][i], atri_like(low, UPPER_HALF));
        atri_store(e, as(atri_offset(e, to, i * piece), ATR_U32), atri_or(e, low, high));
    }
}

static void find_pair(atri_emitter *e, const atri_packing *p, atri_reg step, atri_reg line, atri_ptr rows[2]) {
    for (int i = 0; i < 2; i++)
        rows[i] = row_of(e, p, atri_plus(e, atri_step_by(e, atri_times(e, line, 2), step, BLOCK), i));
}

static void pack_by_steps(atri_emitter *e, const atri_packing *p) {
    ATRI_FOR (e, i, atri_index(e, 0), p->rows, 1) {
        atri_ptr row = row_of(e, p, i), to = atri_at(e, p->to, i, LINE);
        ATRI_RANGE (e, step, ceil_div(p->columns, BLOCK))
            pack_line(e, p, row, atri_times(e, step, BLOCK), atri_at(e, to, step, p->outer));
    }
}

static void pack_step_of_panels(atri_emitter *e, const atri_packing *p, atri_reg step) {
    ATRI_RANGE (e, line, LANES) {
        atri_ptr rows[2], to = atri_at(e, atri_at(e, p->to, step, ATRI_AMX_STEP_BYTES), line, LINE);
        find_pair(e, p, step, line, rows);
        ATRI_RANGE (e, panel, ceil_div(p->columns, BLOCK))
            for (int64_t i = 0; i < 2; i++)
                pack_pair(e, p, rows, atri_plus(e, atri_times(e, panel, BLOCK), i * LANES),
                          atri_offset(e, atri_at(e, to, panel, p->outer), i * TILE_BYTES), p->piece);
    }
}

/* A tile of pairs, transposed, is a tile of rows. */
static void pack_step_of_rows(atri_emitter *e, const atri_packing *p, atri_reg step) {
    atri_ptr tiles = atri_stack(e, ATR_U8, (int64_t)MOST_PIECES * TILE_BYTES);
    ATRI_FOR (e, column, atri_index(e, 0), atri_index(e, p->columns), LANES) {
        ATRI_RANGE (e, line, LANES) {
            atri_ptr rows[2];
            find_pair(e, p, step, line, rows);
            pack_pair(e, p, rows, column, atri_at(e, tiles, line, LINE), TILE_BYTES);
        }
        ATRI_RANGE (e, piece, atri_pieces(p->type)) {
            atri_ptr tile = atri_at(e, tiles, piece, TILE_BYTES);
            atri_ptr to = atri_at(e, atri_at(e, atri_at(e, p->to, piece, p->piece), column, p->outer), step, LINE);
            atri_reg lines[LANES];
            for (int64_t i = 0; i < LANES; i++)
                lines[i] = atri_load(e, as(atri_offset(e, tile, i * LINE), ATR_U32), LANES);
            atri_transpose_vectors(e, lines, LANES, 4);
            for (int i = 0; i < LANES; i++) atri_store(e, as(atri_offset(e, to, i * p->outer), ATR_U32), lines[i]);
        }
    }
}

void atri_emit_packing(atri_emitter *e, const atri_packing *p) {
    if (p->form == ATRI_A_BY_STEPS) {
        pack_by_steps(e, p);
        return;
    }
    atri_reg steps = p->rows;
    atri_take_digit(e, &steps, BLOCK);
    ATRI_FOR (e, step, atri_index(e, 0), steps, 1)
        (p->form == ATRI_A_BY_ROWS ? pack_step_of_rows : pack_step_of_panels)(e, p, step);
}

double atri_packing_cycles(atr_type type, atri_packed_form form) {
    const double copy = 3, split = 10, transpose = 4; /* for 16 elements, on Emerald Rapids */
    return ((atri_pieces(type) > 1 ? split : copy) + (form == ATRI_A_BY_ROWS ? transpose * atri_pieces(type) : 0)) /
           LANES;
}
