/* atrous: a graph compiler for convolutions and their gradients, on CPUs.
 *
 * Build or parse a graph, compile it, and run the program on buffers that you own. Tensors are dense and row-major.
 * A function that can fail takes an `atr_error *` last, which may be NULL. Nothing here prints, exits or aborts.
 * An option struct starts with its own size, and zero means the default in every other field; NULL means all defaults.
 */
#ifndef ATROUS_H
#define ATROUS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define ATR_API __attribute__((visibility("default")))

ATR_API const char *atr_version(void);

/* ---- Errors ---- */

typedef enum atr_status {
    ATR_OK = 0,
    ATR_INVALID = 1,     /* the input is wrong */
    ATR_UNSUPPORTED = 2, /* the input may be right, but atrous does not take it */
    ATR_OUT_OF_MEMORY = 3,
    ATR_IO = 4,
    ATR_INTERNAL = 5, /* a fault in atrous */
    ATR_CANCELLED = 6 /* by the `progress` of atr_options */
} atr_status;

typedef struct atr_error {
    atr_status status;
    char message[1020];
} atr_error;

/* ---- Types and shapes ---- */

typedef enum atr_type {
    ATR_NO_TYPE = 0,
    ATR_PRED = 1, /* one byte, 0 or 1 */
    ATR_S8 = 2,
    ATR_S16 = 3,
    ATR_S32 = 4,
    ATR_S64 = 5,
    ATR_U8 = 6,
    ATR_U16 = 7,
    ATR_U32 = 8,
    ATR_U64 = 9,
    ATR_F16 = 10,
    ATR_BF16 = 11,
    ATR_F32 = 12,
    ATR_F64 = 13,
    ATR_TUPLE = 14
} atr_type;

ATR_API const char *atr_type_name(atr_type type);
ATR_API size_t atr_type_size(atr_type type);

#define ATR_MAX_RANK 16

/* A short list of integers: sizes, axes or offsets. */
typedef struct atr_dims {
    int count;
    int64_t at[ATR_MAX_RANK];
} atr_dims;

typedef struct atr_shape {
    atr_type type;
    atr_dims dims;
    size_t bytes;
} atr_shape;

/* ---- Graphs ---- */

typedef struct atr_graph atr_graph;

/* A node, owned by its graph. A builder call that fails records the graph's first error and returns NULL, and a call
 * that is given NULL returns NULL. So build without checking: whatever takes the graph next reports that error. */
typedef const struct atr_node *atr_value;

typedef struct atr_values {
    int count;
    const atr_value *at;
} atr_values;

/* Literals, which last to the end of their block. Those for C++20 are at the end of this file. */
#ifndef __cplusplus
#define ATR_COUNT(type, ...) ((int)(sizeof((type[]){__VA_ARGS__}) / sizeof(type)))
#define ATR_DIMS(...) ((atr_dims){ATR_COUNT(int64_t, __VA_ARGS__), {__VA_ARGS__}})
#define ATR_NO_DIMS ((atr_dims){0, {0}})
#define ATR_VALUES(...) ((atr_values){ATR_COUNT(atr_value, __VA_ARGS__), (atr_value[]){__VA_ARGS__}})
#define ATR_STRUCT(type, ...) (&(type){.size = sizeof(type), __VA_ARGS__})
#endif

ATR_API atr_graph *atr_graph_new(void);
ATR_API void atr_graph_free(atr_graph *graph);

/* Reads HLO or StableHLO text, told apart by content. `filename` is for messages, and may be NULL. */
ATR_API atr_graph *atr_parse(const char *text, size_t size, const char *filename, atr_error *error);

typedef struct atr_parse_options {
    size_t size;
    const char *filename;
    const char *entry; /* the function to take; the default is HLO's ENTRY, or @main, or the only public one */
} atr_parse_options;
#define ATR_PARSE(...) ATR_STRUCT(atr_parse_options, __VA_ARGS__)

