/* Differentiation, as users call it. */
#include "lower/autodiff/grad.h"

#include "ir/build/request.h"
#include "ir/walk.h"
#include "support/isolate.h"
#include "support/text.h"

#include <string.h>

static void require_float(atr_value x, const char *what, int number) {
    ATRI_REQUIRE(atri_is(atri_type(x), ATRI_FLOAT), "grad: expected %s %d to be a tensor of floats, given the %s %s",
                 what, number, atri_ops[x->op].name, atri_shape_text(x->graph, x->shape));
}

static const atr_value *gradients_of(atr_value y, atr_value cotangent, atr_values wrt) {
    atri_tape tape = {y->graph, .memo = &(atri_map){0}};
    atr_value *gradients = atri_backpropagate(&tape, ATR_VALUES(y), &cotangent, wrt);
    for (int i = 0; i < wrt.count; i++)
        if (!gradients[i]) gradients[i] = atri_splat(wrt.at[i], 0);
    return gradients;
}

/* The operands are y, the cotangent if there is one, and the last numbers[0] values. */
static atr_value add_gradients(const atri_request *r) {
    int first = r->operands.count - (int)r->numbers[0];
    atr_value y = r->operands.at[0];
    atr_values wrt = {(int)r->numbers[0], r->operands.at + first};
    ATRI_REQUIRE(r->data || !wrt.count, "grad: expected a place for the gradients, given NULL");
    require_float(y, "result", 0);
    for (int i = 0; i < wrt.count; i++) require_float(wrt.at[i], "value", i);
    atr_value cotangent = first == 2 ? r->operands.at[1] : atr_scalar(r->graph, atri_type(y), 1);
    ATRI_REQUIRE(cotangent->shape == y->shape, "grad: expected a cotangent of %s, given %s",
                 atri_shape_text(r->graph, y->shape),
                 first == 2 ? atri_shape_text(r->graph, cotangent->shape) : "NULL");
    return atr_tuple(r->graph, (atr_values){wrt.count, gradients_of(y, cotangent, wrt)});
}

void atr_gradients(atr_value y, atr_value cotangent, atr_values wrt, atr_value *gradients) {
    atr_value all = ATRI_BUILD(add_gradients, .name = "grad", .operands = ATR_VALUES(y),
                               .more = {{cotangent != NULL, &cotangent}, wrt}, .numbers = {wrt.count},
                               .data = (const void *)gradients);
    for (int i = 0; gradients && i < wrt.count; i++) gradients[i] = all ? atri_operand(all, i) : NULL;
}

typedef struct derivation {
    const atr_graph *source;
    int of, count;
    const int *wrt;
    atr_graph *graph;
} derivation;

static atr_value numbered(atr_values values, const char *what, int number) {
    ATRI_REQUIRE(number >= 0 && number < values.count,
                 "grad: expected the number of one of the graph's %d %ss, given %d", values.count, what, number);
    require_float(values.at[number], what, number);
    return values.at[number];
}

static void derive(void *context) {
    derivation *d = context;
    const atri_function *entry = atri_entry(d->source);
    ATRI_REQUIRE(d->count >= 0 && (d->wrt || !d->count), "grad: expected a list of parameters, given %s",
                 d->count < 0 ? "a negative count" : "NULL");
    atr_graph *graph = d->graph = atr_graph_new();
    if (!graph) atri_fail(ATR_OUT_OF_MEMORY, "out of memory: cannot allocate a graph");
    if (d->source->name) graph->name = atri_format(&graph->arena, "%s_grad", d->source->name);
    entry = atri_flatten(atri_rewrite(graph, entry, (atri_pass){0}), NULL);

    atri_nodes wrt = {0}, results = {0};
    atr_value y = numbered(entry->root->operands, "result", d->of);
    for (int i = 0; i < d->count; i++)
        ATRI_PUSH(&graph->arena, wrt, numbered(entry->parameters, "parameter", d->wrt[i]));
    ATRI_EACH (x, entry->parameters) ATRI_PUSH(&graph->arena, graph->parameters, *x);
    atr_value cotangent = atri_rank(y) ? atr_parameter(graph, atri_type(y), y->shape->dims) : atri_splat(y, 1);
    if (atri_rank(y)) atri_named(cotangent, "cotangent", strlen("cotangent"));

    const atr_value *gradients = gradients_of(y, cotangent, atri_values(wrt));
    ATRI_EACH (result, entry->root->operands) ATRI_PUSH(&graph->arena, results, *result);
    for (int i = 0; i < wrt.count; i++) ATRI_PUSH(&graph->arena, results, gradients[i]);
    atr_return(graph, atri_values(results));
}

atr_graph *atr_grad(const atr_graph *graph, int of, int count, const int *wrt, atr_error *error) {
    derivation d = {graph, of, count, wrt, NULL};
    if (atri_try_isolated(derive, &d, error) == ATR_OK) return d.graph;
    atr_graph_free(d.graph);
    return NULL;
}
