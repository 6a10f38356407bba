/* What the files that emit the sliding kernel share. Start from emit.c. */
#ifndef ATRI_SLIDING_WRITER_H
#define ATRI_SLIDING_WRITER_H

#include "codegen/contraction/sliding/sliding.h"

typedef atri_sliding_schedule schedule;

typedef struct entry {
    atri_reg x, w; /* offsets */
} entry;

typedef struct writer {
    atri_emitter *e;
    const schedule *s;
    atri_reg places[ATRI_SLIDING_LOOPS];
    atri_var entries, listed; /* how many the list has, and the row that it is for */
    atri_ptr list;            /* of entries, for the row at hand */
    atri_ptr counts;          /* of the entries of each row of a band */
    atri_reg band_size;
    entry held[ATRI_SLIDING_HELD], fresh[2]; /* all of the row's, if the schedule holds them, and those to prefetch */
    atri_reg first_block, end_block, first_group, first_tap; /* of the task */
    atri_ptr ring_tags;                                      /* the row of x that each of the ring's holds */
    atri_reg first_input;                                    /* of the strip */
} writer;

typedef struct tile {
    atri_axis axis; /* with its own outputs alone, as for the first tile of its run */
    int items;
    atri_ptr x, w, y; /* x is at the input that its first output has at tap 0, rounded down */
    atri_reg number;  /* in its row */
    atri_reg turn;    /* in the schedule's `repeat` */
    atri_var sums[ATRI_SLIDING_WIDTH];
    /* The lines that each entry prefetches. A burst would stall it, so it takes `pace` for each output. */
    ATRI_LIST(atri_ptr) prefetches;
    int64_t prefetched, pace;
} tile;

static inline entry listed(const writer *w, atri_reg number) {
    atri_ptr at = atri_at(w->e, w->list, number, 2);
    return (entry){atri_load(w->e, at, 0), atri_load(w->e, atri_offset(w->e, at, 1), 0)};
}

/* Empties the ring, for the strip that starts at this tile. */
void atri_start_ring(writer *w, atri_reg first_tile);
/* Loads the row that has this offset of x, unless the ring has it. Returns the same place's offset in the ring. */
atri_reg atri_load_into_ring(const writer *w, atri_reg offset);

/* One block of lanes of the tile, which has so many items, over all entries of the list. */
void atri_emit_sliding_tile(const writer *w, tile row, atri_reg block, int items);

#endif
