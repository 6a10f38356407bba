/* Packing a block of a matrix into panels, in the sum's type. */
#ifndef ATRI_MATMUL_PACK_H
#define ATRI_MATMUL_PACK_H

#include "codegen/contraction/prologue.h"

/* From a matrix [lines, length] to [panels, lines, width]. One of the source's two strides is 1. Up to a vector may be
 * written after the end of each line of a panel, and after the last line. */
typedef struct atri_panels {
    atri_ptr from, to;
    int lanes;
    atri_reg lines, length;
    int64_t last_lines, last_length; /* what each leaves over whole vectors and whole panels, if anything */
    int64_t line_stride, stride;     /* in the source */
    int64_t width, packed_line, panel_size;
    const atri_prologue *prologue; /* may be NULL; else the stride is 1, and a line starts at `channel` */
    atri_reg channel;
} atri_panels;

void atri_pack_panels(atri_emitter *e, const atri_panels *pack);

#endif