ATR_API atr_graph *atr_parse_with(const char *text, size_t size, const atr_parse_options *options, atr_error *error);

/* Sets the graph's results. */
ATR_API void atr_return(atr_graph *graph, atr_values results);

/* Names the arguments and results of a graph that has results, for the header of an object file. Each list has an entry
 * for each tensor, with tuples flattened. A list or an entry may be NULL. */
ATR_API void atr_set_names(atr_graph *graph, const char *const *arguments, const char *const *results);

/* Reports the graph's first error, or that it has no results yet. */
ATR_API atr_status atr_verify(const atr_graph *graph, atr_error *error);

ATR_API atr_shape atr_shape_of(atr_value value);

/* Parameters are numbered in the order of these calls. */
ATR_API atr_value atr_parameter(atr_graph *graph, atr_type type, atr_dims dims);
ATR_API atr_value atr_constant(atr_graph *graph, atr_type type, atr_dims dims, const void *data);
ATR_API atr_value atr_scalar(atr_graph *graph, atr_type type, double value);
ATR_API atr_value atr_iota(atr_graph *graph, atr_type type, atr_dims dims, int axis);

/* ---- Convolutions ---- */

typedef enum atr_padding { ATR_VALID = 0, ATR_SAME = 1, ATR_EXPLICIT = 2 } atr_padding;

/* ATR_HIGHEST asks for the definition's own sums, as `exact` does, in one convolution or dot and in its gradients. */
enum { ATR_DEFAULT_PRECISION = 0, ATR_HIGHEST = 1 };

typedef struct atr_conv_options {
    size_t size;
    int64_t strides[3], dilations[3]; /* one for each spatial axis; 0 means 1 */
    int64_t low[3], high[3];          /* for ATR_EXPLICIT */
    atr_padding padding;
    int channels_first;
    int64_t groups;
    int64_t precision;
} atr_conv_options;
#define ATR_CONV(...) ATR_STRUCT(atr_conv_options, __VA_ARGS__)

/* The filter is [kernel..., in / groups, out]. */
ATR_API atr_value atr_conv(atr_value x, atr_value w, const atr_conv_options *options);
ATR_API atr_value atr_conv_backprop_input(atr_value w, atr_value dy, atr_dims x_dims, const atr_conv_options *options);
ATR_API atr_value atr_conv_backprop_filter(atr_value x, atr_value dy, atr_dims w_dims, const atr_conv_options *options);

/* The filter is [kernel..., in, multiplier]. */
ATR_API atr_value atr_depthwise_conv(atr_value x, atr_value w, const atr_conv_options *options);
ATR_API atr_value atr_depthwise_conv_backprop_input(atr_value w, atr_value dy, atr_dims x_dims,
                                                    const atr_conv_options *options);
ATR_API atr_value atr_depthwise_conv_backprop_filter(atr_value x, atr_value dy, atr_dims w_dims,
                                                     const atr_conv_options *options);

/* One entry for each axis that the window moves along. A stride or dilation of 0 means 1. */
typedef struct atr_window {
    size_t size;
    int64_t dims[ATR_MAX_RANK]; /* a convolution takes these from its rhs instead */
    int64_t strides[ATR_MAX_RANK], low[ATR_MAX_RANK], high[ATR_MAX_RANK];
    int64_t lhs_dilations[ATR_MAX_RANK], rhs_dilations[ATR_MAX_RANK];
    bool reversed[ATR_MAX_RANK];
} atr_window;
#define ATR_WINDOW(...) ATR_STRUCT(atr_window, __VA_ARGS__)

typedef struct atr_convolution_options {
    size_t size;
    int64_t feature_groups, batch_groups;
    atr_type type; /* of the result; the default is the operands' */
    int64_t precision;
} atr_convolution_options;
#define ATR_CONVOLUTION(...) ATR_STRUCT(atr_convolution_options, __VA_ARGS__)

