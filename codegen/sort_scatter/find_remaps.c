/* Finding remaps. Each op makes its tables from those of its operands, or else starts a tree of its own. */
#include "codegen/sort_scatter/remap.h"

#include "codegen/fusion/fusion.h"
#include "ir/dims.h"
#include "ir/uses.h"
#include "ir/walk.h"
#include "support/integer.h"

#include <string.h>

enum { LONGEST_TABLE = 1 << 18, FEWEST_ELEMENTS = 256, SHORT_ROW = 16, DEEPEST = 16 };

typedef struct finder {
    atri_arena *arena;
    const atri_target *target;
    atri_uses uses;
    atr_value original;
    int depth;
    atri_map remaps; /* of the nodes that move data, and of the kernels that replaced them */
} finder;

static bool fits_tables(const atr_dims *dims) {
    ATRI_EACH (size, *dims)
        if (*size > LONGEST_TABLE || !*size) return false;
    return true;
}

/* Gives `to` an axis that takes every `step`-th entry of a table, which is NULL for the identity. */
static void take_axis(const finder *f, atri_remap *to, int axis, const int64_t *table, int64_t first, int64_t step) {
    int64_t *taken = ATRI_NEW(f->arena, int64_t, to->dims.at[axis]);
    for (int64_t i = 0; i < to->dims.at[axis]; i++)
        taken[i] = table ? table[first + i * step] - table[first] : i * step;
    to->base += table ? table[first] : 0;
    to->tables[axis] = taken;
}

static atri_remap as_source(const finder *f, atr_value node) {
    atri_remap whole = {node->shape->dims};
    atr_dims strides = atri_dims_strides(&whole.dims);
    for (int i = 0; i < strides.count; i++) take_axis(f, &whole, i, NULL, 0, strides.at[i]);
    ATRI_PUSH(f->arena, whole.sources, node);
    return whole;
}

const int64_t *atri_merged_table(atri_arena *arena, const atri_remap *remap, int first, int end) {
    int64_t size = 1;
    for (int i = first; i < end; i++) size *= remap->dims.at[i];
    int64_t *table = ATRI_NEW(arena, int64_t, size);
    for (int64_t k = 0; k < size; k++)
        for (int64_t i = end - 1, rest = k; i >= first; rest /= remap->dims.at[i--])
            table[k] += remap->tables[i][rest % remap->dims.at[i]];
    return table;
}

/* Each run of axes that the two shapes share is merged, and split again if its table is a sum. */
static bool reshape(const finder *f, const atri_remap *from, atri_remap *to) {
    atr_dims strides = atri_dims_strides(&to->dims);
    for (int old = 0, end = 0; end < to->dims.count;) {
        int old_first = old, first = end;
        int64_t have = 1, want = to->dims.at[end++];
        while (have != want) {
            if (have < want)
                have *= from->dims.at[old++];
            else
                want *= to->dims.at[end++];
        }
        if (have > LONGEST_TABLE) return false;
        const int64_t *merged = atri_merged_table(f->arena, from, old_first, old);
        for (int i = first; i < end; i++) take_axis(f, to, i, merged, 0, strides.at[i] / strides.at[end - 1]);
        if (memcmp(merged, atri_merged_table(f->arena, to, first, end), (size_t)have * sizeof *merged) != 0)
            return false;
    }
    return true;
}

static bool find_remap(finder *f, atr_value node, atri_remap *remap);

/* The parts must agree on every other axis. A part with sources that are new must have only those. Parts that are
 * `stored` are sources themselves, which makes a slice of a wider tensor agree with the rest. */
static bool concatenate(finder *f, atr_value node, bool stored, atri_remap *to) {
    int64_t axis = node->attrs->axes.at[0], *joined = ATRI_NEW(f->arena, int64_t, atri_dim(node, axis)), *next = joined;
    atr_dims dims = node->shape->dims;
    ATRI_EACH (operand, node->operands) {
        atri_remap part;
        if (!find_remap(f, *operand, &part)) return false;
        if (stored) part = as_source(f, *operand);
        if (next == joined) {
            *to = part;
            to->sources = (atri_nodes){0};
        }
        int place = 0;
        while (place < to->sources.count && to->sources.at[place] != part.sources.at[0]) place++;
        for (int i = 0; i < part.sources.count; i++) {
            if (place + i == to->sources.count) ATRI_PUSH(f->arena, to->sources, part.sources.at[i]);
            if (to->sources.at[place + i] != part.sources.at[i] || to->sources.count > ATRI_REMAP_SOURCES) return false;
        }
        for (int i = 0; i < dims.count; i++)
            if (i != axis && memcmp(to->tables[i], part.tables[i], (size_t)dims.at[i] * sizeof *joined) != 0)
                return false;
        int64_t shift = part.base - to->base + ((int64_t)place << ATRI_SOURCE_SHIFT);
        for (int64_t i = 0; i < part.dims.at[axis]; i++) *next++ = part.tables[axis][i] + shift;
        to->concatenations = (int)max64(to->concatenations, part.concatenations);
        to->is_awkward |= part.is_awkward;
    }
    to->dims = dims;
    to->tables[axis] = joined;
    to->is_awkward |= ++to->concatenations > 1 || dims.at[dims.count - 1] < SHORT_ROW;
    return true;
}

