/* Graphs that last as long as the test. */
#include "tests/support/harness.h"

#include "ir/graph.h"

#include <string.h>

atr_graph *new_graph(void) { return atri_graph_in(&test_arena); }

atr_graph *binary_body(atr_type type, atr_value (*op)(atr_value, atr_value)) {
    atr_graph *body = new_graph();
    atr_value a = atr_parameter(body, type, ATR_NO_DIMS), b = atr_parameter(body, type, ATR_NO_DIMS);
    atr_return(body, ATR_VALUES(op(a, b)));
    return body;
}

static void free_graph(void *graph) { atr_graph_free(graph); }

const atr_graph *gradient_of(const atr_graph *graph) {
    atr_error error;
    const atr_graph *gradient = *atri_defer(&test_arena, free_graph) = atr_grad(graph, 0, 1, (int[]){0}, &error);
    ck_assert_msg(gradient, "%s", error.message);
    return gradient;
}

atr_value part(atr_value x, int axis, int64_t first, int64_t end) {
    atr_dims starts = {atr_shape_of(x).dims.count}, limits = atr_shape_of(x).dims;
    starts.at[axis] = first;
    limits.at[axis] = end;
    return atr_slice(x, starts, limits, ATR_NO_DIMS);
}

static atr_graph *parse_named(const char *text, size_t size, const char *path) {
    atr_error error;
    atr_graph *graph = atr_parse(text, size, path, &error);
    ck_assert_msg(graph, "%s", error.message);
    return *atri_defer(&test_arena, free_graph) = graph;
}

atr_graph *parse(const char *text) { return parse_named(text, strlen(text), NULL); }

atr_graph *parse_file(const char *path) {
    size_t size;
    const char *text = read_file(path, &size);
    return parse_named(text, size, path);
}