/* XLA's ConvGeneralDilated. `labels` is as in HLO text: "b01f_01io->b01f". */
ATR_API atr_value atr_convolution(atr_value lhs, atr_value rhs, const char *labels, const atr_window *window,
                                  const atr_convolution_options *options);

typedef struct atr_dot_options {
    size_t size;
    atr_dims lhs_contracting, rhs_contracting, lhs_batch, rhs_batch;
    atr_type type; /* of the result; the default is the operands' */
    int64_t precision;
} atr_dot_options;
#define ATR_DOT(...) ATR_STRUCT(atr_dot_options, __VA_ARGS__)

/* Without options, contracts the last axis of lhs with the first of rhs. */
ATR_API atr_value atr_dot(atr_value lhs, atr_value rhs, const atr_dot_options *options);

/* ---- Elementwise ops. Operands of different shapes broadcast as in NumPy. ---- */

ATR_API atr_value atr_abs(atr_value x);
ATR_API atr_value atr_cbrt(atr_value x);
ATR_API atr_value atr_ceil(atr_value x);
ATR_API atr_value atr_clz(atr_value x);
ATR_API atr_value atr_cos(atr_value x);
ATR_API atr_value atr_erf(atr_value x);
ATR_API atr_value atr_erfc(atr_value x);
ATR_API atr_value atr_erf_inv(atr_value x);
ATR_API atr_value atr_exp(atr_value x);
ATR_API atr_value atr_expm1(atr_value x);
ATR_API atr_value atr_floor(atr_value x);
ATR_API atr_value atr_is_finite(atr_value x);
ATR_API atr_value atr_log(atr_value x);
ATR_API atr_value atr_log1p(atr_value x);
ATR_API atr_value atr_logistic(atr_value x);
ATR_API atr_value atr_neg(atr_value x);
ATR_API atr_value atr_not(atr_value x);
ATR_API atr_value atr_popcount(atr_value x);
ATR_API atr_value atr_round(atr_value x); /* halves go away from zero */
ATR_API atr_value atr_round_even(atr_value x);
ATR_API atr_value atr_rsqrt(atr_value x);
ATR_API atr_value atr_sign(atr_value x);
ATR_API atr_value atr_sin(atr_value x);
ATR_API atr_value atr_sqrt(atr_value x);
ATR_API atr_value atr_square(atr_value x);
ATR_API atr_value atr_stop_gradient(atr_value x);
ATR_API atr_value atr_tan(atr_value x);
ATR_API atr_value atr_tanh(atr_value x);

ATR_API atr_value atr_add(atr_value a, atr_value b);
ATR_API atr_value atr_and(atr_value a, atr_value b);
ATR_API atr_value atr_atan2(atr_value a, atr_value b);
ATR_API atr_value atr_div(atr_value a, atr_value b);
ATR_API atr_value atr_max(atr_value a, atr_value b);
ATR_API atr_value atr_min(atr_value a, atr_value b);
ATR_API atr_value atr_mul(atr_value a, atr_value b);
ATR_API atr_value atr_or(atr_value a, atr_value b);
ATR_API atr_value atr_pow(atr_value a, atr_value b);
ATR_API atr_value atr_rem(atr_value a, atr_value b);
ATR_API atr_value atr_shift_left(atr_value a, atr_value b);
ATR_API atr_value atr_shift_right_arithmetic(atr_value a, atr_value b);
ATR_API atr_value atr_shift_right_logical(atr_value a, atr_value b);
ATR_API atr_value atr_sub(atr_value a, atr_value b);
ATR_API atr_value atr_xor(atr_value a, atr_value b);

typedef enum atr_direction { ATR_EQ = 0, ATR_NE = 1, ATR_LT = 2, ATR_LE = 3, ATR_GT = 4, ATR_GE = 5 } atr_direction;

