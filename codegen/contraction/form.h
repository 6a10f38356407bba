/* A convolution or a dot in one form, with each tensor's axes sorted by their role. */
#ifndef ATRI_FORM_H
#define ATRI_FORM_H

#include "codegen/contraction/contraction.h"

/* A tensor's axes by their role. In an operand, `first` are the free axes and `second` the contracted ones. In the
 * result, `first` are the lhs's free axes and `second` the rhs's. */
typedef struct atri_roles {
    atr_dims dims, groups, spatial, first, second;
} atri_roles;

typedef struct atri_form {
    atr_value operands[2];
    atri_roles lhs, rhs, out;
    atri_axis axes[ATRI_MAX_SPATIAL];
    bool swapped;
    bool mirrored; /* the second operand is a reverse of all its taps */
} atri_form;

static inline int64_t atri_size_of(const atri_roles *r, const atr_dims *axes) {
    return atri_dims_across(&r->dims, axes);
}

static inline atr_dims atri_axes_in_order(atr_dims a, atr_dims b, atr_dims c, atr_dims d) {
    return atri_dims_join(atri_dims_join(a, b), atri_dims_join(c, d));
}

atri_form atri_form_of(atr_value node);
/* The same sums with the operands exchanged. The result comes out mirrored. */
atri_form atri_swapped(const atri_form *form);
/* Sets the contraction's types and lanes. */
void atri_choose_types(atri_contraction *c, const atri_form *form, atr_type result, const atri_target *target);

/* The type in which products are added up. */
atr_type atri_sum_type(atr_type lhs, atr_type rhs, atr_type result);

/* thin_dots.c: a dot as a multiply and a reduce, where that beats every strategy. Else NULL. */
atr_value atri_reduce_thin_dot(atr_value dot, const atri_target *target);

#endif
