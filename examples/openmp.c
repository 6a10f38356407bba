/* Runs a convolution on OpenMP's threads, by giving atr_run a parallel-for. */
#include <atrous.h>

#include <stdio.h>
#include <stdlib.h>

enum { BATCH = 8, SIDE = 32, FEATURES = 32, PIXELS = BATCH * SIDE * SIDE, TAPS = 3 * 3 };

static void openmp_for(void *context, int count, void (*work)(void *argument, int index), void *argument) {
    (void)context;
#pragma omp parallel for
    for (int i = 0; i < count; i++) work(argument, i);
}

static int openmp_threads(void) {
    int threads = 0;
#pragma omp parallel reduction(+ : threads)
    threads++;
    return threads;
}

static float image[PIXELS * FEATURES], filter[TAPS * FEATURES * FEATURES], result[PIXELS * FEATURES];

int main(void) {
    atr_graph *graph = atr_graph_new();
    atr_value x = atr_parameter(graph, ATR_F32, ATR_DIMS(BATCH, SIDE, SIDE, FEATURES));
    atr_value w = atr_parameter(graph, ATR_F32, ATR_DIMS(3, 3, FEATURES, FEATURES));
    atr_value y = atr_conv(x, w, ATR_CONV(.padding = ATR_SAME));
    atr_return(graph, ATR_VALUES(y));

    /* With one thread, the program starts none of its own. Its code is the same for any count. */
    atr_error error;
    atr_program *program = atr_compile(graph, ATR_OPTIONS(.threads = 1), &error);
    atr_graph_free(graph);
    if (!program) {
        (void)fprintf(stderr, "%s\n", error.message);
        return EXIT_FAILURE;
    }

    for (int i = 0; i < PIXELS * FEATURES; i++) image[i] = 1;
    for (int i = 0; i < TAPS * FEATURES * FEATURES; i++) filter[i] = 1;
    const atr_run_options *options = ATR_RUN(.parallel_for = openmp_for, .threads = openmp_threads());
    void *workspace = malloc(atr_workspace_size(program, options));
    atr_status status =
        atr_run(program, (const void *[]){image, filter}, (void *[]){result}, workspace, options, &error);
    if (status)
        (void)fprintf(stderr, "%s\n", error.message);
    else
        printf("on %d threads, a corner sums %.0f ones and an inner pixel %.0f\n", options->threads, result[0],
               result[(SIDE + 1) * FEATURES]);
    free(workspace);
    atr_program_free(program);
    return status ? EXIT_FAILURE : EXIT_SUCCESS;
}
