/* A libFuzzer target for one of the two readers: STABLEHLO is 0 or 1. What parses must print as text that reads back
 * and prints the same, and must lower and draw. */
#include "ir/text.h"
#include "lower/lower.h"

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

typedef struct trial {
    atri_arena arena;
    const char *text;
    size_t size;
    atr_graph *graph;
    const atri_function *lowered;
} trial;

static void parse(void *context) {
    trial *t = context;
    t->graph = atri_graph_in(&t->arena);
    atri_parse(t->graph, t->text, t->size, "input");
}

static void round_trip(trial *t, const atri_function *function) {
    atri_text first = {.arena = &t->arena}, second = {.arena = &t->arena};
    atr_graph *again = atri_graph_in(&t->arena);
    atri_print_hlo(&first, t->graph->name, function);
    atri_parse(again, first.chars, first.size, "printed");
    atri_print_hlo(&second, again->name, again->entry);
    ATRI_ASSERT(!strcmp(first.chars, second.chars));
}

static void lower(void *context) {
    trial *t = context;
    t->lowered = atri_lower(t->graph->entry);
}

static void print(void *context) {
    trial *t = context;
    round_trip(t, t->graph->entry);
    if (t->lowered && t->lowered != t->graph->entry) round_trip(t, t->lowered);
    atri_draw(&(atri_text){.arena = &t->arena}, t->graph->name, t->graph->entry, NULL);
}

/* Any status but ATR_OK and the two that are allowed is a finding. */
static bool passes(void (*step)(void *), trial *t, atr_status allowed, atr_status also_allowed) {
    atr_error error;
    atr_status status = atri_try(step, t, &error);
    if (status == ATR_OK || status == allowed || status == also_allowed) return status == ATR_OK;
    (void)fprintf(stderr, "%s\n", error.message);
    abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if ((memmem(data, size, "func.", strlen("func.")) != NULL) != STABLEHLO) return -1;
    trial t = {.text = (const char *)data, .size = size};
    if (passes(parse, &t, ATR_INVALID, ATR_UNSUPPORTED)) {
        passes(lower, &t, ATR_UNSUPPORTED, ATR_OK); /* a mask may be past a limit that its operands keep to */
        passes(print, &t, ATR_OK, ATR_OK);
    }
    atri_arena_free(&t.arena);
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