ATR_API atr_value atr_compare(atr_value a, atr_direction direction, atr_value b);
ATR_API atr_value atr_compare_total(atr_value a, atr_direction direction, atr_value b); /* IEEE 754's total order */
ATR_API atr_value atr_select(atr_value condition, atr_value on_true, atr_value on_false);
ATR_API atr_value atr_clamp(atr_value low, atr_value x, atr_value high);
ATR_API atr_value atr_convert(atr_value x, atr_type type);
ATR_API atr_value atr_bitcast(atr_value x, atr_type type);
ATR_API atr_value atr_reduce_precision(atr_value x, int exponent_bits, int mantissa_bits);

/* ---- Data movement ---- */

/* Axis i of x becomes axis axes[i] of the result. */
ATR_API atr_value atr_broadcast(atr_value x, atr_dims dims, atr_dims axes);
ATR_API atr_value atr_reshape(atr_value x, atr_dims dims);
ATR_API atr_value atr_transpose(atr_value x, atr_dims permutation);
ATR_API atr_value atr_reverse(atr_value x, atr_dims axes);
/* `strides` and `interior` may be ATR_NO_DIMS. */
ATR_API atr_value atr_slice(atr_value x, atr_dims starts, atr_dims limits, atr_dims strides);
ATR_API atr_value atr_pad(atr_value x, atr_value fill, atr_dims low, atr_dims high, atr_dims interior);
ATR_API atr_value atr_concatenate(atr_values parts, int axis);
ATR_API atr_value atr_dynamic_slice(atr_value x, atr_values starts, atr_dims sizes);
ATR_API atr_value atr_dynamic_update_slice(atr_value x, atr_value update, atr_values starts);

/* The dimension numbers of gather and scatter. Where StableHLO has two names, gather's is first. */
typedef struct atr_indexing {
    size_t size;
    atr_dims window;           /* offset_dims, update_window_dims */
    atr_dims collapsed;        /* collapsed_slice_dims, inserted_window_dims */
    atr_dims index_map;        /* start_index_map, scatter_dims_to_operand_dims */
    atr_dims operand_batching; /* operand_batching_dims, input_batching_dims */
    atr_dims index_batching;   /* start_indices_batching_dims, scatter_indices_batching_dims */
    int64_t index_vector_dim;
} atr_indexing;
#define ATR_INDEXING(...) ATR_STRUCT(atr_indexing, __VA_ARGS__)

ATR_API atr_value atr_gather(atr_value x, atr_value indices, atr_dims slice_sizes, const atr_indexing *indexing);

/* ---- Ops with a body. A body is a graph of its own, which is copied. Several results come as a tuple. ---- */

ATR_API atr_value atr_scatter(atr_values xs, atr_value indices, atr_values updates, const atr_indexing *indexing,
                              const atr_graph *body);
ATR_API atr_value atr_reduce(atr_values xs, atr_values inits, atr_dims axes, const atr_graph *body);
ATR_API atr_value atr_reduce_window(atr_values xs, atr_values inits, const atr_window *window, const atr_graph *body);
ATR_API atr_value atr_select_and_scatter(atr_value x, atr_value source, atr_value init, const atr_window *window,
                                         const atr_graph *select, const atr_graph *scatter);
ATR_API atr_value atr_sort(atr_values xs, int axis, const atr_graph *less); /* stable */
ATR_API atr_value atr_top_k(atr_value x, int64_t k);                        /* (values, indices), on the last axis */
ATR_API atr_value atr_call(const atr_graph *body, atr_values arguments);
/* Both graphs have one parameter for each value of the state. The result is the last state, as a tuple. */
ATR_API atr_value atr_while(atr_values state, const atr_graph *condition, const atr_graph *body);
/* Calls one branch with `arguments`. A pred picks branch 0 when true. An s32 out of range picks the last. */
ATR_API atr_value atr_conditional(atr_value selector, atr_values arguments, int count,
                                  const atr_graph *const *branches);

ATR_API atr_value atr_tuple(atr_graph *graph, atr_values items);
ATR_API atr_value atr_tuple_element(atr_value tuple, int index);
ATR_API atr_value atr_optimization_barrier(atr_value x);

