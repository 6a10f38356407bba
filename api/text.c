/* The public functions that read and print text. */
#include "ir/text/text.h"
#include "api/pipeline.h"
#include "codegen/llvm/code.h"

typedef struct source {
    atr_graph *graph;
    const char *text;
    size_t size;
    const atr_parse_options *options;
} source;

static void parse(void *context) {
    const source *s = context;
    if (!s->graph) atri_fail(ATR_OUT_OF_MEMORY, "out of memory: cannot make a graph");
    ATRI_REQUIRE(s->text, "the text is NULL");
    atr_parse_options options;
    ATRI_REQUIRE(atri_read_options(&options, sizeof options, s->options),
                 "the options have no size, or come from a later version of atrous");
    atri_parse(s->graph, s->text, s->size, &options);
}

atr_graph *atr_parse(const char *text, size_t size, const char *filename, atr_error *error) {
    return atr_parse_with(text, size, ATR_PARSE(.filename = filename), error);
}

atr_graph *atr_parse_with(const char *text, size_t size, const atr_parse_options *options, atr_error *error) {
    source s = {atr_graph_new(), text, size, options};
    if (!atri_try_isolated(parse, &s, error)) return s.graph;
    atr_graph_free(s.graph);
    return NULL;
}

static void draw(atri_text *text, atri_pipeline *pipeline, atr_stage stage) {
    ATRI_REQUIRE(stage <= ATR_OPTIMIZED, "only the parsed, lowered and optimized stages can be drawn");
    const atri_function *function = atri_function_at(pipeline, stage);
    atri_map groups = stage == ATR_OPTIMIZED ? atri_fused_groups(function, pipeline->target) : (atri_map){0};
    atri_draw(text, pipeline->name, function, &groups);
}

typedef struct printout {
    atr_stage stage;
    char *chars;
} printout;

static void print(atri_pipeline *pipeline, void *context) {
    printout *out = context;
    atr_stage stage = out->stage;
    ATRI_REQUIRE((unsigned)stage <= ATR_ASM, "unknown stage %d", stage);
    atri_text text = {.arena = &pipeline->arena};
    if (pipeline->options.draw) {
        draw(&text, pipeline, stage);
    } else if (stage <= ATR_OPTIMIZED) {
        atri_print_hlo(&text, pipeline->name, atri_function_at(pipeline, stage));
    } else {
        atri_schedule schedule = atri_final_schedule(pipeline, stage == ATR_SCHEDULE ? &text : NULL);
        if (stage != ATR_SCHEDULE) atri_print_code(&text, &schedule, pipeline->target, stage);
    }
    out->chars = atri_hand_over(&text);
}

char *atr_print(const atr_graph *graph, atr_stage stage, const atr_options *options, atr_error *error) {
    printout out = {.stage = stage};
    atri_serve(graph, options, print, &out, error);
    return out.chars;
}
