/* Reading the roles of the axes from a convolution's labels, or from a dot's dimension numbers. */
#include "codegen/contraction/form.h"

/* Splits `groups` off the front of one of the two feature axes. */
static atri_roles conv_roles(const atri_shape *shape, const atri_layout *layout, int rank, bool groups_in_first,
                             int64_t groups) {
    int64_t split = groups_in_first ? layout->batch : layout->feature;
    atri_roles r = {.groups = {1, {split}}};
    for (int i = 0; i < shape->dims.count; i++) {
        if (i == split) atri_dims_push(&r.dims, groups);
        atri_dims_push(&r.dims, shape->dims.at[i] / (i == split ? groups : 1));
    }
    r.first = ATR_DIMS(layout->batch + (layout->batch >= split));
    r.second = ATR_DIMS(layout->feature + (layout->feature >= split));
    for (int i = 0; i < rank; i++) atri_dims_push(&r.spatial, layout->spatial[i] + (layout->spatial[i] > split));
    return r;
}

static atri_form of_convolution(atr_value node) {
    const atri_convolution *conv = &node->attrs->convolution;
    const atri_labels *labels = &conv->labels;
    int rank = (int)labels->spatial_count;
    int64_t groups = conv->feature_groups * conv->batch_groups;
    atr_value lhs = atri_operand(node, 0), rhs = atri_operand(node, 1);
    atri_form p = {
        .lhs = conv_roles(lhs->shape, &labels->lhs, rank, conv->batch_groups > 1, groups),
        .rhs = conv_roles(rhs->shape, &labels->rhs, rank, true, groups),
        .out = conv_roles(node->shape, &labels->out, rank, false, groups),
    };
    atr_dims mirrored = {0};
    for (int i = 0; i < rank; i++) {
        const atri_window_axis *w = &conv->window.at[i];
        p.axes[i] = (atri_axis){atri_dim(lhs, labels->lhs.spatial[i]),
                                w->size,
                                atri_dim(node, labels->out.spatial[i]),
                                w->stride,
                                w->rhs_dilation,
                                w->low,
                                w->lhs_dilation};
        if (w->reversed && w->size > 1) atri_dims_push(&mirrored, labels->rhs.spatial[i]);
    }
    p.operands[0] = lhs;
    p.operands[1] = atri_mirrored(rhs, mirrored);
    p.mirrored =
        mirrored.count && atri_dims_across(&rhs->shape->dims, &mirrored) == atri_size_of(&p.rhs, &p.rhs.spatial);
    return p;
}

static atri_roles dot_roles(atr_value operand, atr_dims batch, atr_dims contracting) {
    return (atri_roles){
        operand->shape->dims, batch, {0}, atri_dims_neither(&batch, &contracting, atri_rank(operand)), contracting};
}

static atri_form of_dot(atr_value node) {
    const atri_dot *dot = &node->attrs->dot;
    atri_form p = {.operands = {atri_operand(node, 0), atri_operand(node, 1)}};
    p.lhs = dot_roles(p.operands[0], dot->lhs_batch, dot->lhs_contracting);
    p.rhs = dot_roles(p.operands[1], dot->rhs_batch, dot->rhs_contracting);
    int batch = dot->lhs_batch.count, rows = batch + p.lhs.first.count;
    p.out = (atri_roles){node->shape->dims,
                         atri_dims_range(0, batch),
                         {0},
                         atri_dims_range(batch, rows),
                         atri_dims_range(rows, atri_rank(node))};
    return p;
}

atri_form atri_form_of(atr_value node) { return node->op == ATRI_DOT ? of_dot(node) : of_convolution(node); }

atri_form atri_swapped(const atri_form *form) {
    atri_form q = {{form->operands[1], form->operands[0]}, form->rhs, form->lhs, form->out, .swapped = true};
    q.out.first = form->out.second;
    q.out.second = form->out.first;
    for (int i = 0; i < form->out.spatial.count; i++) {
        const atri_axis *a = &form->axes[i];
        q.axes[i] = (atri_axis){a->taps,    a->inputs,       a->outputs,
                                a->stride,  a->lhs_dilation, (a->outputs - 1) * a->stride - a->low,
                                a->dilation};
    }
    return q;
}

atr_type atri_sum_type(atr_type lhs, atr_type rhs, atr_type result) {
    bool floats = atri_is(lhs, ATRI_FLOAT) || atri_is(rhs, ATRI_FLOAT) || atri_is(result, ATRI_FLOAT);
    bool doubles = lhs == ATR_F64 || rhs == ATR_F64 || result == ATR_F64;
    return floats ? (doubles ? ATR_F64 : ATR_F32) : (atr_type_size(result) == 8 ? ATR_S64 : ATR_S32);
}

void atri_choose_types(atri_contraction *c, const atri_form *form, atr_type result, const atri_target *target) {
    atr_type lhs = atri_type(form->operands[0]), rhs = atri_type(form->operands[1]);
    c->sum_type = atri_sum_type(lhs, rhs, result);
    c->given_type = lhs == rhs && atri_is(lhs, ATRI_FLOAT) ? lhs : c->sum_type;
    c->result_type = atri_is(result, ATRI_FLOAT) ? result : c->sum_type;
    c->lanes = target->vector_bytes / (int)atr_type_size(c->sum_type);
}
