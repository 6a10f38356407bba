/* Random arguments, runs between guard pages, and comparison. Sanitizers cannot see generated code; guard pages can. */
#include "tests/support/harness.h"

#include "ir/attrs.h"
#include "ir/scalar.h"

#include <math.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static tensors zeros(const atr_program *program, int count, atr_shape (*shape)(const atr_program *, int)) {
    tensors all = {count, ATRI_NEW(&test_arena, atr_shape, count), ATRI_NEW(&test_arena, void *, count)};
    for (int i = 0; i < count; i++) {
        all.shapes[i] = shape(program, i);
        all.at[i] = atri_alloc(&test_arena, all.shapes[i].bytes, 1);
    }
    return all;
}

/* SplitMix64. */
uint64_t next_random(uint64_t *state) {
    uint64_t bits = *state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

int64_t random_between(uint64_t *state, int64_t low, int64_t high) {
    return low + (int64_t)(next_random(state) % (uint64_t)max64(high - low + 1, 1));
}

atr_dims random_shuffle(uint64_t *state, atr_dims list) {
    for (int i = list.count - 1; i > 0; i--) {
        int64_t other = random_between(state, 0, i), value = list.at[other];
        list.at[other] = list.at[i];
        list.at[i] = value;
    }
    return list;
}

static double random_element(atr_type type, uint64_t *state) {
    double unit = ldexp((double)(next_random(state) >> 11), -53);
    if (atri_is(type, ATRI_FLOAT)) return 2 * unit - 1;
    if (type == ATR_PRED) return floor(2 * unit);
    return floor(16 * unit) - (atri_is(type, ATRI_SIGNED) ? 8 : 0);
}

tensors random_arguments(const atr_program *program, uint64_t seed) {
    tensors all = zeros(program, atr_argument_count(program), atr_argument_shape);
    for (int i = 0; i < all.count; i++) {
        atr_type type = all.shapes[i].type;
        for (size_t at = 0; at < all.shapes[i].bytes; at += atr_type_size(type))
            atri_write_double(type, (char *)all.at[i] + at, random_element(type, &seed));
    }
    return all;
}

typedef struct mapping {
    char *start;
    size_t bytes;
} mapping;

static void unmap(void *resource) {
    mapping *m = resource;
    munmap(m->start, m->bytes);
}

/* A read-only copy of `contents`, or without them a buffer of set bits, which are NaN in every float type. */
static void *guarded(atri_arena *arena, const void *contents, size_t bytes, bool at_end) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), inner = (bytes + page - 1) / page * page;
    mapping *m = ATRI_NEW(arena, mapping, 1);
    m->bytes = inner + 2 * page;
    m->start = mmap(NULL, m->bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ck_assert(m->start != MAP_FAILED && !mprotect(m->start + page, inner, PROT_READ | PROT_WRITE));
    *atri_defer(arena, unmap) = m;
    memset(m->start + page, 0xff, inner);
    char *buffer = m->start + page + (at_end ? inner - bytes : 0);
    if (contents) {
        memcpy(buffer, contents, bytes);
        mprotect(m->start + page, inner, PROT_READ);
    }
    return buffer;
}

static tensors run_guarded(const atr_program *program, tensors arguments, const atr_run_options *options, bool at_end) {
    ck_assert_int_eq(arguments.count, atr_argument_count(program));
    atri_arena arena = {0};
    tensors results = zeros(program, atr_result_count(program), atr_result_shape);
    const void **in = ATRI_NEW(&arena, const void *, arguments.count);
    void **out = ATRI_NEW(&arena, void *, results.count);
    for (int i = 0; i < arguments.count; i++)
        in[i] = guarded(&arena, arguments.at[i], atr_argument_shape(program, i).bytes, at_end);
    for (int i = 0; i < results.count; i++) out[i] = guarded(&arena, NULL, results.shapes[i].bytes, at_end);
    void *workspace = guarded(&arena, NULL, atr_workspace_size(program, options), at_end);
    atr_error error;
    ck_assert_msg(!atr_run(program, in, out, workspace, options, &error), "%s", error.message);
    for (int i = 0; i < results.count; i++) memcpy(results.at[i], out[i], results.shapes[i].bytes);
    atri_arena_free(&arena);
    return results;
}

tensors run_once(const atr_program *program, tensors arguments, const atr_run_options *options) {
    return run_guarded(program, arguments, options, true);
}

tensors run(const atr_program *program, tensors arguments) {
    tensors results = run_guarded(program, arguments, NULL, false);
    assert_same_bits("a second run", run_once(program, arguments, NULL), results);
    return results;
}

static double tolerance(atr_type type) {
    return type == ATR_F64 ? 1e-12 : type == ATR_F32 ? 2e-5 : type == ATR_F16 ? 2e-3 : 1.6e-2;
}

static double largest_finite(atr_shape shape, const char *data) {
    double largest = 0;
    for (size_t at = 0; at < shape.bytes; at += atr_type_size(shape.type)) {
        double size = fabs(atri_read_double(shape.type, data + at));
        if (isfinite(size) && size > largest) largest = size;
    }
    return largest;
}

/* A negative slack asks for equal bits. */
static void compare(const char *what, tensors actual, tensors expected, double slack) {
    ck_assert_int_eq(actual.count, expected.count);
    for (int i = 0; i < expected.count; i++) {
        atr_shape shape = expected.shapes[i];
        ck_assert_msg(actual.shapes[i].type == shape.type && actual.shapes[i].bytes == shape.bytes,
                      "%s: result %d has another shape", what, i);
        const char *got = actual.at[i], *wanted = expected.at[i];
        bool inexact = slack >= 0 && atri_is(shape.type, ATRI_FLOAT);
        double allowed = inexact ? slack * tolerance(shape.type) * largest_finite(shape, wanted) : 0;
        size_t size = atr_type_size(shape.type);
        for (size_t at = 0; at < shape.bytes; at += size) {
            if (!memcmp(got + at, wanted + at, size)) continue;
            double a = atri_read_double(shape.type, got + at), b = atri_read_double(shape.type, wanted + at);
            if (inexact && (fabs(a - b) <= allowed || (isnan(a) && isnan(b)))) continue;
            ck_abort_msg("%s: element %zu of result %d is %.17g, not %.17g", what, at / size, i, a, b);
        }
    }
}

void assert_close(const char *what, tensors actual, tensors expected, double slack) {
    compare(what, actual, expected, slack);
}

void assert_same_bits(const char *what, tensors actual, tensors expected) { compare(what, actual, expected, -1); }