/* ---- Layers: thin helpers over the ops above ---- */

ATR_API atr_value atr_sum(atr_value x, atr_dims axes);
ATR_API atr_value atr_mean(atr_value x, atr_dims axes);
ATR_API atr_value atr_bias(atr_value x, atr_value bias, int feature_axis);
ATR_API atr_value atr_relu(atr_value x); /* its gradient at 0 is 0 */
/* Pooling reads the strides, dilations, padding and format of `options`. An average leaves padding out. */
ATR_API atr_value atr_max_pool(atr_value x, atr_dims window, const atr_conv_options *options);
ATR_API atr_value atr_average_pool(atr_value x, atr_dims window, const atr_conv_options *options);
/* Normalizes by the batch's own statistics, and returns the tuple (y, mean, variance). */
ATR_API atr_value atr_batch_norm(atr_value x, atr_value scale, atr_value shift, int feature_axis, double epsilon);
/* The transpose of atr_conv with the same filter, so here that is [kernel..., out / groups, in]. */
ATR_API atr_value atr_conv_transpose(atr_value x, atr_value w, const atr_conv_options *options);
/* One loss for each integer label. Classes are on the last axis of `logits`. */
ATR_API atr_value atr_softmax_cross_entropy(atr_value logits, atr_value labels);

/* ---- Differentiation ---- */

/* Adds the gradient of `y` with respect to each of `wrt` to their graph, and stores them in `gradients`.
 * `cotangent` has the shape of y. It may be NULL if y is a scalar. */
ATR_API void atr_gradients(atr_value y, atr_value cotangent, atr_values wrt, atr_value *gradients);

/* A new graph that returns the results of `graph`, then the gradients of result `of` with respect to the parameters
 * numbered in `wrt`. If that result is not a scalar, its cotangent is one more, last, parameter. */
ATR_API atr_graph *atr_grad(const atr_graph *graph, int of, int count, const int *wrt, atr_error *error);

/* ---- Compiling ---- */

typedef struct atr_program atr_program;

typedef enum atr_engine { ATR_JIT = 0, ATR_INTERP = 1 } atr_engine;

/* A result that may be given the same buffer as a parameter of its shape and type. */
typedef struct atr_pair {
    int result, parameter;
} atr_pair;

/* Hears how many of a compile's kernels are done, on the thread that asked for it, up to 20 times a second. The total
 * is 0 until it is known. Returning false cancels the compile. */
typedef bool atr_progress(void *context, int done, int total);

typedef struct atr_options {
    size_t size;
    atr_engine engine;
    int threads;          /* the default is one for each CPU that the affinity mask and the cgroup's quota allow */
    const char *cpu;      /* one of atr_cpu_name(); the default is "native" */
    const char *target;   /* a target triple, for atr_write_object and atr_print; the default is the host's */
    const char *strategy; /* one of atr_strategy_name(), forced wherever it applies */
    const char *cache;    /* a folder in which to keep compiled programs */
    const atr_pair *pairs;
    int pair_count;
    bool no_optimize; /* compile the lowered graph just as it prints */
    bool exact;       /* use no algorithm that changes the arithmetic, such as Winograd's */
    bool draw;        /* atr_print writes a graph stage for Graphviz */
    int cores;        /* how many the plan is cut for; the default is `threads`. It changes no result */
    int fixed_count;
    const int *fixed; /* the arguments that stay the same from run to run, such as a trained model's weights */
    atr_progress *progress;
    void *progress_context;
} atr_options;
#define ATR_OPTIONS(...) ATR_STRUCT(atr_options, __VA_ARGS__)

/* Each returns NULL past the end of its list. */
ATR_API const char *atr_strategy_name(int index);
ATR_API const char *atr_cpu_name(int index);

