/* Vector access to elements that are not side by side. */
#ifndef ATRI_ACCESS_H
#define ATRI_ACCESS_H

#include "codegen/llvm/emit.h"

enum { ATRI_SHUFFLED_STRIDE = 4 }; /* up to this, a wide load and a shuffle beat a transpose or a gather */

/* Can one wide load and a shuffle fetch `count` elements that lie within `span`? */
static inline bool atri_fits_shuffle(int64_t span, int64_t count) {
    return span <= ATRI_SHUFFLED_STRIDE * count && span <= ATRI_MAX_LANES;
}
/* The first `count` lanes are at these offsets, which must fit a shuffle. The first offset is 0. */
atri_reg atri_load_shuffled(atri_emitter *e, atri_ptr from, const int64_t *offsets, int lanes, int count);
/* The first `count` lanes are `stride` elements apart in memory. */
atri_reg atri_load_strided(atri_emitter *e, atri_ptr from, int64_t stride, int lanes, int count);
/* Touches only the lanes of `mask`. All lanes together span at most ATRI_MAX_LANES elements. */
atri_reg atri_load_strided_masked(atri_emitter *e, atri_ptr from, int64_t stride, atri_reg mask);
void atri_store_strided(atri_emitter *e, atri_ptr to, int64_t stride, atri_reg value, int count);
/* Stores the first `count` lanes of so many rows in turn: lane 0 of each, then lane 1 of each... */
void atri_store_interleaved(atri_emitter *e, atri_ptr to, const atri_reg *rows, int row_count, int count);

/* Transposes `count` vectors that have `count` lanes each, a power of two. */
void atri_transpose_vectors(atri_emitter *e, atri_reg *vectors, int count, int element_bytes);

#endif
