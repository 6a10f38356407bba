/* The gradients of dot, convolution and the frontend ops. Each family is closed under differentiation. */
#include "lower/autodiff/grad.h"

#include "ir/conv.h"
#include "lower/conv_gradient.h"

/* The three passes are the partial derivatives of one form, sum(conv(x, w) * y). So the cotangent of one pass takes the
 * place of the tensor that it makes, and its gradients are the other two passes. */
static void frontend(const atri_grad_step *s) {
    enum { Y, X, W }; /* in the order of the ops that make them */
    static const int operands[3][2] = {[Y] = {X, W}, [X] = {W, Y}, [W] = {X, Y}};
    atri_op forward = atri_is_depthwise(s->node->op) ? ATRI_DEPTHWISE : ATRI_CONV;
    int made = (int)(s->node->op - forward);
    atr_value tensors[3] = {s->g, s->g, s->g};
    for (int i = 0; i < 2; i++) tensors[operands[made][i]] = atri_operand(s->node, i);
    for (int i = 0; i < 2; i++) {
        int pass = operands[made][i];
        atri_spec spec = {forward + pass, ATR_VALUES(tensors[operands[pass][0]], tensors[operands[pass][1]]),
                          .attrs = s->node->attrs, .shape = tensors[pass]->shape};
        ATRI_SEND(s, i, atri_make(s->tape->graph, spec));
    }
}

/* One operand of a dot, and the parts that its axes play. */
typedef struct side {
    atr_value value;
    atr_dims batch, contracting, free;
    atr_dims in_result; /* where the free axes go */
} side;

static side side_of(atr_value value, atr_dims batch, atr_dims contracting, int first_in_result) {
    atr_dims unbound = atri_dims_neither(&batch, &contracting, atri_rank(value));
    return (side){value, batch, contracting, unbound,
                  atri_dims_range(first_in_result, first_in_result + unbound.count)};
}

/* Contracts g with the other side, over that side's free axes. The other side stays on its own hand, so that a plain
 * matrix product's gradients need no transpose. */
static atr_value dot_gradient(const atri_grad_step *s, const side *own, const side *other, bool own_is_lhs) {
    atr_value g = s->g;
    atr_dims batch = atri_dims_range(0, own->batch.count), contracted = {0};
    for (int axis = 0; axis < atri_rank(other->value); axis++) {
        int place = atri_dims_find(&other->contracting, axis);
        if (place >= 0) atri_dims_push(&contracted, own->contracting.at[place]);
    }
    atr_value factor = atri_as_type(other->value, atri_type(g));
    atr_dot_options *numbers = own_is_lhs ? ATR_DOT(other->in_result, other->free, batch, other->batch)
                                          : ATR_DOT(other->free, other->in_result, other->batch, batch);
    numbers->precision = s->node->attrs->dot.precision;
    atr_value product = own_is_lhs ? atr_dot(g, factor, numbers) : atr_dot(factor, g, numbers);
    atr_dims axes = own_is_lhs ? atri_dims_join(own->free, contracted) : atri_dims_join(contracted, own->free);
    axes = atri_dims_join(own->batch, axes);
    return atri_as_type(atri_in_order(product, atri_dims_inverse(&axes)), atri_type(own->value));
}

void atri_grad_contraction(const atri_grad_step *s) {
    atr_value a = atri_operand(s->node, 0), b = atri_operand(s->node, 1);
    if (!atri_is(atri_type(a), ATRI_FLOAT)) return;
    if (s->node->op == ATRI_DOT) {
        const atri_dot *dot = &s->node->attrs->dot;
        side lhs = side_of(a, dot->lhs_batch, dot->lhs_contracting, dot->lhs_batch.count);
        side rhs = side_of(b, dot->rhs_batch, dot->rhs_contracting, lhs.batch.count + lhs.free.count);
        ATRI_SEND(s, 0, dot_gradient(s, &lhs, &rhs, true));
        ATRI_SEND(s, 1, dot_gradient(s, &rhs, &lhs, false));
    } else if (s->node->op == ATRI_CONVOLUTION) {
        ATRI_SEND(s, 0, atri_convolution_lhs_gradient(&s->node->attrs->convolution, a->shape, b, s->g));
        ATRI_SEND(s, 1, atri_convolution_rhs_gradient(&s->node->attrs->convolution, a, b->shape, s->g));
    } else {
        frontend(s);
    }
}
