/* Strided and transposed access, from plain loads and shuffles. */
#include "codegen/loops/access.h"

#include "support/integer.h"

atri_reg atri_load_shuffled(atri_emitter *e, atri_ptr from, const int64_t *offsets, int lanes, int count) {
    int64_t low = 0, high = 0;
    for (int i = 0; i < count; i++) {
        low = min64(low, offsets[i]);
        high = max64(high, offsets[i]);
    }
    int picks[ATRI_MAX_LANES], wide = 2, span = (int)(high - low) + 1;
    while (wide < span) wide *= 2;
    for (int i = 0; i < lanes; i++) picks[i] = i < count ? (int)(offsets[i] - low) : wide;
    return atri_shuffle(e, atri_load_first(e, atri_offset(e, from, low), wide, span), NULL, lanes, picks);
}

atri_reg atri_load_strided(atri_emitter *e, atri_ptr from, int64_t stride, int lanes, int count) {
    if (stride == 1 || !lanes) return atri_load_first(e, from, lanes, count);
    if (atri_fits_shuffle((count - 1) * max64(stride, -stride) + 1, count)) {
        int64_t offsets[ATRI_MAX_LANES];
        for (int i = 0; i < count; i++) offsets[i] = i * stride;
        return atri_load_shuffled(e, from, offsets, lanes, count);
    }
    atri_reg vector = atri_zero(e, from.type, lanes);
    for (int i = 0; i < count; i++)
        vector = atri_set_lane(e, vector, i, atri_load(e, atri_offset(e, from, i * stride), 0));
    return vector;
}

atri_reg atri_load_strided_masked(atri_emitter *e, atri_ptr from, int64_t stride, atri_reg mask) {
    if (stride == 1) return atri_load_masked(e, from, mask);
    int lanes = atri_lanes(mask), wide = lanes, picks[ATRI_MAX_LANES];
    while (wide < stride * lanes) wide *= 2;
    for (int i = 0; i < wide; i++) picks[i] = i % stride ? lanes : (int)min64(i / stride, lanes);
    atri_reg all = atri_load_masked(e, from, atri_shuffle(e, mask, atri_zero(e, ATR_PRED, lanes), wide, picks));
    for (int i = 0; i < lanes; i++) picks[i] = i * (int)stride;
    return atri_shuffle(e, all, NULL, lanes, picks);
}

void atri_store_strided(atri_emitter *e, atri_ptr to, int64_t stride, atri_reg value, int count) {
    if (stride == 1 || !atri_lanes(value)) {
        atri_store_unmasked(e, to, value, count);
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

/* Vector `number` of the interleaving of `count` rows, which are `step` apart. LLVM merges what two calls share. */
static atri_reg interleaved_vector(atri_emitter *e, const atri_reg *rows, int count, ptrdiff_t step, int number) {
    int picks[ATRI_MAX_LANES], lanes = atri_lanes(rows[0]);
    if (count % 2 == 0) {
        atri_reg even = interleaved_vector(e, rows, count / 2, 2 * step, number / 2);
        return interleave(e, even, interleaved_vector(e, rows + step, count / 2, 2 * step, number / 2), 1, lanes,
                          number % 2);
    }
    atri_reg vector = rows[0];
    for (int row = 0; row < count; row++) {
        for (int i = 0, place = number * lanes; i < lanes; i++, place++)
            picks[i] = place % count == row ? lanes + place / count : i;
        vector = atri_shuffle(e, vector, rows[row * step], lanes, picks);
    }
    return vector;
}

void atri_store_interleaved(atri_emitter *e, atri_ptr to, const atri_reg *rows, int row_count, int count) {
    int lanes = atri_lanes(rows[0]), total = row_count * count;
    for (int i = 0; i < total; i += lanes)
        atri_store_unmasked(e, atri_offset(e, to, i), interleaved_vector(e, rows, row_count, 1, i / lanes), total - i);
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
