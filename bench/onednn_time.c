/* Times one f32 convolution pass in oneDNN at its best: the faster of its own layouts and channels-last, with no layout
 * conversion counted. It prints the median milliseconds. peers.py builds it, since only the peer has the header. */
#include <dnnl.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define TRY(call) check(call, #call)

enum { MIN_RUNS = 3, MAX_RUNS = 4096 };

typedef struct problem {
    const char *pass;
    double seconds;
    int rank;
    dnnl_dim_t groups;
    dnnl_dims_t x, w, y, stride, gaps, low, high;
} problem;

static dnnl_engine_t engine;

static void check(dnnl_status_t status, const char *call) {
    if (status == dnnl_success) return;
    (void)fprintf(stderr, "failed: %s\n", call);
    exit(EXIT_FAILURE);
}

static double now(void) {
    struct timespec t;
    (void)clock_gettime(CLOCK_MONOTONIC, &t);
    return (double)t.tv_sec + 1e-9 * (double)t.tv_nsec;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static dnnl_memory_desc_t describe(int rank, const dnnl_dims_t dims, dnnl_format_tag_t tag) {
    dnnl_memory_desc_t desc;
    TRY(dnnl_memory_desc_create_with_tag(&desc, rank, dims, dnnl_f32, tag));
    return desc;
}

static dnnl_exec_arg_t filled(const_dnnl_primitive_desc_t pass, int role) {
    const_dnnl_memory_desc_t desc = dnnl_primitive_desc_query_md(pass, dnnl_query_exec_arg_md, role);
    dnnl_memory_t memory;
    float *data;
    TRY(dnnl_memory_create(&memory, desc, engine, DNNL_MEMORY_ALLOCATE)); // NOLINT(performance-no-int-to-ptr)
    TRY(dnnl_memory_get_data_handle(memory, (void **)&data));
    for (size_t i = 0, n = dnnl_memory_desc_get_size(desc) / sizeof *data; i < n; i++)
        data[i] = (float)(i * 2654435761u % 2001) / 1000 - 1;
    return (dnnl_exec_arg_t){role, memory};
}

static dnnl_primitive_t prepare(const problem *p, dnnl_format_tag_t tag, dnnl_exec_arg_t arguments[3]) {
    dnnl_memory_desc_t x = describe(p->rank + 2, p->x, tag), y = describe(p->rank + 2, p->y, tag);
    dnnl_memory_desc_t w = describe(p->rank + 2 + (p->groups > 1), p->w, dnnl_format_tag_any);
    dnnl_primitive_desc_t forward;
    TRY(dnnl_convolution_forward_primitive_desc_create(&forward, engine, dnnl_forward_training, dnnl_convolution_auto,
                                                       x, w, NULL, y, p->stride, p->gaps, p->low, p->high, NULL));
    dnnl_primitive_desc_t pass = forward;
    int roles[3] = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST};
    if (!strcmp(p->pass, "input")) {
        TRY(dnnl_convolution_backward_data_primitive_desc_create(&pass, engine, dnnl_convolution_auto, x, w, y,
                                                                 p->stride, p->gaps, p->low, p->high, forward, NULL));
        roles[0] = DNNL_ARG_DIFF_SRC, roles[2] = DNNL_ARG_DIFF_DST;
    } else if (!strcmp(p->pass, "filter")) {
        TRY(dnnl_convolution_backward_weights_primitive_desc_create(
            &pass, engine, dnnl_convolution_auto, x, w, NULL, y, p->stride, p->gaps, p->low, p->high, forward, NULL));
        roles[1] = DNNL_ARG_DIFF_WEIGHTS, roles[2] = DNNL_ARG_DIFF_DST;
    }
    for (int i = 0; i < 3; i++) arguments[i] = filled(pass, roles[i]);
    dnnl_primitive_t primitive;
    TRY(dnnl_primitive_create(&primitive, pass));
    return primitive;
}

static double median_ms(const problem *p, dnnl_format_tag_t tag, dnnl_stream_t stream) {
    static double times[MAX_RUNS];
    dnnl_exec_arg_t arguments[3];
    dnnl_primitive_t primitive = prepare(p, tag, arguments);
    int runs = -1; /* the first run warms up */
    for (double start = now(); runs < MIN_RUNS || (runs < MAX_RUNS && now() - start < p->seconds); runs++) {
        double before = now();
        TRY(dnnl_primitive_execute(primitive, stream, 3, arguments));
        TRY(dnnl_stream_wait(stream));
        times[runs < 0 ? 0 : runs] = now() - before;
    }
    qsort(times, (size_t)runs, sizeof *times, ascending);
    return 1e3 * times[runs / 2];
}

static dnnl_dim_t next(char ***words) { return strtol(*(*words)++, NULL, 10); }

static problem read_problem(int rank, char **words) {
    problem p = {.pass = words[0], .seconds = strtod(words[1], NULL), .rank = rank};
    words += 2;
    p.x[0] = p.y[0] = next(&words), p.x[1] = next(&words), p.y[1] = next(&words), p.groups = next(&words);
    dnnl_dim_t *w = p.w;
    if (p.groups > 1) *w++ = p.groups;
    w[0] = p.y[1] / p.groups, w[1] = p.x[1] / p.groups;
    for (int i = 0; i < rank; i++) {
        p.x[2 + i] = next(&words), w[2 + i] = next(&words), p.stride[i] = next(&words);
        p.gaps[i] = next(&words) - 1, p.low[i] = next(&words), p.high[i] = next(&words);
        p.y[2 + i] = (p.x[2 + i] + p.low[i] + p.high[i] - (w[2 + i] - 1) * (p.gaps[i] + 1) - 1) / p.stride[i] + 1;
    }
    return p;
}

int main(int argc, char **argv) {
    int rank = (argc - 7) / 6;
    if (rank < 1 || rank > 3) {
        (void)fputs("usage: onednn_time forward|input|filter SECONDS BATCH IN OUT GROUPS\n"
                    "                   {SIZE KERNEL STRIDE DILATION LOW HIGH}...\n",
                    stderr);
        return 2;
    }
    problem p = read_problem(rank, argv + 1);
    dnnl_stream_t stream;
    TRY(dnnl_engine_create(&engine, dnnl_cpu, 0));
    TRY(dnnl_stream_create(&stream, engine, dnnl_stream_default_flags));
    const dnnl_format_tag_t channels_last[] = {dnnl_nwc, dnnl_nhwc, dnnl_ndhwc};
    double own = median_ms(&p, dnnl_format_tag_any, stream), last = median_ms(&p, channels_last[rank - 1], stream);
    printf("%.5f\n", own < last ? own : last);
}
