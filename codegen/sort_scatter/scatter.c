/* Scatter. Updates to one element must be made in order, so tasks share out only the axes that no index moves along:
 *
 *     for each place on those axes, which is one item of the batch
 *         for each index vector, in order
 *             if its window lies inside the result
 *                 for each place in the window, a vector at a time
 *
 * Where that leaves cores idle, tasks also share out the result's rows. Each reads all indices, and skips the others'.
 */
#include "codegen/kernel.h"
#include "codegen/math/elementwise.h"
#include "codegen/sort_scatter/batch.h"
#include "ir/build/build.h"
#include "support/text.h"

#include <inttypes.h>

enum { RESULT, UPDATE, INDEX, TENSORS };

typedef struct axis {
    int64_t size, strides[TENSORS];
} axis;

typedef struct nest {
    int64_t count;
    axis at[ATR_MAX_RANK + 1];
} nest;

typedef struct scatter_schedule {
    const atri_function *body;
    nest free, indices, window;
    int64_t run, lanes; /* the window's contiguous elements, inside the rest of its axes */
    atri_batch batch;
    int64_t index_type, component_stride, components;
    int64_t owners, owned_component; /* a power of two; a row's owner is that component, modulo this */
    struct {
        int64_t limit, stride;
    } starts[ATR_MAX_RANK]; /* for each component of an index vector */
} scatter_schedule;

typedef struct offsets {
    atri_reg in[TENSORS];
} offsets;

static offsets moved(atri_emitter *e, offsets at, const axis *along, atri_reg steps) {
    for (int t = 0; t < TENSORS; t++) at.in[t] = atri_step_by(e, at.in[t], steps, along->strides[t]);
    return at;
}

/* The buffers are the indices, the updates and the results. */
typedef struct scatterer {
    const scatter_schedule *s;
    int count;
    atri_ptr indices, *updates, *results;
    atri_reg owner;
} scatterer;

static void emit_update(atri_emitter *e, const scatterer *c, offsets at, int64_t elements) {
    atri_reg *values = ATRI_NEW(e->arena, atri_reg, 3 * c->count), *results = values + 2 * c->count;
    int lanes = (int)c->s->lanes;
    for (int k = 0; k < c->count; k++) {
        values[k] = atri_load_first(e, atri_at(e, c->results[k], at.in[RESULT], 1), lanes, (int)elements);
        values[c->count + k] = atri_load_first(e, atri_at(e, c->updates[k], at.in[UPDATE], 1), lanes, (int)elements);
    }
    atri_emit_body(e, c->s->body, lanes, values, results);
    for (int k = 0; k < c->count; k++)
        atri_store_first(e, atri_at(e, c->results[k], at.in[RESULT], 1), results[k], (int)elements);
}

static void emit_run(atri_emitter *e, const scatterer *c, offsets at) {
    int64_t step = max64(c->s->lanes, 1), run = c->s->run;
    axis vectors = {run / step, {step, step}};
    ATRI_RANGE (e, i, vectors.size) emit_update(e, c, moved(e, at, &vectors, i), step);
    if (run % step) emit_update(e, c, moved(e, at, &vectors, atri_index(e, vectors.size)), run % step);
}

typedef void loop_body(atri_emitter *e, const scatterer *c, offsets at);

static void emit_loops(atri_emitter *e, const scatterer *c, const nest *loops, int depth, offsets at, loop_body *body) {
    if (depth == loops->count) {
        body(e, c, at);
        return;
    }
    ATRI_RANGE (e, i, loops->at[depth].size)
        emit_loops(e, c, loops, depth + 1, moved(e, at, &loops->at[depth], i), body);
}

/* As in XLA, a window that is partly outside is left out whole. */
static void emit_window(atri_emitter *e, const scatterer *c, offsets at) {
    const scatter_schedule *s = c->s;
    atri_reg inside = atri_bits(e, ATR_PRED, 0, true);
    for (int i = 0; i < s->components; i++) {
        atri_ptr component = atri_at(e, c->indices, atri_plus(e, at.in[INDEX], i * s->component_stride), 1);
        atri_reg start = atri_cast(e, atri_load(e, component, 0), component.type, ATR_S64);
        inside = atri_and(e, inside, atri_within(e, start, s->starts[i].limit));
        if (s->owners > 1 && i == s->owned_component)
            inside = atri_and(e, inside,
                              atri_compare(e, atri_and(e, start, atri_index(e, s->owners - 1)), ATR_EQ, c->owner));
        at.in[RESULT] = atri_step_by(e, at.in[RESULT], start, s->starts[i].stride);
    }
    ATRI_IF (e, inside) emit_loops(e, c, &s->window, 0, at, emit_run);
}

