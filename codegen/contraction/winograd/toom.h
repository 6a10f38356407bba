/* Winograd's minimal filtering, along one axis, and the separable transforms that apply it along several. */
#ifndef ATRI_TOOM_H
#define ATRI_TOOM_H

#include "codegen/contraction/guard/guard.h"

enum { ATRI_MAX_POINTS = 16, ATRI_MAX_ORDER = 12, ATRI_MAX_TRANSFORM_RANK = 3 };

typedef struct atri_matrix {
    int rows, columns;
    double at[ATRI_MAX_POINTS][ATRI_MAX_POINTS];
} atri_matrix;

/* A tile's products are (x inputs) * (w taps) * (y outputs), point by point. Any two of those transforms, and the
 * transpose of the third, compute the third tensor from the other two. */
typedef struct atri_filtering {
    atri_matrix x, w, y; /* each has one row for each point */
    int64_t tiles;
    int64_t spacing;     /* between a tile's elements: a dilation of d interleaves d tiles */
    int64_t first_input; /* of the first tile */
    int terms;           /* the most taps that an output meets */
    int order;           /* the most points that one correlation has, which decides the rounding error */
} atri_filtering;

/* The algorithm whose tiles have `outputs` outputs. False if there is none. */
bool atri_filtering_for(const atri_axis *axis, int outputs, atri_filtering *filtering);
/* The error of its worst output on random inputs, as a multiple of a plain sum's. Those of several axes multiply. */
double atri_noise(const atri_filtering *f);
atri_matrix atri_transposed(const atri_matrix *matrix);
/* How much the transforms can magnify a rounding error, against the largest input times the sum of the other operand's
 * magnitudes. */
double atri_error_growth(const atri_filtering *f);
double atri_largest_in_row(const atri_matrix *matrix, int row); /* in magnitude */

/* A small grid of runs of channels. With an origin, place i on that axis is origin + i * spacing, and may be outside
 * [0, limit): there a load gives zeros and a store is dropped. Both go to `outside`. All axes have an origin, or none.
 */
typedef struct atri_grid {
    atri_ptr base, outside;
    struct {
        int64_t stride, spacing, limit;
        atri_reg origin;
        atri_reg turn; /* if not NULL, the axis is a ring of `limit` places, which starts at this one */
    } axes[ATRI_MAX_TRANSFORM_RANK];
    int64_t ahead; /* if not 0, each access prefetches this many elements further on */
    bool padded;   /* runs may be read and written to the end of their last vector */
} atri_grid;

typedef struct atri_transform {
    int rank, lanes;
    atri_matrix matrices[ATRI_MAX_TRANSFORM_RANK];
    atri_ptr temporary; /* for the largest grid, in the type that it computes in */
    atri_norm norm;     /* by which the guard measures this operand */
    bool in_registers;  /* on two axes, with no shares and no overlap: what lies between the passes is never stored */
    /* A *slab* is the points that share their place on the first axis. If `share_slabs` is not 0, a transform that is
     * no inverse makes only share number `share` of them. The guard's point goes with the last share. */
    int share_slabs;
    atri_reg share;
    /* Neighbours on the last axis have `overlap` places in common. If that is not 0, the temporary is a ring on that
     * axis, and a tile that `follows` the one before finds those places there, transformed on the other axes. */
    int overlap;
    atri_reg number, follows; /* the number goes up by one from tile to tile */
} atri_transform;

/* Copies a tile that `t` could transform. It has no more channels than one vector. */
void atri_copy_tile(atri_emitter *e, const atri_transform *t, const atri_grid *from, const atri_grid *to, int channels);
/* Transforms an operand, and writes the guard's magnitudes as one more point after the last. */
void atri_emit_transform(atri_emitter *e, const atri_transform *t, const atri_grid *from, const atri_grid *to,
                         int64_t channels);
/* Also writes to `sizes`, for each channel, the most that the points' magnitudes could add up to in one result. */
void atri_emit_inverse_transform(atri_emitter *e, const atri_transform *t, const atri_grid *from, const atri_grid *to,
                                 int64_t channels, atri_ptr sizes);

#endif
