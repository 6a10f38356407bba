/* The schedule of Winograd's strategy: what plan.c and divide.c choose, and emit.c emits. */
#ifndef ATRI_WINOGRAD_H
#define ATRI_WINOGRAD_H

#include "codegen/contraction/amx/product.h"
#include "codegen/contraction/winograd/toom.h"
#include "support/integer.h"

/* Transforming one tile: cycles for each vector of channels, and cycles for finding its runs. */
typedef struct atri_effort {
    double vector, setup;
} atri_effort;

/* The most that a band has of one channel of x or of y: so many runs of so many pixels. */
typedef struct atri_band_size {
    int64_t runs, pixels;
} atri_band_size;

/* How channels-first images are cut into bands. See bands.c. */
typedef struct atri_bands {
    int64_t row_tiles;   /* the fewest that make whole rows of y */
    int64_t tiles;       /* of a band; the last of a sheet may have fewer */
    int64_t sheet_tiles; /* those that share an image, and in three dimensions a place on the first axis */
    atri_band_size x, y;
} atri_bands;

/* An operand that several blocks of the other features would each transform may be *shared*. A kernel before then
 * transforms it once, into [blocks of features, points, tiles, features]. Else this is all 0. */
typedef struct atri_shared_image {
    int64_t block;      /* of features; a task's block lies within one */
    int64_t row, point; /* strides */
} atri_shared_image;

typedef struct atri_winograd_schedule {
    atri_contraction c;     /* what is tiled and multiplied */
    atri_contraction given; /* what is in memory, and is guarded; the two differ where phases.c has merged phases */
    atri_tile_shape tile;
    int64_t outputs[ATRI_MAX_TRANSFORM_RANK], points[ATRI_MAX_TRANSFORM_RANK]; /* of a tile */
    int64_t tiles, line_tiles;                /* in all, and in one row of tiles of an image */
    int64_t block_tiles, block_in, block_out; /* the last of each may be shorter */
    int64_t task_tiles, task_out;
    /* Narrow groups are transformed side by side, so that a pass reads whole runs of a pixel, and multiplied in turn.
     * If this is more than 1, it divides the groups, and one block has all of a group's features. */
    int64_t task_groups;
    int64_t shares_filter; /* a kernel before this one transforms the filter, for all tasks */
    int64_t hands_filter;  /* that kernel is not in the graph, but comes with a division for the cores */
    int64_t holds_filter;  /* its transform stays in registers from one pass to the next, unless slabs divide it */
    atri_shared_image shared_x, shared_y;
    int64_t uses_amx; /* for every point but the guard's, which would overflow */
    /* If not 0, a task multiplies only so many slabs of points (see toom.h), and a second kernel makes the inverse
     * transforms. For y, a task then has one block of tiles. */
    int64_t task_slabs;
    int64_t side_rows; /* what a task of that kernel, or of the filter's transform, takes of a block's in or tiles */
    double growth;     /* of a rounding error, through the transforms */
    atri_bands bands;
    struct {
        atri_effort x, w, y;
        atri_effort x_again, other_again; /* for each further share of the slabs */
    } efforts;
} atri_winograd_schedule;

/* The strides of the transformed blocks, and where they lie in a task's scratch. */
typedef struct atri_winograd_layout {
    int64_t points;                    /* with the guard's, which is the last */
    int64_t task_points;               /* the most that a task has */
    int64_t x_row, y_row;              /* in elements; a result W has the rows of Y */
    int64_t x_point, w_point, y_point; /* likewise */
    int64_t zeros, spare, sizes, temporary, gathered, staged, x_runs, y_runs, x, w, y, x_bands, y_bands, packed,
        size; /* in bytes of scratch */
} atri_winograd_layout;

