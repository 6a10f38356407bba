/* Strided and transposed access, from plain loads and shuffles. */
#include "codegen/loops/access.h"

atri_reg atri_load_strided(atri_emitter *e, atri_ptr from, int64_t stride, int lanes, int count) {
    if (stride == 1 || !lanes) return atri_load_first(e, from, lanes, count);
    int64_t span = (count - 1) * (stride < 0 ? -stride : stride) + 1;
    if (span <= 4 * (int64_t)count && span <= ATRI_MAX_LANES) {
        int picks[ATRI_MAX_LANES], wide = 2, first = stride < 0 ? (int)span - 1 : 0;
        while (wide < span) wide *= 2;
        for (int i = 0; i < lanes; i++) picks[i] = i < count ? first + i * (int)stride : wide;
        return atri_shuffle(e, atri_load_first(e, atri_offset(e, from, -first), wide, (int)span), NULL, lanes, picks);
    }
    atri_reg vector = atri_zero(e, from.type, lanes);
    for (int i = 0; i < count; i++)
        vector = atri_set_lane(e, vector, i, atri_load(e, atri_offset(e, from, i * stride), 0));
    return vector;
}

void atri_store_strided(atri_emitter *e, atri_ptr to, int64_t stride, atri_reg value, int count) {
    if (stride == 1 || !atri_lanes(value)) {
        atri_store_first(e, to, value, count);
        return;
    }
    for (int i = 0; i < count; i++) atri_store(e, atri_offset(e, to, i * stride), atri_lane(e, value, i));
}

/* Interleaves pieces of `piece` lanes from the low or high halves of each run of `run` lanes. */
static atri_reg interleave(atri_emitter *e, atri_reg a, atri_reg b, int piece, int run, int half) {
    int picks[ATRI_MAX_LANES], lanes = atri_lanes(a);
    for (int i = 0; i < lanes; i++) {
        int place = i % run / piece;
        picks[i] = i / run * run + half * run / 2 + place / 2 * piece + i % piece + place % 2 * lanes;
    }
    return atri_shuffle(e, a, b, lanes, picks);
}

/* Transposes among vectors that are `piece` apart, as if each `piece` lanes were one and each `run` a whole vector. */
static void transpose_runs(atri_emitter *e, atri_reg *vectors, int count, int piece, int run) {
    int size = run / piece;
    for (int round = 1; round < size; round *= 2) {
        atri_reg next[ATRI_MAX_LANES];
        for (int i = 0; i < count; i++) {
            int place = i % run / piece, first = i - place * piece;
            atri_reg a = vectors[first + place / 2 * piece], b = vectors[first + (place + size) / 2 * piece];
            next[i] = interleave(e, a, b, piece, run, place % 2);
        }
        for (int i = 0; i < count; i++) vectors[i] = next[i];
    }
}

/* Shuffles are cheapest within 16 bytes, so it transposes those squares first, and then moves them whole. */
void atri_transpose_vectors(atri_emitter *e, atri_reg *vectors, int count, int element_bytes) {
    int square = 16 / element_bytes < count ? 16 / element_bytes : count;
    transpose_runs(e, vectors, count, 1, square);
    transpose_runs(e, vectors, count, square, count);
}
