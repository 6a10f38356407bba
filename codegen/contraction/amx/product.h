/* The AMX form of the register tile: a *block* of up to 32 by 32 sums.
 *
 * Pieces i and j of the operands are multiplied if i + j < 3. For f32 that is six products, and the other three come to
 * about one rounding (Henry, Tang and Heinecke, arXiv 1904.06376).
 *
 * Pieces are scaled, so their sums overflow from 2^80 on, and an Inf splits into Inf and NaN. A finite result is right,
 * and a guard must compute any other again. */
#ifndef ATRI_AMX_PRODUCT_H
#define ATRI_AMX_PRODUCT_H

#include "codegen/contraction/amx/pack.h"
#include "codegen/contraction/tile.h"

int atri_piece_products(atr_type type);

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
void atri_amx_watch(atri_emitter *e, atri_var watch, atri_amx_row row);
atri_reg atri_saw_non_finite(atri_emitter *e, atri_var watch);

/* ---- A whole product of f32 matrices, which it packs itself ---- */

/* The most rows and depth that it has, and its columns, which are whole vectors. */
typedef struct atri_amx_sizes {
    int64_t rows, columns, depth;
    bool transposed; /* A has a row for each term */
} atri_amx_sizes;

int64_t atri_amx_product_bytes(atri_amx_sizes sizes);
/* Like atri_emit_product, with panels of 32 columns. */
void atri_emit_amx_product(atri_emitter *e, const atri_product *p, atri_amx_sizes sizes, atri_ptr scratch);
int64_t atri_amx_product_steps(atri_amx_sizes sizes); /* each advances the product's queue once */

/* ---- Cycles ---- */

double atri_amx_product_cycles(atri_amx_sizes sizes);

/* Of the blocks in one row of them, and of writing their sums. `far_operands` says how many of A and B are not in L1.
 */
double atri_amx_cycles(atr_type type, int64_t columns, double steps, int far_operands);

#endif
