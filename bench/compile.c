/* Reads and compiles the module on standard input, and prints what that cost, as JSON. A tiny module goes first, so
 * that starting LLVM is not counted. */
#include "atrous.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>

typedef struct usage {
    double ms, cpu_ms, peak_mib;
} usage;

static double milliseconds(clockid_t clock) {
    struct timespec now;
    (void)clock_gettime(clock, &now);
    return 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
}

static usage after_compiling(const char *text) {
    atr_error error;
    atr_graph *graph = atr_parse(text, strlen(text), NULL, &error);
    if (!graph || !atr_compile(graph, NULL, &error)) {
        (void)fprintf(stderr, "%s\n", error.message);
        exit(1);
    }
    struct rusage used;
    getrusage(RUSAGE_SELF, &used);
    return (usage){milliseconds(CLOCK_MONOTONIC), milliseconds(CLOCK_PROCESS_CPUTIME_ID),
                   (double)used.ru_maxrss / 1024};
}

int main(void) {
    char *text = NULL;
    if (getdelim(&text, &(size_t){0}, 0, stdin) < 0) exit(1);
    usage start = after_compiling("e { x = f32[99] parameter(0)  y = f32[99] tanh(x) }"), end = after_compiling(text);
    printf("{\"ms\": %.1f, \"cpu_ms\": %.1f, \"peak_mib\": %.1f}\n", end.ms - start.ms, end.cpu_ms - start.cpu_ms,
           end.peak_mib - start.peak_mib);
    free(text);
    return 0;
}
