/* The generators of Salmon and others, "Parallel random numbers: as easy as 1, 2, 3" (2011). Each encrypts a count.
 * Which count serves which element, and where its words go, is as in XLA. */
#include "ir/build/random.h"

#include "ir/build/build.h"
#include "ir/scalar.h"
#include "support/integer.h"

static atr_value plus(atr_value x, int64_t c) { return atr_add(x, atr_scalar(x->graph, atri_type(x), (double)c)); }
static atr_value low_word(atr_value x) { return atr_convert(x, ATR_U32); }
static atr_value high_word(atr_value x) { return low_word(atr_shift_right_logical(x, atri_splat(x, 32))); }

static atr_value joined(atr_value low, atr_value high) {
    atr_value wide = atr_convert(high, ATR_U64);
    return atr_or(atr_convert(low, ATR_U64), atr_shift_left(wide, atri_splat(wide, 32)));
}

static atr_value counting(atr_value from, int64_t count) {
    return atr_add(from, atr_iota(from->graph, ATR_U64, ATR_DIMS(count), 0));
}

/* The first `count` elements of the vectors, taken `run` at a time from each in turn. */
static atr_value interleave(atr_values vectors, int64_t run, int64_t count) {
    atr_value columns[4];
    for (int i = 0; i < vectors.count; i++)
        columns[i] = atr_reshape(vectors.at[i], ATR_DIMS(atri_dim(vectors.at[i], 0) / run, run));
    atr_value all = atr_concatenate((atr_values){vectors.count, columns}, 1);
    return atr_slice(atr_reshape(all, ATR_DIMS(all->shape->elements)), ATR_DIMS(0), ATR_DIMS(count), ATR_DIMS(1));
}

/* Threefry 2x32, with 20 rounds. */
static void threefry(atr_value key, atr_value count, atr_value x[2]) {
    static const int rotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
    atr_value keys[] = {low_word(key), high_word(key), NULL};
    keys[2] = atr_xor(atr_xor(keys[0], keys[1]), atri_splat(keys[0], 0x1BD11BDA));
    x[0] = atr_add(low_word(count), keys[0]);
    x[1] = atr_add(high_word(count), keys[1]);
    for (int round = 0; round < 20; round++) {
        int left = rotations[round % 8], injection = round / 4 + 1;
        x[0] = atr_add(x[0], x[1]);
        x[1] = atr_xor(x[0], atr_or(atr_shift_left(x[1], atri_splat(x[1], left)),
                                    atr_shift_right_logical(x[1], atri_splat(x[1], 32 - left))));
        if (round % 4 < 3) continue;
        x[0] = atr_add(x[0], keys[injection % 3]);
        x[1] = atr_add(x[1], plus(keys[(injection + 1) % 3], injection));
    }
}

/* Philox 4x32, with 10 rounds. */
static void philox(atr_value key, atr_value x[4]) {
    atr_value keys[] = {low_word(key), high_word(key)};
    for (int round = 0; round < 10; round++) {
        atr_value first = atr_mul(atr_convert(x[0], ATR_U64), atr_scalar(key->graph, ATR_U64, 0xD2511F53));
        atr_value second = atr_mul(atr_convert(x[2], ATR_U64), atr_scalar(key->graph, ATR_U64, 0xCD9E8D57));
        x[0] = atr_xor(atr_xor(high_word(second), x[1]), keys[0]);
        x[1] = low_word(second);
        x[2] = atr_xor(atr_xor(high_word(first), x[3]), keys[1]);
        x[3] = low_word(first);
        keys[0] = plus(keys[0], 0x9E3779B9);
        keys[1] = plus(keys[1], 0xBB67AE85);
    }
}

/* A count's two words are neighbours along one axis: the first of even size, or else the longest. */
static atr_value draw_threefry(atr_value state[3], atr_dims dims, bool wide) {
    int axis = 0;
    for (int i = 1; i < dims.count && dims.at[axis] % 2; i++)
        if (dims.at[i] % 2 == 0 || dims.at[i] > dims.at[axis]) axis = i;
    atr_dims counts = dims;
    counts.at[axis] = wide ? dims.at[axis] : (dims.at[axis] + 1) / 2;
    int64_t count = atri_dims_product(&counts);
    atr_value x[2];
    threefry(state[0], counting(state[1], count), x);
    state[1] = plus(state[1], count);
    if (wide) return joined(x[0], x[1]);
    counts.at[axis] *= 2;
    atr_value all = interleave((atr_values){2, x}, max64(atri_dims_strides(&dims).at[axis], 1), 2 * count);
    return atr_slice(atr_reshape(all, counts), atri_dims_fill(dims.count, 0), dims, atri_dims_fill(dims.count, 1));
}

static atr_value with_carry(atr_value high, atr_value low, atr_value old_low) {
    return atr_add(high, atr_convert(atr_compare(low, ATR_LT, old_low), ATR_U64));
}

/* The counter has 128 bits. */
static atr_value draw_philox(atr_value state[3], atr_dims dims, bool wide) {
    int64_t elements = atri_dims_product(&dims), each = wide ? 2 : 4, count = (elements + each - 1) / each;
    atr_value low = counting(state[1], count), high = with_carry(state[2], low, state[1]);
    atr_value x[] = {low_word(low), high_word(low), low_word(high), high_word(high)}, next = plus(state[1], count);
    philox(state[0], x);
    state[2] = with_carry(state[2], next, state[1]);
    state[1] = next;
    return interleave(wide ? ATR_VALUES(joined(x[0], x[1]), joined(x[2], x[3])) : (atr_values){4, x}, 1, elements);
}

atr_value atri_random_bits(atr_value state, atri_generator generator, const atri_shape *wanted) {
    int length = atri_type(state) == ATR_U64 && atri_rank(state) == 1 ? (int)min64(atri_dim(state, 0), 4) : 0;
    ATRI_REQUIRE(length == 2 || (length == 3 && generator != ATRI_THREEFRY),
                 "expected a state of u64[2], or for Philox u64[3], given %s",
                 atri_shape_text(state->graph, state->shape));
    if (!atri_is(wanted->type, ATRI_INTEGER)) atri_fail(ATR_UNSUPPORTED, "only integers are supported as its result");
    atr_value words[3]; /* in a state of two, the key is also the counter's upper half */
    for (int i = 0; i < 3; i++)
        words[i] = atr_slice(state, ATR_DIMS(i % length), ATR_DIMS(i % length + 1), ATR_DIMS(1));
    atr_dims dims = wanted->dims.count ? wanted->dims : ATR_DIMS(1);
    bool wide = atri_type_bits(wanted->type) == 64;
    atr_value bits = (generator == ATRI_THREEFRY ? draw_threefry : draw_philox)(words, dims, wide);
    return atr_tuple(state->graph, ATR_VALUES(atr_concatenate((atr_values){length, words}, 0),
                                              atr_reshape(atri_as_type(bits, wanted->type), wanted->dims)));
}
