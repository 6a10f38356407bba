/* The gradient checker. It fills one result's Jacobian from the derived graph, a row in each run, and compares that
 * with a reference: central differences in f64, or for a graph with 16-bit floats its own analytic Jacobian in f32. */
#include "api/pipeline.h"
#include "api/widen.h"
#include "ir/scalar.h"
#include "ir/walk.h"
#include "lower/autodiff/flat.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { MAX_ENTRIES = 1 << 26 };

/* A compiled graph, with buffers of its own. */
typedef struct runner {
    atr_program *program;
    void **arguments, **results, *workspace;
} runner;

typedef struct checker {
    const atr_graph *source;
    const void *const *given;
    atr_options options;
    atr_gradient_report report;
    atri_arena arena;
    atr_graph *graph, *wide; /* flat copies: as it is, and in the reference's type */
    void **arguments;
    ATRI_LIST(int) wrt; /* the float parameters */
    int64_t columns;    /* their elements */
} checker;

static void release_program(void *program) { atr_program_free(program); }
static void release_graph(void *graph) { atr_graph_free(graph); }

static void *element(atr_type type, void *tensor, int64_t index) {
    return (char *)tensor + (size_t)index * atr_type_size(type);
}

static atr_value parameter(const checker *c, int index) { return c->graph->entry->parameters.at[index]; }

static runner new_runner(checker *c, const atr_graph *graph) {
    atr_error error;
    void **slot = atri_defer(&c->arena, release_program);
    runner r = { *slot = atr_compile(graph, &c->options, &error)};
    if (!r.program) atri_rethrow(&error);
    r.arguments = ATRI_NEW(&c->arena, void *, atr_argument_count(r.program));
    r.results = ATRI_NEW(&c->arena, void *, atr_result_count(r.program));
    r.workspace = atri_alloc(&c->arena, atr_workspace_size(r.program, NULL), 1);
    for (int k = 0; k < atr_result_count(r.program); k++)
        r.results[k] = atri_alloc(&c->arena, atr_result_shape(r.program, k).bytes, 1);
    for (int i = 0; i < atr_argument_count(r.program); i++) {
        atr_shape shape = atr_argument_shape(r.program, i);
        r.arguments[i] = atri_alloc(&c->arena, shape.bytes, 1);
        if (i == c->graph->entry->parameters.count) break; /* the cotangent */
        atri_convert_elements(shape.type, r.arguments[i], parameter(c, i)->shape, c->arguments[i]);
    }
    return r;
}

static void run(const runner *r) {
    atr_error error;
    if (atr_run(r->program, (const void *const *)r->arguments, r->results, r->workspace, NULL, &error))
        atri_rethrow(&error);
}

/* Row-major, with a column for each element of each float parameter. */
static double *analytic_jacobian(checker *c, const atr_graph *graph, int result) {
    atr_error error;
    void **slot = atri_defer(&c->arena, release_graph);
    *slot = atr_grad(graph, result, c->wrt.count, c->wrt.at, &error);
    if (!*slot) atri_rethrow(&error);
    runner r = new_runner(c, *slot);
    const atri_shape *y = atri_operand(graph->entry->root, result)->shape;
    int last = graph->entry->parameters.count, first_gradient = graph->entry->root->operands.count;
    double *jacobian = ATRI_NEW(&c->arena, double, y->elements * c->columns), *entry = jacobian;
    for (int64_t row = 0; row < y->elements; row++) {
        if (y->dims.count) {
            memset(r.arguments[last], 0, (size_t)y->bytes);
            atri_write_double(y->type, element(y->type, r.arguments[last], row), 1);
        }
        run(&r);
        for (int k = 0; k < c->wrt.count; k++) {
            const atri_shape *x = graph->entry->parameters.at[c->wrt.at[k]]->shape;
            atri_convert_elements(ATR_F64, entry, x, r.results[first_gradient + k]);
            entry += x->elements;
        }
    }
    return jacobian;
}

/* A stencil of four points is exact for quartics, which allows a step large enough to keep rounding small. */
static double *central_differences(checker *c, const runner *r, int result) {
    static const double offsets[] = {-2, 2, -1, 1}, weights[] = {1, -1, -8, 8};
    int64_t rows = atri_operand(c->graph->entry->root, result)->shape->elements, column = 0;
    double *jacobian = ATRI_NEW(&c->arena, double, rows * c->columns);
    const double *y = r->results[result];
    ATRI_EACH (index, c->wrt)
        for (int64_t i = 0; i < parameter(c, *index)->shape->elements; i++, column++) {
            double *x = (double *)r->arguments[*index] + i, centre = *x,
                   step = ldexp(1, ilogb(fmax(fabs(centre), 1)) - 17);
            for (int point = 0; point < 4; point++) {
                *x = centre + offsets[point] * step;
                run(r);
                for (int64_t row = 0; row < rows; row++)
                    jacobian[row * c->columns + column] += weights[point] * y[row] / (12 * step);
            }
            *x = centre;
        }
    return jacobian;
}

/* An error is absolute below 1 and relative above. Differences of a large result are noisy, so `values`, the result
 * itself, raises that threshold; it may be NULL. */
