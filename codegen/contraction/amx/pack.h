/* Packing an operand for AMX.
 *
 * AMX multiplies only bf16, so a wider operand is split into bf16 *pieces* that add up to it: two for f16, and three
 * for f32. It also flushes subnormals, so such an operand is scaled up first, until no piece of any value is subnormal.
 */
#ifndef ATRI_AMX_PACK_H
#define ATRI_AMX_PACK_H

#include "codegen/llvm/emit.h"

enum {
    ATRI_AMX_TILE = 16,        /* rows or columns of one register */
    ATRI_AMX_BLOCK = 32,       /* rows or columns of the sums, and the terms that they take in one *step* */
    ATRI_AMX_LINE = 64,        /* bytes in a row of a register */
    ATRI_AMX_STEP_BYTES = 2048 /* in one step of a panel of B */
};
#define ATRI_AMX_SCALE 0x1p24

static inline int atri_pieces(atr_type type) { return type == ATR_BF16 ? 1 : type == ATR_F16 ? 2 : 3; }

typedef enum atri_packed_form {
    ATRI_A_BY_STEPS, /* [step][row][32 terms], from rows of terms */
    ATRI_A_BY_ROWS,  /* [row][terms], from a row for each term */
    ATRI_B_BY_PANELS /* [panel][step][tile][pair of terms][16 columns][2], from a row for each term */
} atri_packed_form;

/* Where each row is a term, `rows` is a whole number of steps. Columns are padded with zeros. */
typedef struct atri_packing {
    atri_packed_form form;
    atri_reg rows;
    int64_t columns;
    /* The source. Its rows are listed in `table`, or if that has no address they lie `stride` apart from `first`. */
    atr_type type;
    atri_ptr table, first;
    int64_t stride;
    atri_reg first_column;
    atri_reg real_rows, real_columns; /* the rest count as zero; NULL if there is no rest */
    /* The result, in bytes. `outer` is the stride of the form's first index. */
    atri_ptr to;
    int64_t outer, piece;
} atri_packing;

/* The `outer` of a B. */
int64_t atri_panel_bytes(int64_t terms);

void atri_emit_packing(atri_emitter *e, const atri_packing *p);

/* For each element. */
double atri_packing_cycles(atr_type type, atri_packed_form form);

#endif
