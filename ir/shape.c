/* Interned shapes. Sizes are checked for overflow here, once. */
#include "ir/graph.h"
#include "support/text.h"

#include <inttypes.h>
#include <string.h>

void atri_print_dims(atri_text *text, const atr_dims *dims) {
    atri_printf(text, "{");
    for (int i = 0; i < dims->count; i++) atri_printf(text, "%s%" PRId64, i ? "," : "", dims->at[i]);
    atri_printf(text, "}");
}

void atri_print_shape(atri_text *text, const atri_shape *shape) {
    if (shape->type == ATR_TUPLE) {
        atri_printf(text, "(");
        for (int i = 0; i < shape->count; i++) {
            if (i) atri_printf(text, ", ");
            atri_print_shape(text, shape->items[i]);
        }
        atri_printf(text, ")");
        return;
    }
    atri_printf(text, "%s[", atr_type_name(shape->type));
    for (int i = 0; i < shape->dims.count; i++) atri_printf(text, "%s%" PRId64, i ? "," : "", shape->dims.at[i]);
    atri_printf(text, "]");
}

const char *atri_shape_text(atr_graph *graph, const atri_shape *shape) {
    atri_text text = {.arena = &graph->arena};
    atri_print_shape(&text, shape);
    return text.chars;
}

static const atri_shape *remember(atr_graph *graph, const void *key, size_t size, const atri_shape *shape) {
    const atri_shape *kept = atri_copy(&graph->arena, shape, sizeof *shape);
    atri_table_put(&graph->arena, &graph->shapes, key, size, kept);
    return kept;
}

const atri_shape *atri_array(atr_graph *graph, atr_type type, atr_dims dims) {
    ATRI_REQUIRE(atri_is(type, ATRI_ANY), "expected an element type, given %d", (int)type);
    ATRI_REQUIRE(dims.count >= 0, "expected a rank of 0 or more, given %d", dims.count);
    if (dims.count > ATR_MAX_RANK)
        atri_fail(ATR_UNSUPPORTED, "a tensor has %d axes, and the limit is %d", dims.count, ATR_MAX_RANK);

    /* The key starts with the type, which no tuple's first item, an address, can equal. */
    int64_t key[1 + ATR_MAX_RANK] = {type};
    size_t size = (size_t)(1 + dims.count) * sizeof(int64_t);
    memcpy(key + 1, dims.at, size - sizeof(int64_t));
    const atri_shape *known = atri_table_get(&graph->shapes, key, size);
    if (known) return known;

    atri_shape shape = {.type = type, .dims.count = dims.count, .elements = 1, .leaves = 1};
    memcpy(shape.dims.at, dims.at, size - sizeof(int64_t));
    int64_t extent = (int64_t)atr_type_size(type); /* an empty tensor's strides must not overflow either */
    ATRI_EACH (dim, dims) {
        ATRI_REQUIRE(*dim >= 0, "expected sizes of 0 or more, given %s", atri_shape_text(graph, &shape));
        if (__builtin_mul_overflow(extent, *dim ? *dim : 1, &extent) || extent > ATRI_MAX_BYTES)
            atri_fail(ATR_UNSUPPORTED, "%s is past the limit of 2^40 bytes for a tensor",
                      atri_shape_text(graph, &shape));
        shape.elements *= *dim;
    }
    shape.bytes = shape.elements * (int64_t)atr_type_size(type);
    return remember(graph, atri_copy(&graph->arena, key, size), size, &shape);
}

const atri_shape *atri_tuple_shape(atr_graph *graph, int count, const atri_shape *const *items) {
    size_t size = (size_t)count * sizeof(const atri_shape *);
    const atri_shape *known = atri_table_get(&graph->shapes, (const void *)items, size);
    if (known) return known;

    int *first_leaves = ATRI_NEW(&graph->arena, int, count);
    atri_shape shape = {.type = ATR_TUPLE, .count = count, .first_leaves = first_leaves, .nesting = 1};
    for (int i = 0; i < count; i++) {
        first_leaves[i] = shape.leaves;
        shape.leaves += items[i]->leaves;
        shape.bytes += items[i]->bytes;
        if (items[i]->nesting >= shape.nesting) shape.nesting = items[i]->nesting + 1;
        shape.all_items += 1 + items[i]->all_items;
        if (shape.all_items > ATRI_MAX_ITEMS)
            atri_fail(ATR_UNSUPPORTED, "a tuple is past the limit of %d items", ATRI_MAX_ITEMS);
    }
    if (shape.nesting > ATRI_MAX_NESTING)
        atri_fail(ATR_UNSUPPORTED, "tuples nest past the limit of %d levels", ATRI_MAX_NESTING);
    shape.items = (const atri_shape *const *)atri_copy(&graph->arena, (const void *)items, size);
    return remember(graph, (const void *)shape.items, size, &shape);
}

const atri_shape *atri_import_shape(atr_graph *graph, const atri_shape *shape) {
    if (shape->type != ATR_TUPLE) return atri_array(graph, shape->type, shape->dims);
    const atri_shape **items = ATRI_NEW(&graph->arena, const atri_shape *, shape->count);
    for (int i = 0; i < shape->count; i++) items[i] = atri_import_shape(graph, shape->items[i]);
    return atri_tuple_shape(graph, shape->count, items);
}

const atri_shape *atri_leaf_shape(const atri_shape *shape, int index) {
    while (shape->type == ATR_TUPLE) {
        const atri_shape *const *item = shape->items;
        for (; index >= (*item)->leaves; item++) index -= (*item)->leaves;
        shape = *item;
    }
    return shape;
}

void atri_push_leaves(atri_arena *arena, atri_shapes *list, const atri_shape *shape) {
    if (shape->type != ATR_TUPLE) ATRI_PUSH(arena, *list, shape);
    for (int i = 0; i < shape->count; i++) atri_push_leaves(arena, list, shape->items[i]);
}
