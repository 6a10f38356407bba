/* Graphs that last as long as the test. */
#include "tests/support/harness.h"

#include "ir/graph.h"
#include "ir/text.h"

#include <string.h>

atr_graph *new_graph(void) { return atri_graph_in(&test_arena); }

typedef struct source {
    atr_graph *graph;
    const char *text, *filename;
    size_t size;
} source;

static void read_source(void *context) {
    source *s = context;
    atri_parse(s->graph, s->text, s->size, s->filename);
}

static atr_graph *parse_source(source s) {
    atr_error error;
    ck_assert_msg(!atri_try(read_source, &s, &error), "%s", error.message);
    return s.graph;
}

atr_graph *parse(const char *text) { return parse_source((source){new_graph(), text, NULL, strlen(text)}); }

atr_graph *parse_file(const char *path) {
    size_t size;
    const char *text = read_file(path, &size);
    return parse_source((source){new_graph(), text, path, size});
}
