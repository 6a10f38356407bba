/* The number of cores that a plan is cut for changes its tasks, and no bit of its results.
 *
 *     test_cores [COUNT]
 *
 * COUNT is the number of random networks, and a third of that of random graphs. */
#include "codegen/target.h"
#include "tests/support/generator.h"
#include "tests/support/layers.h"

#include <stdlib.h>
#include <string.h>

#define SAME .padding = ATR_SAME

static int network_count = 8;

/* The host's vectors; one with AVX-512 and the model of AMX; and one on which even tiny tensors are worth many tasks.
 */
typedef enum machine { NATIVE, WIDE, SLOW } machine;

static const atr_program *compile_on(machine m, const atr_graph *graph, const char *strategy, int cores) {
    const atr_options *options = ATR_OPTIONS(.threads = 1, .cores = cores, .strategy = strategy);
    /* Counts of tasks follow the caches and the rates, so those are not the host's. */
    const atri_target *model = atri_find_target(&test_arena, "skylake-avx512", NULL);
    atri_target target = m == WIDE ? wide_target() : *atri_find_target(&test_arena, NULL, NULL);
    atri_rates rates = *model->rates;
    if (m == SLOW) rates.barrier = 0;
    target.rates = &rates;
    target.amx = m == WIDE ? ATRI_AMX_MODEL : ATRI_NO_AMX;
    target.bf16_dot_rate = m == WIDE ? 2 : 0;
    target.bytes_per_cycle = m == SLOW ? 1.0 / 64 : model->bytes_per_cycle;
    target.reclaims = m == SLOW && !atri_is_arm(&target);
    target.l1_bytes = model->l1_bytes;
    target.l2_bytes = m == SLOW ? 32 << 10 : model->l2_bytes;
    return compile_for(graph, options, &target);
}

static atr_kernel_info kernel_of(const atr_program *program, int index) {
    atr_kernel_info info = {.size = sizeof info};
    ck_assert(!atr_kernel(program, index, &info, NULL));
    return info;
}

/* The fewest tasks that the strategy's main kernels have, or 0 if there is none. */
static int64_t tasks_of(const atr_program *program, const char *strategy) {
    int64_t fewest = 0;
    for (int i = 0; i < atr_kernel_count(program); i++) {
        atr_kernel_info info = kernel_of(program, i);
        if (info.flops > 0 && strstr(info.strategy, strategy) && (!fewest || info.tasks < fewest)) fewest = info.tasks;
    }
    return fewest;
}

/* Zeros make the guards look at suspects. */
static tensors sparse_arguments(const atr_program *program, uint64_t seed) {
    tensors all = random_arguments(program, seed);
    for (int i = 0; i < all.count; i++) {
        size_t size = atr_type_size(all.shapes[i].type);
        for (size_t at = 0; at < all.shapes[i].bytes; at += size)
            if (at / size / 997 % 4 == 1 || next_random(&seed) % 2) memset((char *)all.at[i] + at, 0, size);
    }
    return all;
}

/* Compares the plans for each of `cores`, which ends with 0, with that for one. Returns the last. */
static const atr_program *check_bits(machine m, const atr_graph *graph, const char *strategy, const int *cores) {
    const atr_program *program = compile_on(m, graph, strategy, 1);
    tensors arguments = sparse_arguments(program, 1), expected = run_once(program, arguments, NULL);
    atr_pool *pool = new_pool(3);
    for (; *cores; cores++) {
        const char *what = atri_format(&test_arena, "%s for %d cores", strategy ? strategy : "the graph", *cores);
        program = compile_on(m, graph, strategy, *cores);
        assert_same_bits(what, run(program, arguments), expected);
        assert_same_bits(what, run_once(program, arguments, ATR_RUN(.parallel_for = atr_pool_for, .context = pool)),
                         expected);
        assert_same_bits(what, run_once(program, arguments, ATR_RUN(.parallel_for = run_backwards, .threads = 64)),
                         expected);
    }
    return program;
}

/* Each count is a compile, which a sanitizer makes several times as slow. */
static const int *const all_cores = SANITIZED ? (const int[]){7, 32, 0} : (const int[]){2, 7, 128, 32, 0};