static void compare(checker *c, int result, const double *analytic, const double *reference, const double *values) {
    atr_gradient_report *worst = &c->report;
    for (int64_t row = 0; row < atri_operand(c->graph->entry->root, result)->shape->elements; row++)
        ATRI_EACH (index, c->wrt)
            for (int64_t i = 0; i < parameter(c, *index)->shape->elements; i++, analytic++, reference++) {
                double scale = fmax(fmax(1, fabs(*reference)), values ? fabs(values[row]) / 50 : 0);
                double error = fabs(*analytic - *reference) / scale;
                if (isnan(error)) error = INFINITY;
                if (error > worst->error)
                    *worst = (atr_gradient_report){worst->size, result, *index,          row, i, *analytic,
                                                   *reference,  error,  worst->tolerance};
            }
}

static void *made_up(checker *c, const atri_shape *shape, uint64_t seed) {
    void *data = atri_alloc(&c->arena, (size_t)shape->bytes, 1);
    /* With no more bits than the type holds, rounding cannot reach 1. */
    int bits = shape->type == ATR_BF16 ? 8 : shape->type == ATR_F16 ? 11 : 24;
    for (int64_t i = 0; i < shape->elements && atri_is(shape->type, ATRI_FLOAT); i++)
        atri_write_double(shape->type, element(shape->type, data, i),
                          ldexp((double)(atri_hash(seed, &i, sizeof i) >> (64 - bits)), -bits));
    return data;
}

static void size_up(checker *c) {
    const atri_function *entry = c->graph->entry;
    int64_t rows = 0;
    for (int i = 0; i < entry->parameters.count; i++) {
        if (!atri_is(atri_type(parameter(c, i)), ATRI_FLOAT)) continue;
        ATRI_PUSH(&c->arena, c->wrt, i);
        c->columns += parameter(c, i)->shape->elements;
    }
    ATRI_EACH (y, entry->root->operands) rows += atri_is(atri_type(*y), ATRI_FLOAT) ? (*y)->shape->elements : 0;
    ATRI_REQUIRE(rows && c->columns, "check: expected floats among both the parameters and the results, given %s",
                 rows ? "no float parameter" : "no float result");
    if (rows > MAX_ENTRIES / c->columns)
        atri_fail(ATR_UNSUPPORTED,
                  "check: a Jacobian of %" PRId64 " by %" PRId64
                  " is past the limit of 2^26 entries: check the graph at a smaller size",
                  rows, c->columns);
}

static void check(void *context) {
    checker *c = context;
    const atri_function *entry = atri_entry(c->source);
    c->graph = atri_graph_in(&c->arena);
    entry = c->graph->entry = atri_flatten(atri_rewrite(c->graph, entry, (atri_pass){0}), NULL);
    size_up(c);
    c->arguments = ATRI_NEW(&c->arena, void *, entry->parameters.count);
    for (int i = 0; i < entry->parameters.count; i++) {
        c->arguments[i] = c->given ? (void *)c->given[i] : made_up(c, parameter(c, i)->shape, (uint64_t)i + 1);
        ATRI_REQUIRE(c->arguments[i] || !parameter(c, i)->shape->bytes, "check: expected argument %d, given NULL", i);
    }

    static const double tolerances[] = {[ATR_F64] = 1e-8, [ATR_F32] = 5e-3, [ATR_F16] = 4e-3, [ATR_BF16] = 3e-2};
    atr_type coarsest = atri_coarsest_float(entry);
    bool half = atri_is(coarsest, ATRI_HALF);
    c->wide = atri_graph_in(&c->arena);
    c->wide->entry = atri_widen(c->wide, entry, half ? ATR_F32 : ATR_F64);
    c->report.tolerance = tolerances[coarsest];
    c->report.error = -1;
    runner forward = half ? (runner){0} : new_runner(c, c->wide);
    for (int result = 0; result < entry->root->operands.count; result++) {
        if (!atri_is(atri_type(atri_operand(entry->root, result)), ATRI_FLOAT)) continue;
        const double *analytic = analytic_jacobian(c, c->graph, result);
        const double *reference =
            half ? analytic_jacobian(c, c->wide, result) : central_differences(c, &forward, result);
        compare(c, result, analytic, reference, coarsest == ATR_F64 ? forward.results[result] : NULL);
    }
}

atr_status atr_check_gradients(const atr_graph *graph, const void *const *arguments, const atr_options *options,
                               atr_gradient_report *report, atr_error *error) {
    checker c = {graph, arguments};
    if (!atri_read_options(&c.options, sizeof c.options, options))
        return atri_report(
            error, ATR_INVALID,
            "check: expected options that start with their size, and set no field that this version lacks");
    if (!report || report->size < sizeof report->size)
        return atri_report(error, ATR_INVALID, "check: expected a report that starts with its size");
    c.options.size = sizeof c.options;
    c.options.pair_count = 0; /* they name the results of the caller's graph, not of those derived here */
    c.report.size = report->size;
    atr_status status = atri_try_isolated(check, &c, error);
    atri_arena_free(&c.arena);
    if (status == ATR_OK) memcpy(report, &c.report, report->size < sizeof c.report ? report->size : sizeof c.report);
    return status;
}
