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
    atri_reg newest;          /* the offset of x under the row's last tap, which padding may push into the next image */
    atri_ptr counts, newests; /* `entries` and `newest`, for each row of a band */
    atri_reg band_size, to_next_band;                        /* in rows */
    entry held[ATRI_SLIDING_HELD];                           /* all of the row's, if the schedule holds them */
    atri_reg first_block, end_block, first_group, first_tap; /* of the task */
    atri_ptr ring_tags;                                      /* the row of x that each of the ring's holds */
    atri_reg first_input;                                    /* of the strip */
} writer;

/* Cache lines, so many elements apart. */
typedef struct lines {
    atri_ptr start;
    int64_t count, step;
    int64_t neighbours; /* each is the first of so many */
} lines;

typedef struct tile {
    atri_axis axis; /* with its own outputs alone, as for the first tile of its run */
    int items, lanes;
    atri_ptr x, w, y; /* x is at the input that its first output has at tap 0, rounded down */
    atri_reg number;  /* in its row */
    atri_reg turn;    /* in the schedule's `repeat` */
    atri_var sums[ATRI_SLIDING_WIDTH];
    lines later_y, later_x[2]; /* to prefetch; those of x are yet to be moved by `newest` */
    /* The lines that each entry prefetches. A burst would stall it, so it takes `pace` for each output. */
    ATRI_LIST(atri_ptr) prefetches;
    int64_t prefetched, pace;
} tile;

static inline entry listed(const writer *w, atri_reg number) {
    atri_ptr at = atri_at(w->e, w->list, number, 2);
    return (entry){atri_load(w->e, at, 0), atri_load(w->e, atri_offset(w->e, at, 1), 0)};
}

/* A sum is one register, or several where a block is a whole line, a pair or a quad. */
static inline atri_reg pinned(const writer *w, atri_reg sum) {
    const atri_contraction *c = &w->s->c;
    bool is_several = atri_lanes(sum) * atri_type_bytes(c->sum_type) > w->e->target->vector_bytes;
    return is_several ? atri_keep_abreast(w->e, sum, c->sum_type) : atri_pin_vector(w->e, sum);
}

/* Empties the ring, for the strip that starts at this tile. */
void atri_start_ring(writer *w, atri_reg first_tile);
/* Loads the row that has this offset of x, unless the ring has it. Returns the same place's offset in the ring. */
atri_reg atri_load_into_ring(const writer *w, atri_reg offset);

/* Sets what the tile prefetches in this block of lanes, before it moves there. */
void atri_find_later_lines(const writer *w, tile *t, atri_reg block);
/* Lists in its `prefetches` the share of those that falls to a trip: the held one at entry `first`, or else that at
 * `more`. */
void atri_list_prefetches(const writer *w, tile *t, int64_t first, atri_reg more);

/* One block of lanes of a tile, over all entries of the list. */
void atri_emit_sliding_tile(const writer *w, tile t);

/* In place of all tiles and lists of the task. */
void atri_emit_sliding_stacks(const writer *w, tile start, atri_reg first_row);

#endif
