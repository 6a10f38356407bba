/* Prefetching a block of memory a little at a time, while arithmetic goes on.
 *
 * A core has only a dozen or so misses in flight. A burst of prefetches beyond that stalls it as loads would, so a
 * block is shared out evenly among *slots*, which the kernel passes at a steady pace. */
#ifndef ATRI_PREFETCH_H
#define ATRI_PREFETCH_H

#include "codegen/llvm/emit.h"

enum { ATRI_LINE_BYTES = 64 };

/* `rows` runs of `columns` elements, which start `stride` apart. */
typedef struct atri_region {
    int64_t rows, columns, stride;
} atri_region;

typedef struct atri_stream {
    atri_ptr start;
    int64_t stride;
    int64_t rows, lines;      /* that one slot fetches */
    int64_t row_slots, slots; /* along one row, and in all */
    atri_var slot;
} atri_stream;

int64_t atri_region_lines(atri_region region, atr_type type);
/* Shares the region among at most `slots` slots, and starts at number `first`. */
atri_stream atri_begin_stream(atri_emitter *e, atri_ptr start, atri_region region, int64_t slots, atri_reg first);
/* Fetches the next slot's share into L2. Past the end it repeats the last. */
void atri_advance_stream(atri_emitter *e, const atri_stream *stream);

#endif
