/* Operations on short lists of integers. */
#ifndef ATRI_DIMS_H
#define ATRI_DIMS_H

#include "support/error.h"

static inline void atri_dims_push(atr_dims *dims, int64_t value) {
    if (dims->count == ATR_MAX_RANK) atri_fail(ATR_UNSUPPORTED, "a tensor has more than %d axes", ATR_MAX_RANK);
    dims->at[dims->count++] = value;
}

/* The place of `value` in the list, or -1. */
static inline int atri_dims_find(const atr_dims *dims, int64_t value) {
    for (int i = 0; i < dims->count; i++)
        if (dims->at[i] == value) return i;
    return -1;
}

static inline bool atri_dims_has(const atr_dims *dims, int64_t value) { return atri_dims_find(dims, value) >= 0; }

static inline bool atri_dims_equal(const atr_dims *a, const atr_dims *b) {
    for (int i = 0; i < a->count && a->count == b->count; i++)
        if (a->at[i] != b->at[i]) return false;
    return a->count == b->count;
}

static inline bool atri_dims_all(const atr_dims *dims, int64_t value) {
    for (int i = 0; i < dims->count; i++)
        if (dims->at[i] != value) return false;
    return true;
}

static inline int64_t atri_dims_product(const atr_dims *dims) {
    int64_t product = 1;
    for (int i = 0; i < dims->count; i++) product *= dims->at[i];
    return product;
}

static inline atr_dims atri_dims_fill(int count, int64_t value) {
    atr_dims dims = {0};
    while (dims.count < count) atri_dims_push(&dims, value);
    return dims;
}

static inline atr_dims atri_dims_range(int begin, int end) {
    atr_dims dims = {0};
    for (int i = begin; i < end; i++) atri_dims_push(&dims, i);
    return dims;
}

static inline atr_dims atri_dims_join(atr_dims first, atr_dims second) {
    for (int i = 0; i < second.count; i++) atri_dims_push(&first, second.at[i]);
    return first;
}

/* dims[axes[0]], dims[axes[1]]... */
static inline atr_dims atri_dims_pick(const atr_dims *dims, const atr_dims *axes) {
    atr_dims picked = {0};
    for (int i = 0; i < axes->count; i++) atri_dims_push(&picked, dims->at[axes->at[i]]);
    return picked;
}

/* The elements across some of a tensor's axes. */
static inline int64_t atri_dims_across(const atr_dims *dims, const atr_dims *axes) {
    atr_dims picked = atri_dims_pick(dims, axes);
    return atri_dims_product(&picked);
}

/* The axes below `rank` that are not in `axes`, in order. */
static inline atr_dims atri_dims_others(const atr_dims *axes, int rank) {
    atr_dims others = {0};
    for (int i = 0; i < rank; i++)
        if (!atri_dims_has(axes, i)) atri_dims_push(&others, i);
    return others;
}

/* Those that are in neither list: a dot's free axes, or those that a gather's window keeps. */
static inline atr_dims atri_dims_neither(const atr_dims *first, const atr_dims *second, int rank) {
    atr_dims rest = {0};
    for (int i = 0; i < rank; i++)
        if (!atri_dims_has(first, i) && !atri_dims_has(second, i)) atri_dims_push(&rest, i);
    return rest;
}

/* Those that are in either list. */
static inline atr_dims atri_axes_union(const atr_dims *a, const atr_dims *b, int rank) {
    atr_dims rest = atri_dims_neither(a, b, rank);
    return atri_dims_others(&rest, rank);
}

/* The place in `list` of each of `axes`. */
static inline atr_dims atri_axes_places(const atr_dims *axes, const atr_dims *list) {
    atr_dims places = {0};
    for (int i = 0; i < axes->count; i++) atri_dims_push(&places, atri_dims_find(list, axes->at[i]));
    return places;
}

/* The places in `list` that hold one of `values`, in order. */
static inline atr_dims atri_dims_where(const atr_dims *list, const atr_dims *values) {
    atr_dims places = {0};
    for (int i = 0; i < list->count; i++)
        if (atri_dims_has(values, list->at[i])) atri_dims_push(&places, i);
    return places;
}

/* The axes whose size is not 1. */
static inline atr_dims atri_long_axes(const atr_dims *dims) {
    atr_dims units = atri_dims_where(dims, &ATR_DIMS(1));
    return atri_dims_others(&units, dims->count);
}

/* Their sizes. */
static inline atr_dims atri_long_dims(const atr_dims *dims) {
    atr_dims axes = atri_long_axes(dims);
    return atri_dims_pick(dims, &axes);
}

/* Does this transpose leave every element where it is in memory? */
static inline bool atri_keeps_order(const atr_dims *dims, const atr_dims *permutation) {
    int64_t last = -1;
    for (int i = 0; i < permutation->count; i++) {
        int64_t axis = permutation->at[i];
        if (dims->at[axis] == 1) continue;
        if (axis < last) return false;
        last = axis;
    }
    return true;
}

static inline atr_dims atri_dims_inverse(const atr_dims *permutation) {
    atr_dims inverse = {.count = permutation->count};
    for (int i = 0; i < permutation->count; i++) inverse.at[permutation->at[i]] = i;
    return inverse;
}

/* Row-major strides, in elements. */
static inline atr_dims atri_dims_strides(const atr_dims *dims) {
    atr_dims strides = atri_dims_fill(dims->count, 1);
    for (int i = dims->count - 2; i >= 0; i--) strides.at[i] = strides.at[i + 1] * dims->at[i + 1];
    return strides;
}

#endif