/* Each has few tasks for two cores, and at least 16 in every pass for 32. */
static const struct {
    const char *strategy;
    layer layer;
} layers[] = {
    {"matmul", {1, {7, 7}, 320, 600, {1, 1}}},
    {"matmul", {4, {28, 28}, 144, 20, {1, 1}}},
    {"matmul", {4, {19, 21}, 77, 139, {1, 1}, .type = ATR_BF16}},
    {"matmul", {3, {14, 14}, 96, 200, {1, 1}, {.channels_first = true}}},
    {"direct", {2, {14, 13}, 96, 170, {3, 3}, {SAME, .strides = {2, 2}}}},
    {"direct", {1, {9, 9}, 520, 70, {3, 3}, {SAME}}},   /* a sum in parts */
    {"direct", {16, {4, 4}, 128, 200, {3, 3}, {SAME}}}, /* tiles along the batch */
    {"im2col", {2, {15, 14}, 70, 90, {3, 3}, {SAME}}},
    {"im2col", {1, {30, 30}, 200, 96, {1, 2}, {.groups = 2}, ATR_F64}},
    {"im2col", {2, {17, 15}, 150, 140, {3, 3}, {SAME, .dilations = {12, 9}}}}, /* cropped */
    {"sliding", {1, {14, 14}, 650, 650, {5, 5}, {SAME, .groups = 650}}},
    {"sliding", {2, {60, 62}, 3, 40, {7, 7}, {SAME, .strides = {2, 2}}}},
    {"sliding", {1, {12, 20, 24}, 2, 32, {3, 3, 3}, {SAME}}},
    {"sliding", {1, {14, 14}, 320, 320, {3, 3}, {SAME, .groups = 20}}},
    {"sliding", {1, {3000}, 120, 120, {9}, {SAME, .groups = 30}}},
    {"planes", {1, {28, 28}, 150, 150, {5, 5}, {SAME, .groups = 150, .channels_first = true}}},
    {"planes", {1, {9000}, 20, 10, {11}, {SAME, .channels_first = true}}},
    {"winograd", {1, {7, 7}, 256, 272, {3, 3}, {SAME}}},
    {"winograd", {1, {7, 7}, 256, 256, {3, 3}, {SAME}, .taps_last = true}},
    {"winograd", {3, {27, 29}, 70, 50, {3, 3}, {SAME}, ATR_BF16}},
    {"winograd", {1, {12, 12, 12}, 32, 48, {3, 3, 3}, {SAME}}},
    {"winograd", {2, {20, 20}, 128, 192, {3, 3}, {SAME, .strides = {2, 2}, .groups = 2}}},
    {"winograd", {2, {90, 94}, 3, 64, {7, 7}, {SAME, .strides = {2, 2}}}},
    {"winograd", {8, {14, 14}, 128, 32, {3, 3}, {SAME}}},
    {"winograd", {3, {30, 27}, 72, 100, {3, 3}, {SAME, .channels_first = true}}},
    {"winograd", {3, {1527}, 52, 112, {3}, {SAME, .dilations = {3}, .groups = 2, .channels_first = true}}},
    {"winograd", {1, {500}, 96, 96, {5}, {SAME, .dilations = {2}}}},
    {"fft", {1, {3000}, 300, 300, {101}, {SAME, .groups = 300}}},
    {"fft", {4, {9000}, 1, 250, {201}}},
    {"amx", {2, {14, 14}, 130, 140, {3, 3}, {SAME}, ATR_BF16}},
    {"amx", {3, {12, 12}, 192, 192, {1, 1}}},
};

START_TEST(a_layer_is_divided_and_keeps_its_bits) {
    const char *strategy = layers[_i].strategy;
    machine m = strcmp(strategy, "amx") ? NATIVE : WIDE;
    const atr_program *program = check_bits(m, layer_graph(layers[_i].layer, ALL_PASSES), strategy, all_cores);
    ck_assert_int_ge(tasks_of(program, strategy), 16);
}
END_TEST

