/* Streams of prefetches. */
#include "codegen/contraction/prefetch.h"

#include "support/integer.h"

static atri_region merged(atri_region region) {
    return region.stride == region.columns ? (atri_region){1, region.rows * region.columns, 0, region.copies} : region;
}

/* The most that a row touches. It starts at some multiple of its own length and of the stride. */
static int64_t row_lines(atri_region region, atr_type type) {
    int64_t size = atri_type_bytes(type),
            alignment = gcd64(gcd64(region.columns, region.stride) * size, ATRI_LINE_BYTES);
    return ceil_div(ATRI_LINE_BYTES - alignment + region.columns * size, ATRI_LINE_BYTES);
}

int64_t atri_region_lines(atri_region region, atr_type type) {
    return max64(region.copies, 1) * merged(region).rows * row_lines(merged(region), type);
}

enum { LONGEST_BURST = 64 }; /* lines; what does not fit is left to the hardware */

/* Of a merged region. A slot has so many lines of so many rows. */
static atri_stream stream_of(atri_ptr start, atri_region region, int64_t rows, int64_t lines) {
    atri_stream s = {{start.address, ATR_U8}, region.stride * atri_type_bytes(start.type)};
    s.lines = min64(lines, LONGEST_BURST);
    s.rows = min64(rows, LONGEST_BURST / s.lines);
    s.row_slots = ceil_div(row_lines(region, start.type), s.lines);
    s.slots = ceil_div(region.rows, s.rows) * s.row_slots;
    if (!region.copies) return s;
    s.copy_slots = s.slots;
    s.slots *= region.copies;
    return s;
}

static atri_burst burst_of(atri_emitter *e, const atri_stream *s, atri_reg slot) {
    atri_ptr start = s->start;
    if (s->copy_slots) {
        atri_reg copy = slot;
        slot = atri_take_digit(e, &copy, s->copy_slots);
        start = atri_load_pointer(e, atri_at(e, start, copy, sizeof(int64_t)), ATR_U8);
    }
    atri_reg column = s->stride ? atri_take_digit(e, &slot, s->row_slots) : slot;
    return (atri_burst){s,
                        atri_at(e, atri_at(e, start, slot, s->rows * s->stride), column, s->lines * ATRI_LINE_BYTES)};
}

void atri_fetch_burst(atri_emitter *e, atri_burst *b, int64_t done, int64_t all) {
    const atri_stream *s = b->stream;
    for (; b->fetched * all < s->rows * s->lines * done; b->fetched++)
        atri_prefetch_to_l2(
            e, atri_offset(e, b->start, b->fetched / s->lines * s->stride + b->fetched % s->lines * ATRI_LINE_BYTES));
}

atri_stream atri_begin_stream(atri_emitter *e, atri_ptr start, atri_region region, int64_t slots) {
    region = merged(region);
    atri_stream s = stream_of(start, region, ceil_div(region.rows, slots),
                              ceil_div(row_lines(region, start.type), max64(slots / region.rows, 1)));
    s.slot = atri_variable(e, atri_index(e, 0));
    return s;
}

atri_burst atri_next_burst(atri_emitter *e, const atri_stream *s) {
    atri_reg slot = atri_get(e, s->slot);
    atri_set(e, s->slot, atri_plus(e, slot, 1));
    return burst_of(e, s, atri_lesser(e, slot, atri_index(e, s->slots - 1)));
}

void atri_advance_stream(atri_emitter *e, const atri_stream *s) {
    atri_burst burst = atri_next_burst(e, s);
    atri_fetch_burst(e, &burst, 1, 1);
}

void atri_enqueue_share(atri_emitter *e, atri_queue *q, atri_ptr start, atri_region region, atri_reg share,
                        int64_t shares) {
    region = merged(region);
    int64_t lines = row_lines(region, start.type);
    atri_stream s = stream_of(start, region, clamp64((q->burst + lines / 2) / lines, 1, region.rows),
                              balanced(lines, q->burst + q->burst / 2, 1));
    int64_t size = ceil_div(s.slots, shares);
    atri_reg all = atri_index(e, s.slots), first = atri_lesser(e, atri_times(e, share, size), all);
    atri_reg end = atri_lesser(e, atri_plus(e, first, size), all);
    s.slot = atri_variable(e, first);
    q->slots = q->count ? atri_add(e, q->slots, atri_sub(e, end, first)) : atri_sub(e, end, first);
    q->ends[q->count] = end;
    q->streams[q->count++] = s;
}

void atri_enqueue(atri_emitter *e, atri_queue *q, atri_ptr start, atri_region region, atri_reg wanted) {
    atri_enqueue_share(e, q, start, region,
                       wanted ? atri_cast(e, atri_not(e, wanted), ATR_PRED, ATR_S64) : atri_index(e, 0), 1);
}

void atri_drain_queue(atri_emitter *e, const atri_queue *q) {
    for (int i = 0; i < q->count; i++) {
        ATRI_FOR (e, slot, atri_get(e, q->streams[i].slot), q->ends[i], 1) {
            atri_burst burst = burst_of(e, &q->streams[i], slot);
            atri_fetch_burst(e, &burst, 1, 1);
        }
    }
}

void atri_advance_queue(atri_emitter *e, const atri_queue *q) {
    atri_label done = atri_new_label(e);
    for (int i = 0; i < q->count; i++) {
        atri_label next = atri_new_label(e);
        atri_reg slot = atri_get(e, q->streams[i].slot);
        atri_jump_if(e, atri_compare(e, slot, ATR_GE, q->ends[i]), next);
        atri_set(e, q->streams[i].slot, atri_plus(e, slot, 1));
        atri_burst burst = burst_of(e, &q->streams[i], slot);
        atri_fetch_burst(e, &burst, 1, 1);
        atri_jump(e, done);
        atri_place_label(e, next);
    }
    atri_jump(e, done);
    atri_place_label(e, done);
}
