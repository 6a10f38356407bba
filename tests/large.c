/* Tensors past 2^31 elements and 2^32 bytes. Each is one image, zero but for a few patches of small integers: a
 * page that is only read takes no memory, and the right results are quick to work out around the patches. */
#include "ir/scalar.h"
#include "tests/support/harness.h"
#include "tests/support/layers.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/mman.h>

/* The last patches lie wholly past element 2^31. */
enum { HEIGHT = 16601, WIDTH = 16387, FEATURES = 8, PATCHES = 256, TAPS = 9 };
static const int64_t PIXELS = (int64_t)HEIGHT * WIDTH;

static atr_type type = ATR_F16; /* of every tensor in this test, which has a process of its own */

/* The end of the process unmaps it. Huge pages only save time, where all of it will be written. */
static char *zeros(size_t bytes, int advice) {
    void *start = mmap(NULL, bytes + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    ck_assert(start != MAP_FAILED);
    (void)madvise(start, bytes, advice);
    return start;
}

static size_t bytes_of(int64_t elements) { return (size_t)elements * atr_type_size(type); }
static double get(const char *tensor, int64_t index) { return atri_read_double(type, tensor + bytes_of(index)); }

static void fill(char *start, int count, uint64_t *state) {
    static const double values[] = {-2, -1, 1, 2};
    for (int i = 0; i < count; i++) atri_write_double(type, start + bytes_of(i), values[next_random(state) % 4]);
}

/* The pixel that a tap of a 3x3 window around `pixel` reads, or -1 in the padding. */
static int64_t neighbour(int64_t pixel, int tap) {
    int64_t row = pixel / WIDTH + tap / 3 - 1, column = pixel % WIDTH + tap % 3 - 1;
    return row < 0 || row >= HEIGHT || column < 0 || column >= WIDTH ? -1 : row * WIDTH + column;
}

typedef ATRI_LIST(int64_t) pixels;

/* They start with the first pixel and end with the very last. */
static pixels patches(void) {
    pixels all = {0};
    for (int i = 0; i < PATCHES * TAPS; i++) {
        int64_t pixel = neighbour((PIXELS - 1) * (i / TAPS) / (PATCHES - 1), i % TAPS);
        if (pixel >= 0) ATRI_PUSH(&test_arena, all, pixel);
    }
    return all;
}

static const char *sparse_image(uint64_t seed) {
    char *image = zeros(bytes_of(PIXELS * FEATURES), MADV_NOHUGEPAGE);
    pixels filled = patches();
    ATRI_EACH (pixel, filled) fill(image + bytes_of(*pixel * FEATURES), FEATURES, &seed);
    return image;
}

static const void *result_of(const atr_graph *graph, const atr_options *options, const void *const *arguments) {
    const atr_program *program = compile(graph, options);
    size_t bytes = atr_result_shape(program, 0).bytes, workspace = atr_workspace_size(program, NULL);
    ck_assert_msg((double)(bytes + workspace) < 14e9, "%zu bytes of workspace", workspace);
    void *result = zeros(bytes, MADV_HUGEPAGE);
    atr_error error;
    ck_assert_msg(!atr_run(program, arguments, &result, zeros(workspace, MADV_HUGEPAGE), NULL, &error), "%s",
                  error.message);
    return result;
}

/* Right results are integers, which Winograd's transforms miss by a little. */
static void expect(const char *result, int64_t index, double value) {
    if (fabs(get(result, index) - value) < 0.25) return;
    ck_abort_msg("element %" PRId64 " is %g, not %g", index, get(result, index), value);
}

/* ---- Convolutions ---- */

typedef struct trial {
    const char *strategy;
    atr_type type;
    int groups;
    int columns; /* of the kernel: 3, or just the middle one */
} trial;

/* Each is a form in which its strategy makes at most one whole copy of an image, so that it fits in 14 GB. */
static const trial trials[] = {
    {"sliding", ATR_F16, FEATURES, 3},
    {"direct", ATR_F32, 1, 1},
    {"im2col", ATR_F16, 2, 1},
    {"winograd", ATR_F16, 1, 3},
};

/* Where the weight from feature `in` to feature `out` is in the filter, or -1 if there is none. */
static int weight_index(const trial *t, int tap, int in, int out) {
    int group = FEATURES / t->groups;
    if ((t->columns == 1 && tap % 3 != 1) || in / group != out / group) return -1;
    if (t->columns == 1) tap /= 3;
    return (tap * group + in % group) * FEATURES + out;
}

/* An element of y from x or, backward, of dx from dy. */
static double convolved(const char *image, const char *w, const trial *t, bool backward, int64_t pixel, int to) {
    double sum = 0;
    for (int tap = 0; tap < TAPS; tap++) {
        int64_t source = neighbour(pixel, backward ? TAPS - 1 - tap : tap);
        for (int from = 0; source >= 0 && from < FEATURES; from++) {
            int at = weight_index(t, tap, backward ? to : from, backward ? from : to);
            if (at >= 0) sum += get(image, source * FEATURES + from) * get(w, at);
        }
    }
    return sum;
}

static void check_filter_gradient(const char *dw, const char *x, const char *dy, const trial *t) {
    pixels filled = patches();
    for (int i = 0; i < TAPS * FEATURES * FEATURES; i++) {
        int tap = i / FEATURES / FEATURES, in = i / FEATURES % FEATURES, out = i % FEATURES;
        if (weight_index(t, tap, in, out) < 0) continue;
        double sum = 0;
        ATRI_EACH (pixel, filled) {
            int64_t source = neighbour(*pixel, tap);
            if (source >= 0) sum += get(x, source * FEATURES + in) * get(dy, *pixel * FEATURES + out);
        }
        expect(dw, weight_index(t, tap, in, out), sum);
    }
}

START_TEST(a_pass_reaches_the_last_element) {
    const trial *t = &trials[_i / 3];
    int pass = 1 << _i % 3;
    type = t->type;
    layer l = {1,   {HEIGHT, WIDTH}, FEATURES, FEATURES, {3, t->columns}, {.padding = ATR_SAME, .groups = t->groups},
               type};
    atr_graph *graph = layer_graph(l, pass);
    /* To compute a filter, `direct` packs dy in whole vectors, and wide ones would double it. */
    bool packs_dy = pass == FILTER_GRADIENT && !strcmp(t->strategy, "direct");
    const atr_options *options = ATR_OPTIONS(.strategy = t->strategy, .cpu = packs_dy ? BASELINE_CPU : NULL);
    ASSERT_CONTAINS(print(graph, ATR_SCHEDULE, options), "(forced)");

    char *w = zeros(bytes_of(TAPS * FEATURES * FEATURES), MADV_NORMAL);
    fill(w, TAPS * FEATURES * FEATURES, &(uint64_t){1});
    const char *x = sparse_image(2), *dy = sparse_image(3);
    const char *result = result_of(graph, options, (const void *[]){x, w, dy});
    if (pass == FILTER_GRADIENT) {
        check_filter_gradient(result, x, dy, t);
        return;
    }
    pixels filled = patches();
    ATRI_EACH (pixel, filled)
        for (int i = 0; i < FEATURES; i++)
            expect(result, *pixel * FEATURES + i,
                   convolved(pass == FORWARD ? x : dy, w, t, pass != FORWARD, *pixel, i));
}

/* ---- Loops, on the image as a matrix with one row for each of its own ---- */

enum { COLUMNS = WIDTH * FEATURES };

static atr_value matrix(atr_graph *graph) { return atr_parameter(graph, type, ATR_DIMS(HEIGHT, COLUMNS)); }

START_TEST(a_map_and_a_transpose_reach_the_last_element) {
    bool transposes = _i;
    atr_graph *graph = new_graph();
    atr_value y = atr_add(matrix(graph), atr_scalar(graph, type, 3));
    atr_return(graph, ATR_VALUES(transposes ? atr_transpose(y, ATR_DIMS(1, 0)) : y));
    const char *x = sparse_image(1), *result = result_of(graph, NULL, (const void *[]){x});
    pixels filled = patches();
    ATRI_EACH (pixel, filled)
        for (int64_t i = *pixel * FEATURES; i < (*pixel + 1) * FEATURES; i++)
            expect(result, transposes ? i % COLUMNS * HEIGHT + i / COLUMNS : i, get(x, i) + 3);
}

/* Down the columns, along the rows, or of everything. */
START_TEST(a_sum_reaches_the_last_element) {
    static double sums[COLUMNS];
    atr_graph *graph = new_graph();
    atr_return(graph, ATR_VALUES(atr_sum(matrix(graph), _i < 2 ? ATR_DIMS(_i) : ATR_DIMS(0, 1))));
    const char *x = sparse_image(1), *result = result_of(graph, NULL, (const void *[]){x});
    pixels filled = patches();
    ATRI_EACH (pixel, filled)
        for (int64_t i = *pixel * FEATURES; i < (*pixel + 1) * FEATURES; i++)
            sums[(int64_t[]){i % COLUMNS, i / COLUMNS, 0}[_i]] += get(x, i);
    for (int i = 0; i < (int[]){COLUMNS, HEIGHT, 1}[_i]; i++) expect(result, i, sums[i]);
}

static void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_pass_reaches_the_last_element, 0, 3 * ATRI_LENGTH(trials));
    tcase_add_loop_test(tests, a_map_and_a_transpose_reach_the_last_element, 0, 2);
    tcase_add_loop_test(tests, a_sum_reaches_the_last_element, 0, 3);
}

int main(void) { return run_suite("large", add_tests); }
