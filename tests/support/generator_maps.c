/* The random generator's elementwise ops and data movement. */
#include "tests/support/generator.h"

#include <math.h>

typedef atr_value unary(atr_value);
typedef atr_value binary(atr_value, atr_value);

static item partner(generator *g, item x) { return value_of(g, atri_type(x.node), dims_of(x)); }

/* On the integers up to SMALL, four times any of these is far from a half, so it rounds one way. */
static void transcendental(generator *g, item x) {
    if (atri_is(atri_type(x.node), ATRI_HALF)) x = converted(x, ATR_F32);
    atr_value y = within(x, SMALL).node;
    if (one_in(g, 3))
        y = ONE_OF(g, unary *, atr_log, atr_log1p, atr_sqrt, atr_rsqrt,
                   atr_cbrt)(atr_add(atr_abs(y), atri_splat(y, 1)));
    else
        y = ONE_OF(g, unary *, atr_exp, atr_expm1, atr_tanh, atr_logistic, atr_erf, atr_erfc, atr_sin, atr_cos,
                   atr_tan)(y);
    keep(g, atr_round_even(atr_mul(y, atri_splat(y, 4))), 256);
}

static void on_floats(generator *g, item x) {
    double limit = exact_limit(atri_type(x.node));
    item y = partner(g, x);
    switch (between(g, 0, 7)) {
    case 0: transcendental(g, x); break;
    case 1: keep(g, ONE_OF(g, unary *, atr_neg, atr_abs, atr_sign, atr_stop_gradient)(x.node), fmax(x.bound, 1)); break;
    case 2:
        x = within(x, limit);
        y.node = atr_div(x.node, atri_splat(x.node, ONE_OF(g, double, 1, 2, -4)));
        keep(g, ONE_OF(g, unary *, atr_floor, atr_ceil, atr_round, atr_round_even)(y.node), x.bound);
        break;
    case 3:
    case 4:
        x = within(x, sqrt(limit));
        y = within(y, sqrt(limit));
        keep(g, atr_mul(x.node, y.node), x.bound * y.bound);
        break;
    default:
        x = within(x, limit / 2);
        y = within(y, limit / 2);
        keep(g, ONE_OF(g, binary *, atr_add, atr_sub)(x.node, y.node), x.bound + y.bound);
    }
}

static void on_bits(generator *g, item x) {
    atr_value y = NULL;
    if (atri_type(x.node) == ATR_PRED)
        y = one_in(g, 4) ? atr_not(x.node)
                         : ONE_OF(g, binary *, atr_and, atr_or, atr_xor, atr_add, atr_mul)(x.node, partner(g, x).node);
    else if (one_in(g, 4))
        y = ONE_OF(g, unary *, atr_neg, atr_abs, atr_sign, atr_not, atr_clz, atr_popcount)(x.node);
    else
        y = ONE_OF(g, binary *, atr_add, atr_add, atr_sub, atr_mul, atr_div, atr_rem, atr_pow, atr_and, atr_or, atr_xor,
                   atr_shift_left, atr_shift_right_logical, atr_shift_right_arithmetic)(x.node, partner(g, x).node);
    keep(g, y, 0);
}

static void bitcast(generator *g, item x) {
    atr_type from = atri_type(x.node), to = any_type(g, ATRI_INTEGER);
    int64_t parts = (int64_t)(atr_type_size(to) / atr_type_size(from)), rank = atri_rank(x.node);
    if (from == ATR_PRED || (parts > 1 && (!rank || atri_dim(x.node, rank - 1) % parts))) return;
    if (parts > 1) x.node = atr_reshape(x.node, ATR_DIMS(x.node->shape->elements / parts, parts));
    keep(g, atr_bitcast(with_plain_zeros(x).node, to), 0);
}

static void rare_op(generator *g, item x) {
    if (!is_float(x) || one_in(g, 3))
        bitcast(g, x);
    else if (one_in(g, 4))
        keep(g, atr_is_finite(x.node), 0);
    else if (one_in(g, 2))
        keep(g, atr_rem(within(x, 1e6).node, atri_splat(x.node, 5)), 4);
    else
        keep(g, atr_reduce_precision(within(x, 100).node, 5, (int)between(g, 0, 8)), 128);
}