START_TEST(a_constant_filter_keeps_its_layout) {
    enum { IN = 96, OUT = 200 };
    static const char *const names[] = {"matmul", "direct", "im2col", "winograd"};
    static float filter[3 * 3 * IN * OUT];
    uint64_t state = 2;
    for (int i = 0; i < ATRI_LENGTH(filter); i++) filter[i] = (float)(next_random(&state) % 201) / 100 - 1;
    atr_graph *graph = new_graph();
    atr_value x = atr_parameter(graph, ATR_F32, ATR_DIMS(1, 14, 14, IN));
    atr_value w = atr_constant(graph, ATR_F32, ATR_DIMS(_i ? 3 : 1, _i ? 3 : 1, IN, OUT), filter);
    atr_return(graph, ATR_VALUES(atr_conv(x, w, ATR_CONV(SAME))));
    ck_assert_int_ge(tasks_of(check_bits(NATIVE, graph, names[_i], all_cores), names[_i]), 16);
}
END_TEST

/* Each is one problem, or a few, and has a kernel of that strategy with at least 16 tasks for 32 cores. */
static const struct {
    const char *strategy, *text;
} modules[] = {
    {"merge-sort", "x = f32[70001] parameter(0)\ni = s32[70001] iota(), iota_dimension=0\n"
                   "ROOT y = (f32[70001], s32[70001]) sort(x, i), dimensions={0}, to_apply=no_order"},
    {"merge-sort", "x = f32[3,20000] parameter(0)\ni = s32[3,20000] parameter(1)\n"
                   "ROOT y = (f32[3,20000], s32[3,20000]) sort(x, i), dimensions={1}, to_apply=no_order"},
    {"merge-sort", "x = f32[300,500] parameter(0)\ni = s32[300,500] parameter(1)\n"
                   "ROOT y = (f32[300,500], s32[300,500]) sort(x, i), dimensions={1}, to_apply=no_order"},
    {"heap", "x = s8[1000003] parameter(0)\nROOT y = (s8[9], s32[9]) topk(x), k=9, largest=true"},
    {"heap", "x = f64[2,400001] parameter(0)\nROOT y = (f64[2,5], s32[2,5]) topk(x), k=5, largest=false"},
    {"scan", "x = f32[50,4100] parameter(0)\nzero = f32[] constant(0)\n"
             "ROOT y = f32[50,4100] reduce-window(x, zero), window={size=50x1 pad=49_0x0_0}, to_apply=add"},
    {"scatter", "x = f32[300,72] parameter(0)\ni = u8[9000,1] parameter(1)\nu = f32[9000,72] parameter(2)\n"
                "ROOT y = f32[300,72] scatter(x, i, u), update_window_dims={1}, inserted_window_dims={0}, "
                "scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=add"},
    {"reduce", "x = f32[300,1100] parameter(0)\nzero = f32[] constant(0)\n"
               "ROOT y = f32[1100] reduce(x, zero), dimensions={0}, to_apply=add"},
    {"transpose", "x = f32[9,130,150] parameter(0)\nROOT y = f32[9,150,130] transpose(x), dimensions={0,2,1}"},
};

START_TEST(other_kernels_are_divided_and_keep_their_bits) {
    const char *text = atri_format(
        &test_arena,
        "HloModule m\nadd {\na = f32[] parameter(0)\nb = f32[] parameter(1)\nROOT c = f32[] add(a, b)\n}\n"
        "no_order {\na = f32[] parameter(0)\nb = f32[] parameter(1)\ni = s32[] parameter(2)\nk = s32[] parameter(3)\n"
        "c = f32[] add(a, a)\nROOT less = pred[] compare(c, b), direction=LT\n}\nENTRY e {\n%s\n}",
        modules[_i].text);
    const atr_program *program = check_bits(NATIVE, parse(text), NULL, all_cores);
    int64_t most = 0;
    for (int i = 0; i < atr_kernel_count(program); i++)
        if (strstr(kernel_of(program, i).strategy, modules[_i].strategy))
            most = max64(most, kernel_of(program, i).tasks);
    ck_assert_int_ge(most, 16);
}
END_TEST