static void emit_scatter(atri_emitter *e, const void *schedule) {
    const scatter_schedule *s = schedule;
    scatterer c = {s, s->body->parameters.count / 2, atri_buffer(e, 0, (atr_type)s->index_type)};
    c.updates = ATRI_NEW(e->arena, atri_ptr, 2 * c.count);
    c.results = c.updates + c.count;
    for (int k = 0; k < 2 * c.count; k++) c.updates[k] = atri_buffer(e, 1 + k, atri_type(s->body->parameters.at[k]));
    atri_reg zero = atri_index(e, 0);
    ATRI_EACH_IN_BATCH (e, item, s->batch) {
        offsets at = {{zero, zero, zero}};
        atri_reg rest = item;
        c.owner = atri_take_digit(e, &rest, s->owners);
        for (int64_t i = s->free.count - 1; i >= 0; i--)
            at = moved(e, at, &s->free.at[i], atri_take_digit(e, &rest, s->free.at[i].size));
        emit_loops(e, &c, &s->indices, 0, at, emit_window);
    }
}

/* Adds an innermost axis, as part of the last one if it continues that in every tensor. */
static void add_axis(nest *loops, axis inner) {
    if (inner.size == 1) return;
    bool continues = loops->count > 0;
    for (int t = 0; t < TENSORS && continues; t++)
        continues = loops->at[loops->count - 1].strides[t] == inner.size * inner.strides[t];
    if (continues) inner.size *= loops->at[--loops->count].size;
    loops->at[loops->count++] = inner;
}

static int64_t places(const nest *loops) {
    int64_t product = 1;
    for (int i = 0; i < loops->count; i++) product *= loops->at[i].size;
    return product;
}

/* What the dimension numbers say, on the axes of x. */
typedef struct geometry {
    const atri_indexing *indexing;
    atr_value x, indices, update;
    atr_dims batch_axes;     /* of the update */
    atr_dims window_axes;    /* of x */
    atr_dims extents;        /* of a window */
    atr_dims update_strides; /* for the update's own axes, wherever they have been moved */
} geometry;

static geometry geometry_of(atr_value scatter) {
    int count = scatter->operands.count / 2;
    const atri_indexing *indexing = &scatter->attrs->indexing;
    geometry g = {indexing, atri_operand(scatter, 0), atri_operand(scatter, count), atri_operand(scatter, count + 1)};
    g.batch_axes = atri_dims_others(&indexing->window, atri_rank(g.update));
    g.window_axes = atri_dims_neither(&indexing->collapsed, &indexing->operand_batching, atri_rank(g.x));
    g.extents = atri_dims_fill(atri_rank(g.x), 1);
    for (int i = 0; i < g.window_axes.count; i++)
        g.extents.at[g.window_axes.at[i]] = atri_dim(g.update, indexing->window.at[i]);
    g.update_strides = atri_dims_strides(&g.update->shape->dims);
    return g;
}

static void plan_index_loops(scatter_schedule *s, const geometry *g) {
    const atri_indexing *indexing = g->indexing;
    atr_dims x_strides = atri_dims_strides(&g->x->shape->dims), strides = atri_dims_strides(&g->indices->shape->dims);
    s->index_type = atri_type(g->indices);
    s->components = indexing->index_map.count;
    if (s->components > 1) s->component_stride = strides.at[indexing->index_vector_dim];
    for (int i = 0; i < s->components; i++) {
        int64_t along = indexing->index_map.at[i];
        s->starts[i].limit = atri_dim(g->x, along) - g->extents.at[along] + 1;
        s->starts[i].stride = x_strides.at[along];
    }
    for (int i = 0; i < g->batch_axes.count; i++) {
        int along = i + (i >= indexing->index_vector_dim), pair = atri_dims_find(&indexing->index_batching, along);
        int64_t x_stride = pair < 0 ? 0 : x_strides.at[indexing->operand_batching.at[pair]];
        add_axis(pair < 0 ? &s->indices : &s->free,
                 (axis){atri_dim(g->indices, along),
                        {x_stride, g->update_strides.at[g->batch_axes.at[i]], strides.at[along]}});
    }
}

/* Window axes outside all that the indices move along become batch axes. Returns the least stride that an index moves
 * by. */
static int64_t plan_window(scatter_schedule *s, const geometry *g) {
    int64_t least = INT64_MAX, most = 1;
    for (int i = 0; i < s->components; i++) {
        if (s->starts[i].limit == 1) continue;
        least = min64(least, s->starts[i].stride);
        most = max64(most, s->starts[i].stride);
    }
    atr_dims strides = atri_dims_strides(&g->x->shape->dims);
    for (int i = 0; i < g->window_axes.count; i++) {
        int64_t along = g->window_axes.at[i];
        add_axis(strides.at[along] > most ? &s->free : &s->window,
                 (axis){g->extents.at[along], {strides.at[along], g->update_strides.at[g->indexing->window.at[i]]}});
    }
    bool contiguous = s->window.count && s->window.at[s->window.count - 1].strides[RESULT] == 1;
    s->run = contiguous ? s->window.at[--s->window.count].size : 1;
    return least;
}