static bool follow(finder *f, atr_value node, atri_remap *to) {
    const atri_attrs *attrs = node->attrs;
    atri_remap from;
    *to = (atri_remap){node->shape->dims};
    if (node->op == ATRI_CONCATENATE)
        return concatenate(f, node, false, to) ||
               (atri_dim(node, atri_rank(node) - 1) >= SHORT_ROW && concatenate(f, node, true, to));
    if (!find_remap(f, atri_operand(node, 0), &from)) return false;
    *to = from;
    to->dims = node->shape->dims;
    to->is_awkward |= node->op == ATRI_TRANSPOSE && from.concatenations && to->dims.at[to->dims.count - 1] < SHORT_ROW;
    if (node->op == ATRI_RESHAPE) return reshape(f, &from, to);
    for (int i = 0; i < to->dims.count; i++) {
        int own = node->op == ATRI_BROADCAST ? atri_dims_find(&attrs->axes, i) : i;
        if (node->op == ATRI_SLICE)
            take_axis(f, to, i, from.tables[i], attrs->slice.starts.at[i], attrs->slice.strides.at[i]);
        else if (node->op == ATRI_REVERSE && atri_dims_has(&attrs->axes, i))
            take_axis(f, to, i, from.tables[i], to->dims.at[i] - 1, -1);
        else if (own < 0 || (node->op == ATRI_BROADCAST && from.dims.at[own] == 1))
            take_axis(f, to, i, NULL, 0, 0);
        else
            to->tables[i] = from.tables[node->op == ATRI_TRANSPOSE ? attrs->axes.at[i] : own];
    }
    return true;
}

/* A remap would take crossed rows an element at a time. */
static bool moves(atr_value node) {
    atri_op op = node->op;
    return op == ATRI_CONCATENATE || op == ATRI_SLICE || op == ATRI_REVERSE || op == ATRI_BROADCAST ||
           op == ATRI_RESHAPE || (op == ATRI_TRANSPOSE && !atri_crosses_rows(node));
}

/* Tables are made only for what leads to a concatenation or comes from one. */
static bool find_remap(finder *f, atr_value node, atri_remap *remap) {
    const atri_remap *known = atri_map_get(&f->remaps, node);
    if (known) *remap = *known;
    if (known || !fits_tables(&node->shape->dims)) return known;
    f->depth++;
    if (!moves(node) || f->depth > DEEPEST || !follow(f, node, remap)) *remap = as_source(f, node);
    f->depth--;
    atri_map_put(f->arena, &f->remaps, node, atri_copy(f->arena, remap, sizeof *remap));
    return true;
}

/* A gather's loop takes stacked coordinates straight from their parts. */
static bool stacks_coordinates(const finder *f, atr_value original) {
    if (original->op != ATRI_CONCATENATE) return false;
    atri_nodes users = atri_users(&f->uses, original);
    ATRI_EACH (user, users) {
        if (!*user || (*user)->op != ATRI_GATHER || atri_operand(*user, 0) == original) return false;
        if ((*user)->attrs->indexing.index_vector_dim != original->attrs->axes.at[0]) return false;
    }
    return true;
}

static atr_value choose_remap(atr_value node, void *context) {
    finder *f = context;
    if (!moves(node) || stacks_coordinates(f, f->original)) return NULL;
    const atri_remap *before = atri_map_get(&f->remaps, atri_operand(node, 0));
    atri_remap remap;
    if ((node->op != ATRI_CONCATENATE && !(before && before->concatenations)) || !find_remap(f, node, &remap))
        return NULL;
    /* A loop that reads a broadcast of a stored value needs no copy of it. */
    if (!remap.is_awkward || node->shape->elements < FEWEST_ELEMENTS || node->op == ATRI_BROADCAST) return NULL;
    atr_value kernel = atri_schedule_remap(&remap, f->target);
    if (kernel) atri_map_put(f->arena, &f->remaps, kernel, atri_map_get(&f->remaps, node));
    return kernel;
}

const atri_function *atri_choose_remaps(const atri_function *function, const atri_target *target) {
    atr_graph *graph = function->root->graph;
    finder f = {&graph->arena, target, atri_find_uses(&graph->arena, function)};
    return atri_rewrite(graph, function, (atri_pass){choose_remap, &f, .control_only = true, .original = &f.original});
}