void make_elementwise(generator *g, item x) {
    int64_t kind = between(g, 0, 14);
    if (kind < 8) {
        (is_float(x) ? on_floats : on_bits)(g, x);
    } else if (kind < 10) {
        item y = converted(x, any_type(g, ATRI_ANY));
        keep(g, y.node, y.bound);
    } else if (kind < 12) {
        item y = partner(g, x);
        keep(g, ONE_OF(g, binary *, atr_max, atr_min)(x.node, y.node), fmax(x.bound, y.bound));
    } else if (kind < 14) {
        item y = partner(g, x);
        atr_direction direction = (atr_direction)between(g, ATR_EQ, ATR_GE);
        atr_value test = one_in(g, 4) ? atr_compare_total(with_plain_zeros(x).node, direction, with_plain_zeros(y).node)
                                      : atr_compare(x.node, direction, y.node);
        if (one_in(g, 3)) test = value_of(g, ATR_PRED, dims_of(x)).node;
        item z = partner(g, x);
        keep(g, one_in(g, 4) ? test : atr_select(test, x.node, z.node), fmax(x.bound, z.bound));
    } else {
        rare_op(g, x);
    }
}

static atr_value reshape(generator *g, atr_value x) {
    atr_dims dims = {0};
    ATRI_EACH (dim, x->shape->dims) {
        int64_t size = *dim, factor = gcd64(size, between(g, 1, 12));
        if (dims.count && one_in(g, 2)) size *= dims.at[--dims.count];
        if (one_in(g, 2)) {
            atri_dims_push(&dims, factor);
            size /= factor;
        }
        atri_dims_push(&dims, size);
    }
    return atr_reshape(x, one_in(g, 5) ? shuffled(g, dims) : dims);
}

static atr_value broadcast(generator *g, atr_value x) {
    atr_dims dims = {0}, axes = {0};
    for (int i = 0; i <= atri_rank(x); i++) {
        if (one_in(g, 3)) atri_dims_push(&dims, any_size(g));
        if (i == atri_rank(x)) break;
        atri_dims_push(&axes, dims.count);
        atri_dims_push(&dims, atri_dim(x, i) == 1 ? any_size(g) : atri_dim(x, i));
    }
    return fits(g, dims) ? atr_broadcast(x, dims, axes) : x;
}

/* Each axis is whole, or a little or much shorter. */
static atr_dims smaller(generator *g, atr_dims dims) {
    ATRI_EACH (dim, dims)
        if (*dim > 1 && one_in(g, 2)) *dim = one_in(g, 2) ? *dim - between(g, 0, 2) : between(g, 1, *dim);
    return dims;
}

atr_value any_slice(generator *g, atr_value x, atr_dims axes) {
    atr_dims limits = x->shape->dims, sizes = smaller(g, limits);
    atr_dims starts = atri_dims_fill(limits.count, 0), strides = atri_dims_fill(limits.count, 1);
    ATRI_EACH (axis, axes) {
        starts.at[*axis] = between(g, 0, limits.at[*axis] - sizes.at[*axis]);
        limits.at[*axis] = starts.at[*axis] + sizes.at[*axis];
        if (one_in(g, 4)) strides.at[*axis] = between(g, 2, 3);
    }
    return atr_slice(x, starts, limits, strides);
}

atr_value any_pad(generator *g, atr_value x, atr_value fill, atr_dims axes) {
    atr_dims low = atri_dims_fill(atri_rank(x), 0), high = low, interior = low;
    ATRI_EACH (axis, axes) {
        int64_t size = atri_dim(x, *axis);
        low.at[*axis] = between(g, -min64(size, 2), 4);
        high.at[*axis] = between(g, -min64(size + low.at[*axis], 2), 4);
        interior.at[*axis] = one_in(g, 3) ? between(g, 1, 2) : 0;
    }
    return atr_pad(x, fill, low, high, interior);
}

