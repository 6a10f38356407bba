/* Times one call of atr_run on a tiny graph: a * b + a, on four floats. */
#include <atrous.h>

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { CALLS = 100000, ROUNDS = 21 };

static double nanoseconds(void) {
    struct timespec now;
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e9 * (double)now.tv_sec + (double)now.tv_nsec;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(void) {
    atr_graph *graph = atr_graph_new();
    atr_value a = atr_parameter(graph, ATR_F32, ATR_DIMS(4)), b = atr_parameter(graph, ATR_F32, ATR_DIMS(4));
    atr_value sum = atr_add(atr_mul(a, b), a);
    atr_return(graph, ATR_VALUES(sum));
    atr_error error = {0};
    atr_program *program = atr_compile(graph, NULL, &error);
    void *workspace = malloc(atr_workspace_size(program, NULL));

    float x[4] = {1, 2, 3, 4}, y[4] = {5, 6, 7, 8}, z[4];
    double times[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        double start = nanoseconds();
        for (int i = 0; i < CALLS && !error.status; i++)
            atr_run(program, (const void *[]){x, y}, (void *[]){z}, workspace, NULL, &error);
        times[round] = (nanoseconds() - start) / CALLS;
    }
    qsort(times, ROUNDS, sizeof times[0], ascending);
    if (error.status)
        (void)fprintf(stderr, "%s\n", error.message);
    else
        printf("%.0f ns a call, the median of %d rounds of %d\n", times[ROUNDS / 2], ROUNDS, CALLS);
    free(workspace);
    atr_program_free(program);
    atr_graph_free(graph);
    return error.status ? EXIT_FAILURE : EXIT_SUCCESS;
}