/* With a small batch, as in an embedding's gradient, tasks take columns, each of them several cache lines wide. */
static void cut_columns(scatter_schedule *s, int64_t element_bytes, double cycles) {
    int64_t wanted = min64(ATRI_BATCH_TASKS, (int64_t)(cycles / ATRI_BATCH_TASK_CYCLES)) / places(&s->free);
    int64_t pieces = clamp64(s->run * element_bytes / 256, 1, max64(wanted, 1));
    while (s->run % pieces) pieces--;
    s->run /= pieces;
    add_axis(&s->free, (axis){pieces, {s->run, s->run}});
}

/* Where the batch is innermost in memory, as in a gather's gradient along a column, an item takes a strip of it. */
static void take_strips(scatter_schedule *s, int64_t element_bytes) {
    enum { WIDEST_BYTES = 512, FEWEST_ITEMS = 4 };
    if (!s->free.count) return;
    axis *outer = &s->free.at[s->free.count - 1], strip = *outer;
    if (s->indices.count && strip.strides[UPDATE] >= s->indices.at[s->indices.count - 1].strides[UPDATE]) return;
    strip.size =
        clamp64(WIDEST_BYTES / element_bytes / strip.strides[UPDATE], 1, max64(places(&s->free) / FEWEST_ITEMS, 1));
    while (outer->size % strip.size) strip.size--;
    outer->size /= strip.size;
    for (int t = 0; t < TENSORS; t++) outer->strides[t] *= strip.size;
    add_axis(&s->indices, strip);
}

/* Windows must be one row thick, and long enough to outweigh reading an index and to share few cache lines. */
static void share_rows(scatter_schedule *s, const geometry *g, const atri_target *target, double cycles) {
    enum { SHORTEST_RUN_BYTES = 128, FEWEST_ROWS = 4 /* of an owner */ };
    int64_t rows = 0;
    for (int i = 0; i < s->components; i++) {
        if (g->extents.at[g->indexing->index_map.at[i]] > 1 || s->starts[i].limit <= rows) continue;
        rows = s->starts[i].limit;
        s->owned_component = i;
    }
    if (s->run * (int64_t)atr_type_size(atri_type(g->x)) < SHORTEST_RUN_BYTES) return;
    while (2 * s->owners * FEWEST_ROWS <= rows && atri_leaves_cores_idle(target, cycles, places(&s->free) * s->owners))
        s->owners *= 2;
}

/* Windows that are contiguous in x are made so in the updates too. */
static void arrange_updates(geometry *g, atr_value *updates, int count) {
    int last = atri_rank(g->x) - 1;
    while (last >= 0 && atri_dim(g->x, last) == 1) last--;
    atr_dims order = atri_dims_join(g->batch_axes, g->indexing->window), inverse = atri_dims_inverse(&order);
    if (last < 0 || g->extents.at[last] == 1) return;
    if (g->update_strides.at[g->indexing->window.at[atri_dims_find(&g->window_axes, last)]] == 1) return;
    for (int k = 0; k < count; k++) updates[k] = atr_transpose(updates[k], order);
    atr_dims strides = atri_dims_strides(&updates[0]->shape->dims);
    g->update_strides = atri_dims_pick(&strides, &inverse);
}

atr_value atri_schedule_scatter(atr_value scatter, const atri_target *target) {
    atri_arena *arena = &scatter->graph->arena;
    int count = scatter->operands.count / 2;
    atr_value *operands = atri_copy(arena, scatter->operands.at, (size_t)scatter->operands.count * sizeof(atr_value));
    geometry g = geometry_of(scatter);
    arrange_updates(&g, operands + count + 1, count);

    scatter_schedule s = {.body = scatter->bodies.at[0], .owners = 1};
    plan_index_loops(&s, &g);
    int64_t least_move = plan_window(&s, &g), element_bytes = (int64_t)atr_type_size(atri_type(g.x));
    s.lanes = s.run > 1 ? target->vector_bytes / max64(element_bytes, 4) : 0;
    while (s.lanes >= 2 * s.run) s.lanes /= 2;
    double cycles = (double)g.update->shape->elements * (4.0 / (double)s.run + 4.0 * count / (double)max64(s.lanes, 1));
    take_strips(&s, element_bytes);
    if (s.run <= least_move && least_move > 1) cut_columns(&s, element_bytes, cycles);
    share_rows(&s, &g, target, cycles);
    int64_t items = places(&s.free) * s.owners;
    s.batch = atri_cut_batch(target, items, cycles / (double)items);

    atri_kernel kernel = {
        .strategy = "scatter",
        .why = atri_format(arena, "%" PRId64 " independent slices, in runs of %" PRId64, s.batch.count, s.run),
        .emit = emit_scatter,
        .schedule = &s,
        .schedule_size = sizeof s,
        .tasks = atri_batch_tasks(s.batch),
        .cycles = cycles,
        .updated = count,
    };
    return atri_kernel_node(&kernel, (atr_values){scatter->operands.count, operands}, scatter->shape);
}
