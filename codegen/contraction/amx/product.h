/* The AMX form of the register tile: up to 32 by 32 sums, which take 32 terms in each *step*.
 *
 * AMX multiplies only bf16, so a wider operand is split into bf16 *pieces* that add up to it: two for f16, and three
 * for f32. Pieces i and j are multiplied if i + j < 3. For f32 that is six products, and the other three come to less
 * than a rounding (Henry, Tang and Heinecke, arXiv 1904.06376).
 *
 * AMX flushes subnormals, so both operands are scaled up before they are split, and the sums are scaled back. Then no
 * piece of any f32 is subnormal. In return a sum overflows from 2^80 on, and an Inf splits into Inf and NaN. So a
 * finite result is right, and a guard must compute any other again. */
#ifndef ATRI_AMX_PRODUCT_H
#define ATRI_AMX_PRODUCT_H

#include "codegen/contraction/tile.h"

enum {
    ATRI_AMX_TILE = 16,        /* rows or columns of one register */
    ATRI_AMX_BLOCK = 32,       /* rows or columns of the sums, and terms in a step */
    ATRI_AMX_LINE = 64,        /* bytes in a row of one step of A */
    ATRI_AMX_STEP_BYTES = 2048 /* in one step of a panel of B */
};

int atri_pieces(atr_type type);
int atri_piece_products(atr_type type);

/* ---- Packing ---- */

/* A matrix to pack. Its rows are listed in `table`, or if that has no address they lie `stride` apart. */
typedef struct atri_amx_source {
    atr_type type;
    atri_ptr table;
    atri_ptr first, zeros; /* rows from `real_rows` on are read at `zeros` */
    int64_t stride;
    atri_reg real_rows;
    atri_reg first_column, columns;
    int64_t granule; /* which divides `columns` */
} atri_amx_source;

/* A packed matrix, in bytes. */
typedef struct atri_amx_packed {
    atri_ptr start;
    int64_t stride, piece; /* `stride` is that of the first index below */
} atri_amx_packed;

/* Each pads the columns with zeros, to a whole step, panel or tile. */
/* A as [step][row][32 terms], from rows of terms. */
void atri_pack_rows(atri_emitter *e, const atri_amx_source *from, atri_reg rows, atri_amx_packed to);
/* B as [panel][pair of terms][32 columns][2], from a row for each term. `rows` is a whole number of steps. */
void atri_pack_pairs(atri_emitter *e, const atri_amx_source *from, atri_reg rows, atri_amx_packed to);
/* A as [row][terms], from a row for each term. It needs atri_transposing_bytes at `temporary`. */
void atri_pack_transposed(atri_emitter *e, const atri_amx_source *from, atri_reg rows, atri_amx_packed to,
                          atri_ptr temporary);
int64_t atri_transposing_bytes(atr_type type);
int64_t atri_panel_bytes(int64_t terms);

/* ---- Multiplying ---- */

typedef struct atri_amx_block {
    atr_type type; /* of the operands, before they were split */
    int columns;
    int64_t a_row, a_piece, b_piece; /* in bytes */
    bool streams_b;
} atri_amx_block;

void atri_amx_clear(atri_emitter *e, const atri_amx_block *block);
/* `a` has the two tiles of rows. */
void atri_amx_step(atri_emitter *e, const atri_amx_block *block, const atri_ptr a[2], atri_ptr b);
/* Puts the sums on the stack. */
atri_ptr atri_amx_spill(atri_emitter *e, const atri_amx_block *block);

/* One row of the sums. */
typedef struct atri_amx_row {
    int vectors;
    atri_reg at[2];
} atri_amx_row;

atri_amx_row atri_amx_sums(atri_emitter *e, const atri_amx_block *block, atri_ptr spilled, atri_reg row);
void atri_amx_add(atri_emitter *e, atri_amx_row *row, atri_ptr more);
void atri_amx_write(atri_emitter *e, const atri_amx_block *block, atri_amx_row row, atri_ptr to);

/* Tells whether any row that it was shown was not finite. */
atri_var atri_new_watch(atri_emitter *e);
void atri_watch(atri_emitter *e, atri_var watch, atri_amx_row row);
atri_reg atri_saw_non_finite(atri_emitter *e, atri_var watch);

/* ---- Cycles ---- */

/* Of the blocks in one row of them, and of writing their sums. `far_operands` says how many of A and B are not in L1.
 */
double atri_amx_cycles(atr_type type, int64_t columns, double steps, int far_operands);
/* For each element. */
double atri_packing_cycles(atr_type type, bool transposes);

#endif
