/* Matching broadcasts however a graph spells them. */
#include "ir/build/broadcast.h"

atr_value atri_squeeze(atr_value x) { return atri_as_dims(x, atri_long_dims(&x->shape->dims)); }

atri_broadcast atri_match_broadcast(atr_value node) {
    atr_dims axes = atri_long_axes(&node->shape->dims);
    if (node->op == ATRI_BROADCAST) return (atri_broadcast){atri_operand(node, 0), node->attrs->axes};
    if (axes.count == atri_rank(node)) return (atri_broadcast){0};
    if (!axes.count) return (atri_broadcast){atri_squeeze(node)};
    if (node->op != ATRI_RESHAPE) return (atri_broadcast){0};
    atr_dims before = atri_long_dims(&atri_operand(node, 0)->shape->dims), after = atri_long_dims(&node->shape->dims);
    return (atri_broadcast){atri_dims_equal(&before, &after) ? atri_squeeze(atri_operand(node, 0)) : NULL, axes};
}

atr_value atri_broadcast_onto(atri_broadcast broadcast, const atr_dims *dims, const atr_dims *axes) {
    if (broadcast.axes.count == axes->count) return broadcast.source;
    return atr_broadcast(broadcast.source, atri_dims_pick(dims, axes), atri_axes_places(&broadcast.axes, axes));
}