static void pad(generator *g, item x) {
    item fill = value_of(g, atri_type(x.node), ATR_NO_DIMS);
    keep(g, any_pad(g, x.node, fill.node, some_axes(g, atri_rank(x.node))), fmax(x.bound, fill.bound));
}

static void concatenate(generator *g, item x) {
    if (!atri_rank(x.node)) return;
    int axis = (int)between(g, 0, atri_rank(x.node) - 1), count = (int)between(g, 1, one_in(g, 3) ? 7 : 3);
    int64_t place = between(g, 0, count - 1);
    atr_value parts[7];
    double bound = 0;
    for (int i = 0; i < count; i++) {
        atr_dims dims = dims_of(x);
        if (one_in(g, 2)) dims.at[axis] = any_size(g);
        item part = i == place || !fits(g, dims) ? x : value_of(g, atri_type(x.node), dims);
        parts[i] = part.node;
        bound = fmax(bound, part.bound);
    }
    keep(g, atr_concatenate((atr_values){count, parts}, axis), bound);
}

static void dynamic(generator *g, item x, bool update) {
    atr_dims sizes = smaller(g, dims_of(x));
    atr_type type = one_in(g, 2) ? ATR_S32 : any_type(g, ATRI_INTEGER);
    atr_value starts[ATR_MAX_RANK];
    for (int i = 0; i < sizes.count; i++) starts[i] = indices_of(g, type, ATR_NO_DIMS, atri_dim(x.node, i));
    atr_values all = {sizes.count, starts};
    item part = {atr_dynamic_slice(x.node, all, sizes), x.bound};
    if (!update) {
        keep(g, part.node, part.bound);
        return;
    }
    /* An update that reads what it replaces is the hard case for working in place. */
    if (one_in(g, 3))
        part.node = atr_reverse(part.node, some_axes(g, sizes.count));
    else
        part = value_of(g, atri_type(x.node), sizes);
    keep(g, atr_dynamic_update_slice(x.node, part.node, all), fmax(x.bound, part.bound));
}

void make_movement(generator *g, item x) {
    int rank = atri_rank(x.node);
    switch (between(g, 0, 10)) {
    case 0:
    case 1: keep(g, reshape(g, x.node), x.bound); break;
    case 2:
    case 3: keep(g, atr_transpose(x.node, shuffled(g, atri_dims_range(0, rank))), x.bound); break;
    case 4: keep(g, broadcast(g, x.node), x.bound); break;
    case 5: keep(g, atr_reverse(x.node, some_axes(g, rank)), x.bound); break;
    case 6: keep(g, any_slice(g, x.node, atri_dims_range(0, rank)), x.bound); break;
    case 7: pad(g, x); break;
    case 8: concatenate(g, x); break;
    default: dynamic(g, x, one_in(g, 2));
    }
}

/* The dimension numbers of a gather or a scatter. */
typedef struct indexed {
    atr_indexing numbers;
    atr_dims slice_sizes, dims; /* the second is of the result, or of the updates */
    atr_value indices;
} indexed;

static atr_dims with_inserted(atr_dims list, int64_t place, int64_t value) {
    atri_dims_push(&list, 0);
    for (int64_t i = list.count - 1; i > place; i--) list.at[i] = list.at[i - 1];
    list.at[place] = value;
    return list;
}

/* Gives each axis of x a role, and returns the sizes of those in the window. */
static atr_dims assign_axes(generator *g, atr_value x, indexed *n) {
    atr_dims window = {0};
    n->slice_sizes = smaller(g, x->shape->dims);
    for (int i = 0; i < atri_rank(x); i++) {
        bool in_window = !atri_dim(x, i) || one_in(g, 2), batching = !in_window && one_in(g, 3);
        if (in_window) {
            atri_dims_push(&window, n->slice_sizes.at[i]);
        } else {
            atri_dims_push(batching ? &n->numbers.operand_batching : &n->numbers.collapsed, i);
            n->slice_sizes.at[i] = 1;
        }
        if (!batching && one_in(g, 4) == in_window) atri_dims_push(&n->numbers.index_map, i);
    }
    n->numbers.index_map = shuffled(g, n->numbers.index_map);
    return window;
}

