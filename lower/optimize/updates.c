/* Adding a tensor that is nearly all zeros, as the gradient of a slice or a gather is, becomes an update of the few
 * elements that change. In a loop that saves a pass over the whole tensor in each turn. */
#include "ir/dims.h"
#include "lower/optimize/rules.h"

enum { SPARSE = 8, LARGE = 1 << 12 };

static bool is_small_part(atr_value part, atr_value whole) {
    return SPARSE * part->shape->elements <= whole->shape->elements;
}

static atr_value add_at(atr_value a, atr_value part, atr_values starts) {
    return atr_dynamic_update_slice(a, atr_add(atr_dynamic_slice(a, starts, part->shape->dims), part), starts);
}

/* Is it nearly all of a tensor that could be updated in place? The gradient of a reflecting or wrapping pad crops and
 * updates once for each edge. If the crops come last they merge into one, and nothing is copied in between. */
static bool is_light_crop(atr_value a) {
    if (a->op != ATRI_SLICE || atri_dims_product(&a->attrs->slice.strides) != 1) return false;
    atr_value whole = atri_operand(a, 0);
    return (whole->op == ATRI_DYNAMIC_UPDATE || whole->op == ATRI_CONVOLUTION) &&
           4 * a->shape->elements >= 3 * whole->shape->elements;
}

static atr_value add_padded(atr_value a, atr_value part, const atri_pad *pad) {
    bool crops = is_light_crop(a);
    atr_value starts[ATR_MAX_RANK];
    for (int i = 0; i < atri_rank(a); i++) {
        if (pad->interior.at[i] || pad->low.at[i] < 0 || pad->high.at[i] < 0) return NULL;
        starts[i] =
            atr_scalar(a->graph, ATR_S64, (double)(pad->low.at[i] + (crops ? a->attrs->slice.starts.at[i] : 0)));
    }
    atr_value sum = add_at(crops ? atri_operand(a, 0) : a, part, (atr_values){atri_rank(a), starts});
    return crops ? atri_remake(a->graph, a, &sum, NULL) : sum;
}

static atr_value add_sparse(atr_value a, atr_value b) {
    if (b->op != ATRI_SCATTER && b->op != ATRI_DYNAMIC_UPDATE && b->op != ATRI_PAD) return NULL;
    atr_value zeros = atri_operand(b, b->op == ATRI_PAD);
    atr_value part = atri_operand(b, b->op == ATRI_SCATTER ? 2 : b->op == ATRI_DYNAMIC_UPDATE);
    if (!atri_is_splat(zeros, 0) || !is_small_part(part, b)) return NULL;
    if (b->op == ATRI_DYNAMIC_UPDATE) return add_at(a, part, (atr_values){b->operands.count - 2, b->operands.at + 2});
    if (b->op == ATRI_SCATTER) {
        atri_op op;
        if (!atri_body_op(b->bodies.at[0], &op) || op != ATRI_ADD) return NULL;
        return atri_remake(a->graph, b, (atr_value[]){a, atri_operand(b, 1), part}, b->bodies.at);
    }
    return add_padded(a, part, &b->attrs->pad);
}

atr_value atri_update_sparsely(atr_value node, atri_simplifier *simplifier) {
    if (node->op != ATRI_ADD || node->shape->elements < LARGE || !simplifier->layouts_chosen) return NULL;
    if (atri_is(atri_type(node), simplifier->exact ? ATRI_FLOAT : ATRI_HALF)) return NULL;
    atr_value sum = add_sparse(atri_operand(node, 0), atri_operand(node, 1));
    return sum ? sum : add_sparse(atri_operand(node, 1), atri_operand(node, 0));
}
