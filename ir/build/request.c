/* The boundary of the builder: its trap, and the checks on what C hands it. */
#include "ir/build/request.h"

#include "ir/walk.h"
#include "support/isolate.h"

#include <inttypes.h>

static void check_operands(const atri_request *r, atr_values values) {
    ATRI_REQUIRE(values.count >= 0 && values.count <= ATRI_MAX_ITEMS,
                 "%s: expected a list of 0 to %d values, given a count of %d", r->name, ATRI_MAX_ITEMS, values.count);
    ATRI_REQUIRE(values.at || !values.count, "%s: expected a list of %d values, given NULL", r->name, values.count);
    ATRI_EACH (value, values) {
        ATRI_REQUIRE(*value, "%s: expected a value, given NULL", r->name);
        ATRI_REQUIRE((*value)->graph == r->graph, "%s: an operand belongs to another graph", r->name);
    }
}

static void join_operands(atri_request *r) {
    const atr_values lists[] = {r->operands, r->more[0], r->more[1]};
    for (int i = 0; i < 3; i++) check_operands(r, lists[i]);
    if (!r->more[0].count && !r->more[1].count) return;
    atri_nodes joined = {0};
    for (int i = 0; i < 3; i++)
        ATRI_EACH (value, lists[i]) ATRI_PUSH(&r->graph->arena, joined, *value);
    r->operands = atri_values(joined);
}

static void copy_bodies(atri_request *r) {
    int count = r->bodies.count;
    if (!count) return;
    ATRI_REQUIRE(count > 0 && count <= ATRI_MAX_ITEMS, "%s: expected a count of graphs, given %d", r->name, count);
    const atri_function **bodies = ATRI_NEW(&r->graph->arena, const atri_function *, count);
    for (int i = 0; i < count; i++) {
        ATRI_REQUIRE(r->graphs && r->graphs[i], "%s: expected a graph, given NULL", r->name);
        bodies[i] = atri_rewrite(r->graph, atri_entry(r->graphs[i]), (atri_pass){0});
    }
    r->bodies.at = bodies;
}

typedef struct job {
    atri_work *work;
    atri_request *request;
    atr_value result;
} job;

static void perform(void *context) {
    job *j = context;
    atri_request *r = j->request;
    if (!r->name) r->name = atri_ops[r->op].name;
    ATRI_REQUIRE(r->graph, "%s: expected a value, given NULL", r->name);
    join_operands(r);
    for (int i = 0; i < 3; i++)
        ATRI_REQUIRE(r->dims[i].count >= 0 && r->dims[i].count <= ATR_MAX_RANK,
                     "%s: expected a list of 0 to %d integers, given a count of %d", r->name, ATR_MAX_RANK,
                     r->dims[i].count);
    copy_bodies(r);
    j->result = j->work(r);
}

static atr_graph *graph_of(atr_values values) {
    for (int i = 0; values.at && i < values.count; i++)
        if (values.at[i]) return values.at[i]->graph;
    return NULL;
}

atr_value atri_build(atri_work *work, atri_request *request) {
    if (!request->graph) request->graph = graph_of(request->operands);
    for (int i = 0; i < 2 && !request->graph; i++) request->graph = graph_of(request->more[i]);
    job j = {work, request, NULL};
    if (atri_trapped())
        perform(&j);
    else if (request->graph && !request->graph->error.status)
        atri_try_isolated(perform, &j, &request->graph->error);
    return j.result;
}

atr_value atri_requested(const atri_request *request, const atri_attrs *attrs, const atri_shape *shape) {
    return atri_make(request->graph, (atri_spec){request->op, request->operands, request->bodies, attrs, shape});
}

atr_value atri_plain(const atri_request *request) { return atri_requested(request, request->attrs, NULL); }

const atri_shape *atri_request_tensor(const atri_request *request, int operand) {
    ATRI_REQUIRE(operand < request->operands.count, "%s: expected an operand, given none", request->name);
    const atri_shape *shape = request->operands.at[operand]->shape;
    ATRI_REQUIRE(shape->type != ATR_TUPLE, "%s: expected an operand to be a tensor, given %s", request->name,
                 atri_shape_text(request->graph, shape));
    return shape;
}

void atri_request_options(const atri_request *request, void *ours, size_t size, const void *theirs) {
    ATRI_REQUIRE(atri_read_options(ours, size, theirs),
                 "%s: expected options that start with their size, and set no field that this version lacks",
                 request->name);
}

int64_t atri_request_precision(const atri_request *request, int64_t given) {
    ATRI_REQUIRE(given == ATR_DEFAULT_PRECISION || given == ATR_HIGHEST,
                 "%s: expected a precision of ATR_DEFAULT_PRECISION or ATR_HIGHEST, given %" PRId64, request->name,
                 given);
    return given;
}

static int64_t or_one(int64_t step) { return step ? step : 1; }

atri_window atri_request_window(const atri_request *request, int count) {
    atr_window given;
    atri_request_options(request, &given, sizeof given, request->window);
    atri_window window = {.count = count};
    for (int i = 0; i < ATR_MAX_RANK; i++) {
        atri_window_axis *axis = &window.at[i];
        *axis = (atri_window_axis){given.dims[i],    or_one(given.strides[i]),       given.low[i],
                                   given.high[i],    or_one(given.lhs_dilations[i]), or_one(given.rhs_dilations[i]),
                                   given.reversed[i]};
        bool still = or_one(axis->size) == 1 && axis->stride == 1 && !axis->low && !axis->high &&
                     axis->lhs_dilation == 1 && axis->rhs_dilation == 1 && !axis->reversed;
        ATRI_REQUIRE(i < count || still, "%s: expected a window with %d axes, given an entry for axis %d",
                     request->name, count, i);
    }
    return window;
}

atri_conv atri_request_conv(const atri_request *request, int rank) {
    atr_conv_options given;
    atri_request_options(request, &given, sizeof given, request->options);
    ATRI_REQUIRE(rank >= 3 && rank <= 5, "%s: expected operands of rank 3, 4 or 5, given %s", request->name,
                 atri_shape_text(request->graph, request->operands.at[0]->shape));
    int spatial = rank - 2;
    atri_conv conv = {.padding.kind = given.padding, .groups = or_one(given.groups)};
    conv.precision = atri_request_precision(request, given.precision);
    conv.format = (given.channels_first ? ATRI_NCW : ATRI_NWC) + spatial - 1;
    for (int i = 0; i < 3; i++) {
        bool padded = given.low[i] || given.high[i];
        ATRI_REQUIRE(!padded || given.padding == ATR_EXPLICIT,
                     "%s: expected ATR_EXPLICIT with low and high padding, given another kind", request->name);
        if (i >= spatial) {
            ATRI_REQUIRE(!padded && or_one(given.strides[i]) == 1 && or_one(given.dilations[i]) == 1,
                         "%s: expected strides, dilations and padding for %d spatial ax%s, given an entry for axis %d",
                         request->name, spatial, spatial == 1 ? "is" : "es", i);
            continue;
        }
        atri_dims_push(&conv.strides, or_one(given.strides[i]));
        atri_dims_push(&conv.dilations, or_one(given.dilations[i]));
        atri_dims_push(&conv.padding.low, given.low[i]);
        atri_dims_push(&conv.padding.high, given.high[i]);
    }
    return conv;
}