static const char two_loops[] = "HloModule m\nENTRY e {\nx = f32[500,700] parameter(0)\nw = f32[300,200] parameter(1)\n"
                                "y = f32[700,500] transpose(x), dimensions={1,0}\n"
                                "v = f32[200,300] transpose(w), dimensions={1,0}\n"
                                "ROOT t = (f32[700,500], f32[200,300]) tuple(y, v)\n}";

START_TEST(independent_steps_share_a_barrier) {
    atr_graph *graph = parse(two_loops);
    ck_assert_int_eq(atr_kernel_count(compile_on(NATIVE, graph, NULL, 2)), 2);
    ck_assert_int_eq(atr_kernel_count(check_bits(NATIVE, graph, NULL, all_cores)), 1);
}
END_TEST

/* Every core reads all of v. It is read again by the same name, from a loop's state, and after a branch hands it on. */
static const char rereading[] =
    "HloModule m\n"
    "layer {\np = (s32[], f32[600,48], f32[48,48]) parameter(0)\ni = s32[] get-tuple-element(p), index=0\n"
    "x = f32[600,48] get-tuple-element(p), index=1\nv = f32[48,48] get-tuple-element(p), index=2\n"
    "y = f32[600,48] dot(x, v), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n"
    "one = s32[] constant(1)\nj = s32[] add(i, one)\nu = f32[48,48] transpose(v), dimensions={1,0}\n"
    "ROOT t = (s32[], f32[600,48], f32[48,48]) tuple(j, y, u)\n}\n"
    "same {\nROOT p = (s32[], f32[600,48], f32[48,48]) parameter(0)\n}\n"
    "again {\np = (s32[], f32[600,48], f32[48,48]) parameter(0)\ni = s32[] get-tuple-element(p), index=0\n"
    "three = s32[] constant(3)\nROOT c = pred[] compare(i, three), direction=LT\n}\n"
    "ENTRY e {\nx = f32[600,48] parameter(0)\nw = f32[48,48] parameter(1)\nk = s32[] parameter(2)\n"
    "v = f32[48,48] tanh(w)\ny = f32[600,48] dot(x, v), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n"
    "zero = s32[] constant(0)\na = (s32[], f32[600,48], f32[48,48]) tuple(zero, y, v)\n"
    "b = (s32[], f32[600,48], f32[48,48]) while(a), condition=again, body=layer\n"
    "low = pred[] compare(k, zero), direction=LT\nhigh = pred[] not(low)\n"
    "c = (s32[], f32[600,48], f32[48,48]) conditional(low, b, b), true_computation=layer, false_computation=same\n"
    "d = (s32[], f32[600,48], f32[48,48]) conditional(high, c, c), true_computation=layer, false_computation=same\n"
    "f = (s32[], f32[600,48], f32[48,48]) call(d), to_apply=layer\n"
    "ROOT r = f32[600,48] get-tuple-element(f), index=1\n}";

static int reclaims_in(const atr_program *program) {
    int count = 0;
    for (int i = 0; i < atr_kernel_count(program); i++) count += occurrences(kernel_of(program, i).strategy, "reclaim");
    return count;
}

START_TEST(a_broadcast_buffer_is_reclaimed_only_once_it_is_dead) {
    atr_graph *graph = parse(rereading);
    ck_assert_int_eq(reclaims_in(compile_on(SLOW, graph, NULL, 1)), 0);
    const atr_program *program = check_bits(SLOW, graph, NULL, (const int[]){7, 2, 0});
    ck_assert_int_eq(reclaims_in(program) > 0, !atri_is_arm(atri_find_target(&test_arena, NULL, NULL)));
}
END_TEST

START_TEST(a_large_copy_is_in_the_profile) {
    atr_graph *graph = new_graph();
    atr_value large = atr_parameter(graph, ATR_F32, ATR_DIMS(1 << 20));
    atr_return(graph, ATR_VALUES(large, atr_parameter(graph, ATR_F32, ATR_DIMS(8))));
    const atr_program *program = compile_on(NATIVE, graph, NULL, 8);
    ck_assert_int_eq(atr_kernel_count(program), 1);
    atr_kernel_info info = kernel_of(program, 0);
    ck_assert_str_eq(info.strategy, "copy");
    ck_assert(info.tasks == 8 && info.bytes == 8 << 20);
    double seconds = 0;
    run_once(program, random_arguments(program, 1), ATR_RUN(.profile = &seconds));
    ck_assert(seconds > 0);
}
END_TEST

