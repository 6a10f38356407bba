/* Makes the mean and the variance of a batch norm in one pass.
 *
 * A variance down the columns of a large f32 tensor waits for the mean, and then fetches the tensor again. Both follow
 * from the sums of v and of v * v, and so does the sum of v - mean in their gradient. Those two are made in f64. What
 * cancels there is a standard deviation of less than one rounding of the mean in f32. */
#include "ir/uses.h"
#include "ir/walk.h"
#include "lower/optimize/rules.h"

typedef struct finder {
    atri_map variances; /* a tensor, to the sum of its squares about its mean */
    atr_value original;
} finder;

static bool is_square(atr_value x) { return x->op == ATRI_MUL && atri_operand(x, 0) == atri_operand(x, 1); }

/* The v - mean that is summed, squared or not; or NULL. */
static atr_value centred_in(atr_value sum) {
    atr_value x = atri_operand(sum, 0);
    if (is_square(x)) x = atri_operand(x, 0);
    return x->op == ATRI_SUB && atri_along_sum(atri_operand(x, 1), sum) ? x : NULL;
}

/* A row is read again from cache, and so is a small tensor. */
static bool is_far_variance(atr_value sum) {
    enum { LARGE = 1 << 17 };
    if (!atri_is_loose_sum(sum) || atri_type(sum) != ATR_F32) return false;
    atr_value x = atri_operand(sum, 0), centred = centred_in(sum);
    return is_square(x) && centred && atri_is_centred(centred) && x->shape->elements >= LARGE &&
           !atri_dims_has(&sum->attrs->axes, atri_rank(x) - 1);
}

static atr_value from_moments(atr_value sum, atr_value centred) {
    const double rounding = 0x1p-48; /* of a sum in f64, at most */
    atr_value v = atri_as_type(atri_operand(centred, 0), ATR_F64),
              total = atri_reduce_with(v, ATRI_ADD, sum->attrs->axes);
    atr_value mean = atri_as_type(atri_along_sum(atri_operand(centred, 1), sum), ATR_F64);
    int64_t count = v->shape->elements / sum->shape->elements;
    atr_value rest = atr_sub(total, atr_mul(mean, atri_splat(mean, (double)count)));
    if (atri_operand(sum, 0) == centred) return rest;
    atr_value squares = atri_reduce_with(atr_mul(v, v), ATRI_ADD, sum->attrs->axes);
    atr_value spread = atr_sub(squares, atr_mul(mean, atr_add(total, rest)));
    atr_value is_noise = atr_compare(spread, ATR_LT, atr_mul(squares, atri_splat(mean, rounding)));
    return atr_select(is_noise, atri_splat(mean, 0), spread);
}

static bool has_variance(const finder *f, atr_value v) {
    atr_value variance = atri_map_get(&f->variances, v);
    return variance && atri_dims_equal(&variance->attrs->axes, &f->original->attrs->axes);
}

static atr_value use_moments(atr_value node, void *context) {
    const finder *f = context;
    if (!atri_is_loose_sum(node)) return NULL;
    atr_value centred = centred_in(f->original), wide = NULL;
    if (has_variance(f, atri_operand(f->original, 0)))
        wide = atri_reduce_with(atri_as_type(atri_operand(node, 0), ATR_F64), ATRI_ADD, node->attrs->axes);
    else if (centred && atri_is_centred(centred) && has_variance(f, atri_operand(centred, 0)))
        wide = from_moments(node, centred_in(node));
    return wide ? atri_as_type(wide, ATR_F32) : NULL;
}

const atri_function *atri_share_moments(const atri_function *function) {
    atr_graph *graph = function->root->graph;
    atri_nodes nodes = atri_find_uses(&graph->arena, function).order;
    finder f = {0};
    ATRI_EACH (sum, nodes)
        if (is_far_variance(*sum)) atri_map_put(&graph->arena, &f.variances, atri_operand(centred_in(*sum), 0), *sum);
    return atri_rewrite(graph, function, (atri_pass){use_moments, &f, .control_only = true, .original = &f.original});
}