typedef enum atr_stage {
    ATR_PARSED = 0,
    ATR_LOWERED = 1,
    ATR_OPTIMIZED = 2,
    ATR_SCHEDULE = 3,
    ATR_LLVM = 4,
    ATR_ASM = 5
} atr_stage;

/* Free the text with free(). */
ATR_API char *atr_print(const atr_graph *graph, atr_stage stage, const atr_options *options, atr_error *error);

/* The program does not refer to the graph. It is immutable: any number of threads may run it at once. */
ATR_API atr_program *atr_compile(const atr_graph *graph, const atr_options *options, atr_error *error);
ATR_API void atr_program_free(atr_program *program);

/* Compiles ahead of time, into `path`.o and `path`.h. The object needs only the library atrous-runtime. */
ATR_API atr_status atr_write_object(const atr_graph *graph, const char *path, const atr_options *options,
                                    atr_error *error);

/* The worst entry of a graph's Jacobians. Elements are numbered in row-major order. */
typedef struct atr_gradient_report {
    size_t size;
    int result, parameter;
    int64_t result_element, parameter_element;
    double analytic, reference, error, tolerance;
} atr_gradient_report;

/* Compares the Jacobian of each float result, with respect to each float parameter, with central differences.
 * Without `arguments` it makes up values in [0, 1). The check holds if report->error <= report->tolerance. */
ATR_API atr_status atr_check_gradients(const atr_graph *graph, const void *const *arguments, const atr_options *options,
                                       atr_gradient_report *report, atr_error *error);

/* ---- Running. This part, with the type queries and the version, is also in atrous-runtime. ---- */

/* Arguments and results are numbered in order, with tuples flattened. */
ATR_API int atr_argument_count(const atr_program *program);
ATR_API int atr_result_count(const atr_program *program);
ATR_API atr_shape atr_argument_shape(const atr_program *program, int index);
ATR_API atr_shape atr_result_shape(const atr_program *program, int index);

/* Calls work(argument, i) once for each i below `count`, on any threads and in any order, and waits for them all. */
typedef void atr_parallel_for(void *context, int count, void (*work)(void *argument, int index), void *argument);

/* All that a program computes from its fixed arguments and its constants alone, such as packed filters. */
typedef struct atr_prepared atr_prepared;

typedef struct atr_run_options {
    size_t size;
    atr_parallel_for *parallel_for; /* runs the program on your threads instead of its own */
    void *context;
    double *profile;              /* atr_kernel_count() entries, to which each kernel's seconds are added */
    int threads;                  /* how many threads parallel_for has */
    const atr_prepared *prepared; /* with it, a run ignores the fixed arguments; without, it prepares them itself */
} atr_run_options;
#define ATR_RUN(...) ATR_STRUCT(atr_run_options, __VA_ARGS__)

/* The bytes that one run with these options needs. A workspace needs no alignment and no initial contents. */
ATR_API size_t atr_workspace_size(const atr_program *program, const atr_run_options *options);

/* Buffers need only their element's alignment. A result may overlap nothing but the parameter it was paired with. */
ATR_API atr_status atr_run(const atr_program *program, const void *const *arguments, void *const *results,
                           void *workspace, const atr_run_options *options, atr_error *error);

/* Reads the fixed arguments, ignores the rest, and keeps none; if none is fixed, the list may be NULL. Any number of
 * runs may use the result at once. */
ATR_API atr_prepared *atr_prepare(const atr_program *program, const void *const *arguments,
                                  const atr_run_options *options, atr_error *error);
ATR_API void atr_prepared_free(atr_prepared *prepared);
ATR_API size_t atr_prepared_size(const atr_program *program);
ATR_API bool atr_is_fixed(const atr_program *program, int index);

/* A thread pool to share between programs, or for one compiled ahead of time. Pass atr_pool_for as the parallel_for
 * and the pool as its context. With 0 threads it has the default number, as in atr_options. */
