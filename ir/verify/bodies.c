/* Shape rules of reductions, scatters, sorts and control flow. */
#include "ir/verify/verify.h"

static const atri_shape *scalar(const atri_check *c, atr_type type) { return atri_array(c->graph, type, ATR_NO_DIMS); }

/* A result with the type of each of the first `count` operands: one is bare, and several are a tuple. */
static const atri_shape *results(const atri_check *c, int count, atr_dims dims) {
    if (count == 1) return atri_array(c->graph, atri_given(c, 0)->type, dims);
    const atri_shape **items = ATRI_NEW(&c->graph->arena, const atri_shape *, count);
    for (int i = 0; i < count; i++) items[i] = atri_array(c->graph, atri_given(c, i)->type, dims);
    return atri_tuple_shape(c->graph, count, items);
}

static void expect_parameters(const atri_check *c, const char *what, const atri_function *body, int count) {
    ATRI_EXPECT(c, body->parameters.count == count, "%s to have %d parameter%s, given %d", what, count,
                count == 1 ? "" : "s", body->parameters.count);
}

static void expect_parameter(const atri_check *c, const char *what, const atri_function *body, int index,
                             const atri_shape *shape) {
    const atri_shape *given = body->parameters.at[index]->shape;
    ATRI_EXPECT(c, given == shape, "parameter %d of %s to be %s, given %s", index, what, atri_spelt(c, shape),
                atri_spelt(c, given));
}

static void expect_root(const atri_check *c, const char *what, const atri_function *body, const atri_shape *shape) {
    ATRI_EXPECT(c, body->root->shape == shape, "%s to return %s, given %s", what, atri_spelt(c, shape),
                atri_spelt(c, body->root->shape));
}

/* It takes an accumulator for each of the first `count` operands, then an element of each. */
static void expect_combiner(const atri_check *c, const char *what, const atri_function *body, int count) {
    expect_parameters(c, what, body, 2 * count);
    for (int i = 0; i < 2 * count; i++) expect_parameter(c, what, body, i, scalar(c, atri_given(c, i % count)->type));
    expect_root(c, what, body, results(c, count, ATR_NO_DIMS));
}

/* It takes two elements of each in turn. */
static void expect_comparator(const atri_check *c, const char *what, const atri_function *body, int count) {
    expect_parameters(c, what, body, 2 * count);
    for (int i = 0; i < 2 * count; i++) expect_parameter(c, what, body, i, scalar(c, atri_given(c, i / 2)->type));
    expect_root(c, what, body, scalar(c, ATR_PRED));
}

static void expect_same_dims(const atri_check *c, int count) {
    for (int i = 1; i < count; i++)
        ATRI_EXPECT(c, atri_dims_equal(&atri_given(c, 0)->dims, &atri_given(c, i)->dims),
                    "operands with the same dims, given %s and %s", atri_spelt(c, atri_given(c, 0)),
                    atri_spelt(c, atri_given(c, i)));
}

/* Checks tensors, inits and a combiner, and returns how many tensors there are. */
static int check_reduction(const atri_check *c) {
    int count = c->operands.count / 2;
    ATRI_EXPECT(c, c->operands.count % 2 == 0, "an init for each tensor, given %d operand%s", c->operands.count,
                count ? "s" : "");
    expect_same_dims(c, count);
    for (int i = 0; i < count; i++)
        atri_expect_shape(c, "an init", atri_given(c, count + i), scalar(c, atri_given(c, i)->type));
    expect_combiner(c, "the body", c->bodies.at[0], count);
    return count;
}

const atri_shape *atri_infer_reduce(const atri_check *c) {
    const atr_dims *dims = &atri_given(c, 0)->dims;
    int count = check_reduction(c);
    atri_expect_axes(c, "dimensions", &c->attrs->axes, dims->count);
    atr_dims kept = atri_dims_others(&c->attrs->axes, dims->count);
    return results(c, count, atri_dims_pick(dims, &kept));
}

static atr_dims window_places(const atri_check *c) {
    const atri_shape *x = atri_given(c, 0);
    const atri_window *window = &c->attrs->window;
    ATRI_EXPECT(c, window->count == x->dims.count, "a window with the %d axes of %s, given %" PRId64, x->dims.count,
                atri_spelt(c, x), window->count);
    atr_dims dims = x->dims;
    for (int i = 0; i < dims.count; i++) {
        ATRI_EXPECT(c, window->at[i].size >= 1, "window sizes of 1 or more, given %" PRId64, window->at[i].size);
        ATRI_EXPECT(c, !window->at[i].reversed, "a window that is not reversed, given one reversed along axis %d", i);
        dims.at[i] = atri_window_places(c, &window->at[i], x, i);
    }
    return dims;
}

const atri_shape *atri_infer_reduce_window(const atri_check *c) {
    int count = check_reduction(c);
    return results(c, count, window_places(c));
}

const atri_shape *atri_infer_select_scatter(const atri_check *c) {
    atri_expect_shape(c, "the source", atri_given(c, 1), results(c, 1, window_places(c)));
    atri_expect_shape(c, "the init", atri_given(c, 2), results(c, 1, ATR_NO_DIMS));
    ATRI_EACH (axis, c->attrs->window)
        ATRI_EXPECT(c, axis->lhs_dilation == 1 && axis->rhs_dilation == 1,
                    "dilations of 1, given %" PRId64 " and %" PRId64, axis->lhs_dilation, axis->rhs_dilation);
    expect_comparator(c, "select", c->bodies.at[0], 1);
    expect_combiner(c, "scatter", c->bodies.at[1], 1);
    return atri_given(c, 0);
}