static bool choose_indexing(generator *g, atr_value x, indexed *n) {
    atr_indexing *numbers = &n->numbers;
    *n = (indexed){.numbers.size = sizeof *numbers};
    atr_dims window = assign_axes(g, x, n), batch = atri_dims_pick(&x->shape->dims, &numbers->operand_batching);
    for (int64_t extra = between(g, 0, 2); extra; extra--) atri_dims_push(&batch, any_size(g));
    atr_dims order = shuffled(g, atri_dims_range(0, batch.count)), places = atri_dims_inverse(&order);
    batch = atri_dims_pick(&batch, &order);
    int64_t vector = numbers->index_vector_dim = one_in(g, 2) ? batch.count : between(g, 0, batch.count);
    for (int i = 0; i < numbers->operand_batching.count; i++)
        atri_dims_push(&numbers->index_batching, places.at[i] + (places.at[i] >= vector));
    bool implicit = vector == batch.count && numbers->index_map.count == 1 && one_in(g, 2);
    atr_dims index_dims = implicit ? batch : with_inserted(batch, vector, numbers->index_map.count);

    n->dims = batch;
    int64_t place = one_in(g, 2) ? batch.count : 0;
    ATRI_EACH (size, window) {
        place = between(g, place, n->dims.count);
        n->dims = with_inserted(n->dims, place, *size);
        atri_dims_push(&numbers->window, place++);
    }
    if (!fits(g, n->dims) || !fits(g, index_dims)) return false;
    int64_t limit = 1, first = numbers->index_map.at[0];
    if (numbers->index_map.count) limit += atri_dim(x, first) - n->slice_sizes.at[first];
    n->indices = indices_of(g, one_in(g, 2) ? ATR_S32 : any_type(g, ATRI_INTEGER), index_dims, limit);
    return true;
}

void make_gather(generator *g, item x) {
    indexed n;
    if (choose_indexing(g, x.node, &n)) keep(g, atr_gather(x.node, n.indices, n.slice_sizes, &n.numbers), x.bound);
}

/* A float is summed, if the sum stays exact. Otherwise the order of the updates shows in the result. */
void make_scatter(generator *g, item x) {
    indexed n;
    if (!choose_indexing(g, x.node, &n)) return;
    int count = one_in(g, 5) ? 2 : 1;
    double most = SMALL * ((double)n.indices->shape->elements + (double)atri_dims_product(&n.dims) + 1);
    atr_graph *body = new_graph();
    atr_value xs[2], updates[2], olds[2], news[2];
    for (int k = 0; k < count; k++) {
        xs[k] = within(k ? value_of(g, any_type(g, ATRI_ANY), dims_of(x)) : x, SMALL).node;
        updates[k] = within(value_of(g, atri_type(xs[k]), n.dims), SMALL).node;
        olds[k] = atr_parameter(body, atri_type(xs[k]), ATR_NO_DIMS);
    }
    for (int k = 0; k < count; k++) {
        atr_type type = atri_type(xs[k]);
        news[k] = atr_parameter(body, type, ATR_NO_DIMS);
        if (atri_is(type, ATRI_INTEGER) && one_in(g, 2))
            news[k] = atr_sub(news[k], atr_mul(olds[k], atr_scalar(body, type, 3)));
        else if (!one_in(g, 4))
            news[k] = (most <= exact_limit(type) ? atr_add : atr_max)(olds[k], news[k]);
    }
    atr_return(body, (atr_values){count, news});
    atr_value y = atr_scatter((atr_values){count, xs}, n.indices, (atr_values){count, updates}, &n.numbers, body);
    for (int k = 0; k < count; k++) keep(g, count > 1 ? atr_tuple_element(y, k) : y, most);
}