typedef struct atr_pool atr_pool;
ATR_API atr_pool *atr_pool_new(int threads);
ATR_API int atr_pool_threads(const atr_pool *pool);
ATR_API atr_parallel_for atr_pool_for;
ATR_API void atr_pool_free(atr_pool *pool);

/* What a profile's entry stands for. The program owns the strings. */
typedef struct atr_kernel_info {
    size_t size;
    const char *ops, *strategy;
    double flops, bytes; /* of one execution; flops are those of the direct algorithm */
    int64_t tasks;
    const char *kind;         /* such as "depthwise convolution" */
    const char *layer, *line; /* where the user wrote it, such as "stem.conv" and "model.py:12"; or else empty */
} atr_kernel_info;

ATR_API int atr_kernel_count(const atr_program *program);
ATR_API atr_status atr_kernel(const atr_program *program, int index, atr_kernel_info *info, atr_error *error);

/* ---- Profiles. These are not in atrous-runtime. ---- */

/* The times of any number of runs, of any programs, on any threads. It does not refer to the programs. */
typedef struct atr_profile atr_profile;

typedef enum atr_profile_format {
    ATR_SUMMARY = 0, /* at most 20 lines: time by layer and by kind, against this machine's limits */
    ATR_KERNELS = 1, /* a line for each kernel */
    ATR_TRACE = 2    /* JSON, which Perfetto opens */
} atr_profile_format;

ATR_API atr_profile *atr_profile_new(void);
ATR_API void atr_profile_free(atr_profile *profile);
/* atr_run, which also records the run. */
ATR_API atr_status atr_profile_run(atr_profile *profile, const atr_program *program, const void *const *arguments,
                                   void *const *results, void *workspace, const atr_run_options *options,
                                   atr_error *error);
/* No run may be recording meanwhile. The time that it covers starts when it is made, and ends when it is first printed
 * after its last run. The first summary measures the limits. Free the text with free(). */
ATR_API char *atr_profile_print(atr_profile *profile, atr_profile_format format, atr_error *error);

#ifdef __cplusplus
}

#if __INCLUDE_LEVEL__
#pragma GCC system_header /* so that leaving out a field draws no warning */
#endif
extern "C++" {
namespace atr_detail {
/* A temporary dies with its statement, but a pointer to a literal may be kept, as in C. So each use of a macro has a
 * place of its own on each thread. Only a use that recursion nests in itself stays in its temporary. */
template <class T, class Use> class literal {
    static thread_local T place;
    static thread_local int alive;
    T value;
    bool nested;

  public:
    literal(const T &given, Use) : value(given), nested(alive++) { *get() = given; }
    literal(const literal &) = delete;
    ~literal() { alive--; }
    T *get() const { return nested ? const_cast<T *>(&value) : &place; }
    operator T *() const { return get(); }
    T *operator->() const { return get(); }
    T &operator*() const { return *get(); }
};
template <class T, class Use> thread_local T literal<T, Use>::place;
template <class T, class Use> thread_local int literal<T, Use>::alive;

template <int N> struct list {
    atr_value at[N];
    atr_values values() const { return {N, at}; }
};
template <class... T> list<sizeof...(T)> list_of(T... values) { return {{values...}}; }
template <class... T> constexpr atr_dims dims_of(T... sizes) {
    return {sizeof...(T), {static_cast<int64_t>(sizes)...}};
}
template <class T, int N> constexpr int count_of(const T (&)[N]) { return N; }
} // namespace atr_detail
}

#define ATR_COUNT(type, ...) (atr_detail::count_of<type>({__VA_ARGS__}))
#define ATR_DIMS(...) (atr_detail::dims_of(__VA_ARGS__))
#define ATR_NO_DIMS (atr_dims{})
#define ATR_VALUES(...) (atr_detail::literal(atr_detail::list_of(__VA_ARGS__), [] {})->values())
#define ATR_STRUCT(type, ...) (atr_detail::literal(type{.size = sizeof(type), __VA_ARGS__}, [] {}))
#endif
#endif