typedef struct network {
    atr_graph *graph;
    uint64_t random;
    bool channels_first;
    int count;
    atr_value weights[16];
} network;

static atr_value weight(network *n, atr_dims dims) {
    return n->weights[n->count++] = atr_parameter(n->graph, ATR_F32, dims);
}

/* A dense, pointwise or depthwise layer, and then a batch norm or the centring of each pixel. */
static atr_value random_block(network *n, atr_value x) {
    int axis = n->channels_first ? 1 : 3;
    int64_t kind = random_between(&n->random, 0, 2), size = kind ? 3 : 1, in = atr_shape_of(x).dims.at[axis];
    int64_t out = kind == 2 ? in : 8 * random_between(&n->random, 1, 12),
            stride = 1 + (next_random(&n->random) % 4 == 0);
    x = atr_conv(
        x, weight(n, ATR_DIMS(size, size, kind == 2 ? 1 : in, out)),
        ATR_CONV(SAME, .strides = {stride, stride}, .groups = kind == 2 ? in : 1, .channels_first = n->channels_first));
    if (next_random(&n->random) % 4 == 0) {
        atr_dims others = n->channels_first ? ATR_DIMS(0, 2, 3) : ATR_DIMS(0, 1, 2);
        return atr_tanh(atr_sub(x, atr_broadcast(atr_mean(x, ATR_DIMS(axis)), atr_shape_of(x).dims, others)));
    }
    atr_value scale = weight(n, ATR_DIMS(out)), shift = weight(n, ATR_DIMS(out));
    return atr_relu(atr_tuple_element(atr_batch_norm(x, scale, shift, axis, 1e-3), 0));
}

/* Its sums follow convolutions as epilogues, and its layers take prologues. */
START_TEST(a_random_training_step_keeps_its_bits) {
    network n = {new_graph(), (uint64_t)_i + 1, _i % 4 == 3};
    int64_t batch = random_between(&n.random, 1, 5), side = random_between(&n.random, 20, 56);
    atr_value x = atr_parameter(n.graph, ATR_F32,
                                n.channels_first ? ATR_DIMS(batch, 8, side, side) : ATR_DIMS(batch, side, side, 8));
    for (int i = 0; i < 3; i++) x = random_block(&n, x);
    atr_value results[1 + ATRI_LENGTH(n.weights)] = {atr_sum(atr_mul(x, x), ATR_DIMS(0, 1, 2, 3))};
    atr_gradients(results[0], NULL, (atr_values){n.count, n.weights}, results + 1);
    atr_return(n.graph, (atr_values){1 + n.count, results});
    check_bits(_i % 2 ? SLOW : NATIVE, n.graph, NULL, (int[]){_i % 3 ? 7 : 128, 32, 0});
}
END_TEST

START_TEST(a_random_graph_keeps_its_bits) {
    check_bits(SLOW, random_graph((uint64_t)_i, true), NULL, (int[]){_i % 3 ? 7 : 128, 32, 0});
}
END_TEST

static void add(TCase *tests) {
    tcase_add_loop_test(tests, a_layer_is_divided_and_keeps_its_bits, 0, ATRI_LENGTH(layers));
    tcase_add_loop_test(tests, a_constant_filter_keeps_its_layout, 0, 4);
    tcase_add_loop_test(tests, other_kernels_are_divided_and_keep_their_bits, 0, ATRI_LENGTH(modules));
    tcase_add_test(tests, independent_steps_share_a_barrier);
    tcase_add_test(tests, a_broadcast_buffer_is_reclaimed_only_once_it_is_dead);
    tcase_add_test(tests, a_large_copy_is_in_the_profile);
    tcase_add_loop_test(tests, a_random_training_step_keeps_its_bits, 0, network_count);
    tcase_add_loop_test(tests, a_random_graph_keeps_its_bits, 0, 3 * network_count);
}

int main(int argc, char **argv) {
    if (argc > 1) network_count = (int)strtol(argv[1], NULL, 10);
    return run_suite("cores", add);
}