static inline int64_t atri_winograd_parts(const atri_winograd_schedule *s) { return ceil_div(s->tiles, s->task_tiles); }
static inline int64_t atri_winograd_in_blocks(const atri_winograd_schedule *s) {
    return ceil_div(s->c.in, s->block_in);
}
static inline int64_t atri_winograd_out_blocks(const atri_winograd_schedule *s) {
    return ceil_div(s->c.out, s->block_out);
}

static inline const atri_shared_image *atri_winograd_shared(const atri_winograd_schedule *s, bool of_x) {
    const atri_shared_image *image = of_x ? &s->shared_x : &s->shared_y;
    return image->block ? image : NULL;
}

/* Does each block of so many of the features lie within one of the image's? It does if that is not shared. */
static inline bool atri_winograd_lies_within(int64_t block, atri_shared_image image, int64_t features) {
    return image.block % block == 0 || image.block == features;
}

/* The blocks of in, or else of out, that one task has. */
static inline int64_t atri_winograd_task_blocks(const atri_winograd_schedule *s, bool of_in) {
    if (of_in) return s->c.for_filter || s->shared_x.block ? 1 : atri_winograd_in_blocks(s);
    return ceil_div(s->task_out, s->block_out);
}

static inline bool atri_winograd_writes_bands(const atri_winograd_schedule *s) {
    return s->c.planar_y && !s->c.for_filter;
}

/* A task's tiles are a multiple of this. A band of y is written in whole rows. */
static inline int64_t atri_winograd_task_multiple(const atri_winograd_schedule *s) {
    return atri_winograd_writes_bands(s) ? s->bands.row_tiles : 1;
}

static inline bool atri_winograd_merges(const atri_winograd_schedule *s) {
    return s->c.in > s->given.in || s->c.out > s->given.out;
}

/* The places of the given image that one place of a tile stands for, in all its merged phases. */
static inline int64_t atri_winograd_merged_places(const atri_winograd_schedule *s, int axis, bool of_x) {
    const atri_axis *given = &s->given.axes[axis];
    return !atri_winograd_merges(s) ? 1 : of_x ? given->stride : given->lhs_dilation;
}

/* Phases that each fill little of a vector are copied side by side first, and then transformed together. */
static inline bool atri_winograd_gathers(const atri_winograd_schedule *s) {
    return s->block_in > s->given.in && 2 * s->given.in <= s->c.lanes;
}

/* A filter that does not run along `out` is transposed through scratch, for so many in features at a time. */
static inline bool atri_winograd_stages(const atri_winograd_schedule *s) { return s->c.stored.out > 1; }
static inline int64_t atri_winograd_staged_ins(const atri_winograd_schedule *s) {
    return atri_winograd_stages(s) ? gcd64(gcd64(s->c.in, s->block_in), s->c.lanes) : 1;
}
static inline int64_t atri_winograd_staged_row(const atri_winograd_schedule *s) {
    return s->c.for_filter ? atri_padded_row(s->block_out, s->c.sum_type) : atri_tile_width(s->tile);
}

/* Is w guarded by a later kernel, and not by the one that makes it? */
static inline bool atri_winograd_guards_later(const atri_winograd_schedule *s) {
    return s->c.for_filter && (atri_winograd_parts(s) > 1 || atri_winograd_merges(s));
}

static inline int64_t atri_winograd_shares(const atri_winograd_schedule *s) {
    return s->task_slabs ? ceil_div(s->points[0], s->task_slabs) : 1;
}

/* A point of X that only one product reads is dead after it. The next point of Y then takes its place, which is still
 * in L1, and the two blocks need the scratch of one. Groups side by side must each keep to their own columns. */
static inline bool atri_winograd_overwrites_x(const atri_winograd_schedule *s) {
    return !s->c.for_filter && !s->task_slabs && !s->shared_x.block && s->block_in == s->c.in &&
           s->task_out == s->block_out && (s->task_groups == 1 || s->c.in == s->c.out);
}

