/* `atrous bench`: times whole runs, and then each kernel. */
#include "cli.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MIN_RUNS = 3, MAX_RUNS = 1 << 20 };

static int ascending(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

typedef struct timing {
    int runs;
    double median, least;
} timing;

static timing time_runs(const cli_call *call, double min_time) {
    static double seconds[MAX_RUNS];
    int runs = 0;
    double total = 0;
    while (runs < MIN_RUNS || (total < min_time && runs < MAX_RUNS)) {
        double start = cli_seconds();
        cli_run(call);
        seconds[runs] = cli_seconds() - start;
        total += seconds[runs++];
    }
    qsort(seconds, (size_t)runs, sizeof *seconds, ascending);
    return (timing){runs, (seconds[(runs - 1) / 2] + seconds[runs / 2]) / 2, seconds[0]};
}

static atr_kernel_info kernel_of(const atr_program *program, int index) {
    atr_kernel_info info = {.size = sizeof info};
    atr_error error;
    if (atr_kernel(program, index, &info, &error)) CLI_FAIL("%s", error.message);
    return info;
}

static void print_json_string(const char *key, const char *string) {
    printf("\"%s\": \"", key);
    for (const unsigned char *c = (const unsigned char *)string; *c; c++) {
        if (*c < ' ' || *c == '"' || *c == '\\')
            printf("\\u%04x", *c);
        else
            printf("%c", *c);
    }
    printf("\", ");
}

static double ratio(double a, double b) { return b > 0 ? a / b : 0; }

/* The calling thread runs a single task by itself, and waits for no other. */
static bool has_barrier(atr_kernel_info info) { return info.tasks > 1; }

static void print_json_kernel(atr_kernel_info info, double seconds, double total) {
    printf("\n  {");
    print_json_string("ops", info.ops);
    print_json_string("strategy", info.strategy);
    print_json_string("kind", info.kind);
    print_json_string("layer", info.layer);
    print_json_string("line", info.line);
    printf(
        "\"ms\": %.6g, \"share\": %.4f, \"gflop_per_s\": %.5g, \"gb_per_s\": %.5g, \"bytes\": %.0f, \"tasks\": %" PRId64
        ", \"barrier\": %s}",
        seconds * 1e3, ratio(seconds, total), ratio(info.flops, seconds) * 1e-9, ratio(info.bytes, seconds) * 1e-9,
        info.bytes, info.tasks, has_barrier(info) ? "true" : "false");
}

static void print_profile(const cli_call *call, atr_profile_format format, FILE *file) {
    atr_error error;
    char *text = atr_profile_print(call->profile, format, &error);
    if (!text) CLI_FAIL("%s", error.message);
    (void)fputs(text, file);
    free(text);
}

static void save_trace(const cli_call *call, const char *path) {
    FILE *file = fopen(path, "w");
    if (file) print_profile(call, ATR_TRACE, file);
    if (!file || ferror(file) || fclose(file)) CLI_FAIL("cannot write %s: %s", path, strerror(errno));
}

static void report(const cli_call *call, int runs, bool json) {
    int count = atr_kernel_count(call->program), barriers = 0;
    double total = 0, bytes = 0;
    for (int i = 0; i < count; i++) {
        atr_kernel_info info = kernel_of(call->program, i);
        if (call->seconds[i] == 0) continue; /* it never ran, as those of the preparation do not */
        total += call->seconds[i];
        barriers += has_barrier(info);
        bytes += info.bytes;
    }
    if (!json) {
        printf("\n");
        print_profile(call, ATR_SUMMARY, stdout);
        printf("\nbarriers   %d\nmoved      %.0f bytes\n\n", barriers, bytes);
        print_profile(call, ATR_KERNELS, stdout);
        return;
    }
    printf(", \"barriers\": %d, \"bytes_moved\": %.0f, \"kernels\": [", barriers, bytes);
    for (int i = 0; i < count; i++) {
        if (i) printf(",");
        print_json_kernel(kernel_of(call->program, i), call->seconds[i] / runs, total / runs);
    }
    printf("]");
}

static double *zero_seconds(const atr_program *program) {
    size_t bytes = (size_t)atr_kernel_count(program) * sizeof(double);
    return memset(cli_allocate(bytes), 0, bytes);
}

/* Touches every page, and starts the threads. Returns the flops of the kernels that ran. */
static double warm_up(cli_call call) {
    double flops = 0;
    call.seconds = zero_seconds(call.program);
    cli_run(&call);
    for (int i = 0; i < atr_kernel_count(call.program); i++)
        if (call.seconds[i] > 0) flops += kernel_of(call.program, i).flops;
    return flops;
}

/* In runs of its own, so that reading the clock for each kernel does not count against the whole. */
static void profile(const cli_request *request, cli_call call) {
    static atr_profile *recorded; /* so that it is no leak on the way out */
    call.seconds = zero_seconds(call.program);
    call.profile = recorded = atr_profile_new();
    if (!recorded) CLI_FAIL("out of memory: cannot make a profile");
    int runs = time_runs(&call, request->min_time).runs;
    if (request->trace) save_trace(&call, request->trace);
    if (request->profile) report(&call, runs, request->json);
    atr_profile_free(recorded);
}

void cli_bench(const cli_request *request, const atr_program *program, double compile_seconds) {
    cli_call call = cli_prepare(request, program, true);
    double flops = warm_up(call);
    timing time = time_runs(&call, request->min_time);
    size_t workspace = atr_workspace_size(program, ATR_RUN(.prepared = call.prepared));
    double gflops = ratio(flops, time.median) * 1e-9;
    if (request->json)
        printf("{\"median_ms\": %.6g, \"min_ms\": %.6g, \"runs\": %d, \"gflop_per_s\": %.5g, \"compile_ms\": %.6g, "
               "\"workspace_bytes\": %zu",
               time.median * 1e3, time.least * 1e3, time.runs, gflops, compile_seconds * 1e3, workspace);
    else
        printf("run        %.4g ms at the median, %.4g ms at best, over %d runs\nspeed      %.1f GFLOP/s\n"
               "compile    %.1f ms\nworkspace  %zu bytes\n",
               time.median * 1e3, time.least * 1e3, time.runs, gflops, compile_seconds * 1e3, workspace);
    if (request->options.fixed_count)
        printf(request->json ? ", \"prepare_ms\": %.6g, \"prepared_bytes\": %zu"
                             : "prepare    %.1f ms, into %zu bytes\n",
               call.prepare_seconds * 1e3, atr_prepared_size(program));
    if (request->profile || request->trace) profile(request, call);
    if (request->json) printf("}\n");
}
