/* A libFuzzer target for one of the two readers: STABLEHLO is 0 or 1. What parses must print as text that reads back
 * and prints the same, and must lower and draw. */
#include "ir/text.h"
#include "lower/lower.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifndef STABLEHLO
#define STABLEHLO 0
#endif

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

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
