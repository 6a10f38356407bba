/* Streams of prefetches. */
#include "codegen/contraction/prefetch.h"

#include "support/integer.h"

static atri_region merged(atri_region region) {
    return region.stride == region.columns ? (atri_region){1, region.rows * region.columns, 0} : region;
}

static int64_t row_lines(atri_region region, atr_type type) {
    int64_t size = atri_type_bytes(type);
    return ceil_div(region.columns * size, ATRI_LINE_BYTES) + (region.stride * size % ATRI_LINE_BYTES != 0);
}

int64_t atri_region_lines(atri_region region, atr_type type) {
    return merged(region).rows * row_lines(merged(region), type);
}

atri_stream atri_begin_stream(atri_emitter *e, atri_ptr start, atri_region region, int64_t slots, atri_reg first) {
    enum { LONGEST_BURST = 64 }; /* lines; what does not fit is left to the hardware */
    region = merged(region);
    int64_t lines = row_lines(region, start.type);
    atri_stream s = {{start.address, ATR_U8}, region.stride * atri_type_bytes(start.type)};
    s.lines = min64(ceil_div(lines, max64(slots / region.rows, 1)), LONGEST_BURST);
    s.rows = min64(ceil_div(region.rows, slots), LONGEST_BURST / s.lines);
    s.row_slots = ceil_div(lines, s.lines);
    s.slots = ceil_div(region.rows, s.rows) * s.row_slots;
    s.slot = atri_variable(e, first);
    return s;
}

void atri_advance_stream(atri_emitter *e, const atri_stream *s) {
    atri_reg slot = atri_get(e, s->slot), row = atri_lesser(e, slot, atri_index(e, s->slots - 1));
    atri_set(e, s->slot, atri_plus(e, slot, 1));
    atri_reg column = s->stride ? atri_take_digit(e, &row, s->row_slots) : row;
    atri_ptr at = atri_at(e, atri_at(e, s->start, row, s->rows * s->stride), column, s->lines * ATRI_LINE_BYTES);
    for (int64_t r = 0; r < s->rows; r++)
        for (int64_t i = 0; i < s->lines; i++)
            atri_prefetch_to_l2(e, atri_offset(e, at, r * s->stride + i * ATRI_LINE_BYTES));
}
