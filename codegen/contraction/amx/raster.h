/* The raster, which lets AMX load the inputs of 16 outputs with one stride.
 *
 * It numbers the *positions* of the padded images one after another, so that a tap is a fixed offset from its output's
 * position. Positions in the padding are no output: their results are dropped, or for w their y is zero.
 *
 *     position   0 1 2 3 4 5 6 7 8        two lines of three pixels, under three taps at offsets 0, 1 and 2;
 *     x          0 a b c 0 d e f 0        a line's last padding is also the next line's first
 *     y          A B C . D E F
 *
 * A stride deals the inputs into several such *planes*, and an lhs dilation deals the outputs into *phases*. An axis
 * may also be *unfolded*, as by im2col: each tap then has a plane of its own, and no position is wasted on that axis.
 */
#ifndef ATRI_RASTER_H
#define ATRI_RASTER_H

#include "codegen/contraction/contraction.h"

/* In plane p, place j on this axis holds pixel first + p * plane_step + j * step. */
typedef struct atri_raster_axis {
    int64_t planes, first, plane_step, step;
} atri_raster_axis;

typedef struct atri_raster {
    int64_t extents[ATRI_MAX_SPATIAL];
    atri_raster_axis x[ATRI_MAX_SPATIAL], y[ATRI_MAX_SPATIAL];
    int64_t unfolded;        /* a bit for each axis */
    int64_t positions, halo; /* up to the last output, and how far beyond that taps read */
    int64_t planes, phases;
} atri_raster;

/* No axis may have both an lhs dilation and a stride or a dilation. */
atri_raster atri_raster_of(const atri_contraction *c, int64_t unfolded);

/* Where the outputs of a phase find their inputs for a tap. Returns false if they meet holes. */
bool atri_find_tap(const atri_contraction *c, const atri_raster *r, int64_t phase, int64_t tap, int64_t *plane,
                   int64_t *offset);
/* The outputs that come before a position, where there is one phase. */
int64_t atri_outputs_before(const atri_contraction *c, const atri_raster *r, int64_t position);

/* The addresses of the pixels at some positions, as [plane or phase][count]. `count` is a multiple of 32.
 * Positions and offsets must fit 32 bits. */
typedef struct atri_pixel_table {
    bool of_x;
    atri_ptr entries, tensor, outside; /* a position that is no pixel has the address `outside` */
    int64_t count;
} atri_pixel_table;

void atri_list_pixels(atri_emitter *e, const atri_contraction *c, const atri_raster *r, const atri_pixel_table *table,
                      atri_reg first);

#endif