/* A product has code for one shorter register tile. For y, where tasks would need two, it takes spare rows instead. */
static inline bool atri_winograd_pads_rows(const atri_winograd_schedule *s) {
    return s->uses_amx || (s->task_tiles % s->tile.rows && s->task_tiles < s->tiles);
}

/* The places on an axis by which a tile of x or of y goes past the one before it. */
static inline int64_t atri_winograd_advance(const atri_winograd_schedule *s, int axis, bool of_x) {
    return of_x ? s->outputs[axis] * s->c.axes[axis].stride / s->c.axes[axis].lhs_dilation : s->outputs[axis];
}

/* ---- layout.c ---- */

atri_winograd_layout atri_winograd_layout_of(const atri_winograd_schedule *s);
/* A *run* is the pixels of those places on the last axis. A block has so many. */
int64_t atri_winograd_runs(const atri_winograd_schedule *s, bool of_x);
/* Of one point's product, in a block of so many tiles. */
atri_amx_sizes atri_winograd_sizes(const atri_winograd_schedule *s, int64_t tiles);
int64_t atri_winograd_tasks(const atri_winograd_schedule *s);
/* Does each task write one contiguous range of y? Then an epilogue can follow it. */
bool atri_winograd_writes_ranges(const atri_winograd_schedule *s);
/* The blocks of products that the tasks hand to a second kernel, and the elements of each. */
int64_t atri_winograd_handed_blocks(const atri_winograd_schedule *s);
int64_t atri_winograd_handed_size(const atri_winograd_schedule *s);
int64_t atri_winograd_filter_size(const atri_winograd_schedule *s); /* the elements of a shared one */
/* Makes x, or y, shared, in the schedule's own blocks of features. */
void atri_winograd_share(atri_winograd_schedule *s, bool of_x);
int64_t atri_winograd_shared_size(const atri_winograd_schedule *s, bool of_x);
/* Does each block of features lie within one phase, or have whole phases? */
bool atri_winograd_fits_phases(const atri_winograd_schedule *s);

/* ---- plan.c, cost.c and divide.c ---- */

double atri_plan_winograd(const atri_problem *p, void *result);
/* Sets s->efforts, for these filterings of its axes. */
void atri_winograd_efforts(const atri_problem *p, atri_winograd_schedule *s, const atri_filtering *const *axes);
/* A bound on the cycles of any blocks and tasks, once the efforts are set. */
double atri_winograd_least_cycles(const atri_problem *p, const atri_winograd_schedule *s);
/* These three are those of its atri_divider. */
double atri_winograd_cycles(const atri_problem *p, const void *data);
void atri_search_winograd_cuts(const atri_problem *p, atri_cut_search *search);
bool atri_complete_winograd(const atri_problem *p, void *candidate);

/* ---- phases.c ---- */

int64_t atri_merged_phases(const atri_axis *given);
/* False if there is nothing to merge, or too much, or if phases would join both sides. */
bool atri_merge_phases(const atri_contraction *given, atri_contraction *merged);
/* From the given filter to that of s->c, and back. */
atr_value atri_merge_filter(const atri_winograd_schedule *s, atr_value w);
atr_value atri_split_filter(const atri_winograd_schedule *s, atr_value w);

/* ---- bands.c ---- */

atri_bands atri_plan_bands(const atri_winograd_schedule *s, const atri_filtering *const *axes);
/* The scratch that a band of one block of features takes. */
int64_t atri_band_elements(const atri_winograd_schedule *s, bool of_x);

/* ---- emit.c ---- */

/* Where w is guarded later, each of its parts ends with its floors. */
int64_t atri_winograd_part_size(const atri_winograd_schedule *s);
void atri_emit_winograd(atri_emitter *e, const void *data);
void atri_emit_winograd_inverses(atri_emitter *e, const void *data);
void atri_emit_winograd_filter(atri_emitter *e, const void *data);
void atri_emit_winograd_x(atri_emitter *e, const void *data);
void atri_emit_winograd_y(atri_emitter *e, const void *data);

#endif
