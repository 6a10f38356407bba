/* A libFuzzer target for one of the two readers: STABLEHLO is 0 or 1. What parses goes on through every pass, up to
 * its schedule, and is differentiated. Each graph on the way must print as text that reads back and prints the same. */
#include "atrous.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifndef STABLEHLO
#define STABLEHLO 0
#endif

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);

static atr_error error;

static void require(bool condition) {
    if (condition) return;
    (void)fprintf(stderr, "%s\n", error.message);
    abort();
}

/* A pass may meet a limit that the module itself keeps to. Any other failure is a finding. */
static char *printed(const atr_graph *graph, atr_stage stage, const atr_options *options) {
    char *text = atr_print(graph, stage, options, &error);
    require(text || error.status == ATR_UNSUPPORTED);
    return text;
}

static void round_trip(const atr_graph *graph, atr_stage stage) {
    char *first = printed(graph, stage, NULL);
    if (!first) return;
    atr_graph *again = atr_parse(first, strlen(first), "printed", &error);
    require(again);
    char *second = printed(again, ATR_PARSED, NULL);
    require(second && !strcmp(first, second));
    free(first);
    free(second);
    atr_graph_free(again);
}

/* The text's length picks the options. */
static void carry_on(const atr_graph *graph, size_t size) {
    static const char *const cpus[] = {"x86-64", "x86-64-v3", "znver4"};
    for (atr_stage stage = ATR_PARSED; stage <= ATR_OPTIMIZED; stage++) round_trip(graph, stage);
    free(printed(graph, ATR_PARSED, ATR_OPTIONS(.draw = true)));
    free(printed(graph, ATR_SCHEDULE,
                 ATR_OPTIONS(.cpu = cpus[size % 3], .no_optimize = size % 4 == 0,
                             .strategy = atr_strategy_name((int)(size % 11)))));
    atr_graph *derived = atr_grad(graph, 0, 1, (int[]){0}, &error);
    require(derived || error.status == ATR_INVALID || error.status == ATR_UNSUPPORTED);
    if (derived) round_trip(derived, ATR_PARSED);
    atr_graph_free(derived);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if ((memmem(data, size, "func.", strlen("func.")) != NULL) != STABLEHLO) return -1;
    atr_graph *graph = atr_parse((const char *)data, size, "input", &error);
    require(graph || error.status == ATR_INVALID || error.status == ATR_UNSUPPORTED);
    if (graph) carry_on(graph, size);
    atr_graph_free(graph);
    return 0;
}

static size_t digits_at(const uint8_t *data, size_t size, size_t at) {
    size_t end = at;
    while (end < size && isdigit(data[end])) end++;
    return end - at;
}

/* Changing bytes seldom keeps the declared shapes consistent. So half of the mutations put an edge value in place of
 * one number, or of every number that equals it, and get as far as the verifier's arithmetic and the lowering. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed) {
    static const char *const edges[] = {"0",
                                        "1",
                                        "2",
                                        "3",
                                        "-1",
                                        "17",
                                        "65536",
                                        "2147483647",
                                        "4294967296",
                                        "274877906944",
                                        "4611686018427387904",
                                        "9223372036854775807",
                                        "-9223372036854775807"};
    const char *edge = edges[(unsigned)rand_r(&seed) % (sizeof edges / sizeof *edges)];
    size_t chosen = size ? (size_t)rand_r(&seed) % size : 0, made = 0;
    while (chosen < size && !isdigit(data[chosen])) chosen++;
    while (chosen && isdigit(data[chosen - 1])) chosen--;
    size_t length = digits_at(data, size, chosen);
    int mode = rand_r(&seed) % 4;
    if (!length || mode >= 2) return LLVMFuzzerMutate(data, size, max_size);

    uint8_t *copy = malloc(max_size);
    for (size_t at = 0, step; copy && at < size; at += step) {
        size_t digits = digits_at(data, size, at);
        bool replaced = mode ? at == chosen : digits == length && !memcmp(data + at, data + chosen, length);
        step = digits ? digits : 1;
        size_t added = replaced ? strlen(edge) : step;
        if (made + added > max_size) break;
        memcpy(copy + made, replaced ? (const uint8_t *)edge : data + at, added);
        made += added;
    }
    if (made) memcpy(data, copy, made);
    free(copy);
    return made;
}
