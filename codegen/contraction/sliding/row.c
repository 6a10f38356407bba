/* Which inputs, taps and outputs meet in a tile. */
#include "codegen/contraction/sliding/row.h"

#include "support/integer.h"

#include <math.h>
#include <stdlib.h>

/* Tiles with the same signature meet the padding alike. It counts the products that read before the row's start, those
 * that read before its end, and the tile's outputs. None of the three grows along the row, so a run can be bisected. */
static int64_t padding_signature(const atri_axis *a, int64_t width, int64_t tile) {
    int64_t count = 0;
    for (int64_t tap = 0; tap < a->taps; tap++) {
        int64_t place = tile * width * a->stride + tap * a->dilation - a->low;
        count += clamp64(ceil_div(-place, a->stride), 0, width) +
                 clamp64(ceil_div((a->inputs - 1) * a->lhs_dilation + 1 - place, a->stride), 0, width);
    }
    return count + min64(a->outputs - tile * width, width);
}

int64_t atri_end_of_run(const atri_axis *axis, int64_t width, int64_t first) {
    int64_t low = first, high = ceil_div(axis->outputs, width), ours = padding_signature(axis, width, first);
    while (high - low > 1) {
        int64_t middle = low + (high - low) / 2;
        *(padding_signature(axis, width, middle) == ours ? &low : &high) = middle;
    }
    return high;
}

int64_t atri_run_count(const atri_axis *axis, int64_t width) {
    enum { MANY = 256 }; /* no kernel has room for that much code */
    int64_t count = 0;
    for (int64_t run = 0; run * width < axis->outputs && count < MANY; run = atri_end_of_run(axis, width, run)) count++;
    return count;
}

int64_t atri_first_input(const atri_axis *axis, int64_t output) {
    return floor_div(output * axis->stride - axis->low, axis->lhs_dilation);
}

atri_axis atri_tile_axis(const atri_axis *axis, int64_t first, int64_t width, int64_t phases) {
    atri_axis own = *axis;
    own.outputs = min64(ceil_div(axis->outputs - first, phases), width);
    own.low -= first * axis->stride;
    own.stride *= phases;
    return own;
}

int64_t atri_end_of_phases(const atri_axis *axis, int64_t first, int64_t width, int64_t phases, int64_t phase) {
    atri_axis ours = atri_tile_axis(axis, first + phase, width, phases);
    while (++phase < min64(phases, axis->outputs - first)) {
        atri_axis next = atri_tile_axis(axis, first + phase, width, phases);
        if (padding_signature(&next, width, 0) != padding_signature(&ours, width, 0)) break;
    }
    return phase;
}

static int by_input(const void *a, const void *b) {
    const atri_meeting *x = a, *y = b;
    int64_t difference = x->residue != y->residue ? x->residue - y->residue
                         : x->input != y->input   ? x->input - y->input
                                                  : x->tap - y->tap;
    return (difference > 0) - (difference < 0);
}

atri_meetings atri_find_meetings(atri_arena *arena, const atri_axis *axis, int64_t first, int64_t outputs,
                                 int64_t first_tap, int64_t chunk) {
    atri_meetings list = {0};
    int64_t origin = atri_first_input(axis, first);
    for (int64_t tap = first_tap; tap < min64(first_tap + chunk, axis->taps); tap++) {
        for (int64_t output = 0; output < outputs; output++) {
            int64_t place = (first + output) * axis->stride + tap * axis->dilation - axis->low,
                    input = place / axis->lhs_dilation;
            if (place < 0 || place % axis->lhs_dilation || input >= axis->inputs) continue;
            ATRI_PUSH(arena, list, (atri_meeting){input % axis->dilation, input - origin, output, tap});
        }
    }
    if (list.count) qsort(list.at, (size_t)list.count, sizeof(atri_meeting), by_input);
    return list;
}

double atri_inputs_loaded(const atri_axis *a, int64_t width, int64_t chunk) {
    int64_t reach = (width - 1) * a->stride + (chunk - 1) * a->dilation + 1;
    return fmin((double)(width * a->taps), (double)ceil_div(a->taps, chunk) * (double)reach) / (double)a->lhs_dilation;
}
