/* Prefetching a block of memory a little at a time, while arithmetic goes on.
 *
 * A core has only a dozen or so misses in flight. A burst of prefetches beyond that stalls it as loads would, so a
 * block is shared out evenly among *slots*, which the kernel passes at a steady pace. */
#ifndef ATRI_PREFETCH_H
#define ATRI_PREFETCH_H

#include "codegen/llvm/emit.h"

/* `rows` runs of `columns` elements, which start `stride` apart. */
typedef struct atri_region {
    int64_t rows, columns, stride;
    int64_t copies; /* if not 0, there are so many like that, and the region's start is a list of their addresses */
} atri_region;

typedef struct atri_stream {
    atri_ptr start;
    int64_t stride;
    int64_t rows, lines;      /* that one slot fetches */
    int64_t row_slots, slots; /* along one row, and in all */
    int64_t copy_slots;       /* of one copy, if the region has those */
    atri_var slot;
} atri_stream;

int64_t atri_region_lines(atri_region region, atr_type type);
/* Shares the region among at most `slots` slots. */
atri_stream atri_begin_stream(atri_emitter *e, atri_ptr start, atri_region region, int64_t slots);
/* Fetches the next slot's share into L2. Past the end it repeats the last. */
void atri_advance_stream(atri_emitter *e, const atri_stream *stream);

/* The lines of one slot, for code that spreads them among its own instructions. */
typedef struct atri_burst {
    const atri_stream *stream;
    atri_ptr start;
    int64_t fetched;
} atri_burst;

atri_burst atri_next_burst(atri_emitter *e, const atri_stream *stream);
/* Fetches what is due once `done` of `all` steps are. */
void atri_fetch_burst(atri_emitter *e, atri_burst *burst, int64_t done, int64_t all);

/* Streams that take turns, each until it ends. So a slot pays for one of them, and for none once they are all done. */
typedef struct atri_queue {
    int64_t burst; /* about how many lines a slot fetches */
    int count;
    atri_stream streams[5];
    atri_reg ends[5];
    atri_reg slots; /* that all of them take */
} atri_queue;

/* Adds share number `share` of the region, which has `shares`. A number past the last adds nothing. */
void atri_enqueue_share(atri_emitter *e, atri_queue *queue, atri_ptr start, atri_region region, atri_reg share,
                        int64_t shares);
/* Adds the whole region, if `wanted` is true or NULL. */
void atri_enqueue(atri_emitter *e, atri_queue *queue, atri_ptr start, atri_region region, atri_reg wanted);
void atri_advance_queue(atri_emitter *e, const atri_queue *queue);
/* Fetches all that is left, at once. That stalls, but less than the loads would. */
void atri_drain_queue(atri_emitter *e, const atri_queue *queue);

#endif