const atri_shape *atri_infer_scatter(const atri_check *c) {
    int count = c->operands.count / 2;
    ATRI_EXPECT(c, count && c->operands.count % 2, "tensors, indices and an update for each tensor, given %d operands",
                c->operands.count);
    expect_same_dims(c, count);
    const atri_shape *x = atri_given(c, 0), *update = atri_given(c, count + 1);
    const atri_indexing *n = &c->attrs->indexing;
    atri_expect_axes(c, "update_window_dims", &n->window, update->dims.count);
    atr_dims window = atri_dims_pick(&update->dims, &n->window);
    atr_dims dims = atri_check_indexing(c, x, atri_given(c, count), window);
    for (int i = 0; i < count; i++)
        atri_expect_shape(c, "an update", atri_given(c, count + 1 + i),
                          atri_array(c->graph, atri_given(c, i)->type, dims));

    atr_dims kept = atri_dims_neither(&n->collapsed, &n->operand_batching, x->dims.count);
    for (int i = 0; i < kept.count; i++)
        ATRI_EXPECT(c, window.at[i] <= x->dims.at[kept.at[i]], "an update window that fits in %s, given %s",
                    atri_spelt(c, x), atri_dims_text(c->graph, &window));
    expect_combiner(c, "the body", c->bodies.at[0], count);
    return results(c, count, x->dims);
}

const atri_shape *atri_infer_sort(const atri_check *c) {
    atri_only_axis(c);
    expect_same_dims(c, c->operands.count);
    expect_comparator(c, "the comparator", c->bodies.at[0], c->operands.count);
    return results(c, c->operands.count, atri_given(c, 0)->dims);
}

const atri_shape *atri_infer_top_k(const atri_check *c) {
    const atri_shape *x = atri_given(c, 0);
    atr_dims dims = x->dims;
    ATRI_EXPECT(c, dims.count, "an operand with an axis, given %s", atri_spelt(c, x));
    atri_expect_range(c, "a last axis", dims.at[dims.count - 1], 0, INT32_MAX);
    atri_expect_range(c, "k", c->attrs->top_k.k, 0, dims.at[dims.count - 1]);
    atri_expect_range(c, "largest", c->attrs->top_k.largest, 0, 1);
    dims.at[dims.count - 1] = c->attrs->top_k.k;
    return atri_tuple_shape(c->graph, 2,
                            (const atri_shape *[]){results(c, 1, dims), atri_array(c->graph, ATR_S32, dims)});
}

const atri_shape *atri_infer_tuple(const atri_check *c) {
    const atri_shape **items = ATRI_NEW(&c->graph->arena, const atri_shape *, c->operands.count);
    for (int i = 0; i < c->operands.count; i++) items[i] = atri_given(c, i);
    return atri_tuple_shape(c->graph, c->operands.count, items);
}

const atri_shape *atri_infer_tuple_element(const atri_check *c) {
    const atri_shape *tuple = atri_given(c, 0);
    ATRI_EXPECT(c, tuple->count, "a tuple with items, given %s", atri_spelt(c, tuple));
    atri_expect_range(c, "an index", c->attrs->index, 0, tuple->count - 1);
    return tuple->items[c->attrs->index];
}

/* The body takes `count` operands, from `first` on. */
static void expect_takes(const atri_check *c, const char *what, const atri_function *body, int first, int count) {
    expect_parameters(c, what, body, count);
    for (int i = 0; i < count; i++) expect_parameter(c, what, body, i, atri_given(c, first + i));
}

const atri_shape *atri_infer_call(const atri_check *c) {
    expect_takes(c, "the callee", c->bodies.at[0], 0, c->operands.count);
    return c->bodies.at[0]->root->shape;
}

const atri_shape *atri_infer_while(const atri_check *c) {
    expect_takes(c, "the condition", c->bodies.at[0], 0, 1);
    expect_root(c, "the condition", c->bodies.at[0], scalar(c, ATR_PRED));
    expect_takes(c, "the body", c->bodies.at[1], 0, 1);
    expect_root(c, "the body", c->bodies.at[1], atri_given(c, 0));
    return atri_given(c, 0);
}

const atri_shape *atri_infer_conditional(const atri_check *c) {
    int count = c->bodies.count;
    ATRI_EXPECT(c, count, "at least 1 branch, given 0");
    ATRI_EXPECT(c, c->operands.count == count + 1, "%d operands, a selector and one for each branch, given %d",
                count + 1, c->operands.count);
    const atri_shape *selector = atri_given(c, 0), *result = c->bodies.at[0]->root->shape;
    ATRI_EXPECT(c, selector == scalar(c, ATR_S32) || selector == scalar(c, ATR_PRED),
                "the selector to be pred[] or s32[], given %s", atri_spelt(c, selector));
    ATRI_EXPECT(c, selector->type == ATR_S32 || count == 2, "2 branches for a pred, given %d", count);
    for (int i = 0; i < count; i++) {
        expect_takes(c, "a branch", c->bodies.at[i], i + 1, 1);
        expect_root(c, "every branch", c->bodies.at[i], result);
    }
    return result;
}
