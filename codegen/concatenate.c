/* Each part is written into its place by a loop of its own.
 *
 * A dense block concatenates all of its features so far, layer after layer. Those share one buffer, in which each
 * layer reads a slice and adds its own part, so the copying is linear in the layers and not quadratic. Where each must
 * be kept, as in training, it is one loop that copies the one before and the new part. */
#include "codegen/concatenate.h"

#include "codegen/fusion/fusion.h"
#include "ir/build/build.h"

#include <string.h>

/* Does it only feed one layer? One that a backward pass reads too would have to be copied before it could grow. */
static bool feeds_only(const atri_uses *uses, atr_value x, atr_value *layer, int *budget) {
    atri_nodes users = atri_users(uses, x);
    ATRI_EACH (user, users) {
        if (!*user || --*budget < 0) return false;
        if (!*layer && atri_class_of(*user) == ATRI_CONTRACTION) *layer = *user;
        bool passes_on = (*user)->op == ATRI_RESHAPE || atri_class_of(*user) == ATRI_ELEMENTWISE;
        if (*user != *layer && !(passes_on && feeds_only(uses, *user, layer, budget))) return false;
    }
    return true;
}

static bool starts_with(atr_value whole, atr_value start) {
    return whole->op == ATRI_CONCATENATE && whole->attrs->axes.at[0] == start->attrs->axes.at[0] &&
           whole->operands.count > start->operands.count &&
           !memcmp((const void *)whole->operands.at, (const void *)start->operands.at,
                   (size_t)start->operands.count * sizeof(atr_value));
}

atri_map atri_find_growing(atri_arena *arena, const atri_uses *uses) {
    enum { SEARCHED = 64 };
    atri_map growing = {0};
    ATRI_EACH (node, uses->order) {
        if ((*node)->op != ATRI_CONCATENATE || !feeds_only(uses, *node, &(atr_value){NULL}, &(int){SEARCHED})) continue;
        atr_value longest = *node;
        atri_nodes others = atri_users(uses, atri_operand(*node, (*node)->operands.count - 1));
        ATRI_EACH (other, others)
            if (*other && starts_with(*other, longest)) longest = *other;
        if (longest != *node && longest->operands.count > ATRI_FUSED_OPERANDS)
            atri_map_put(arena, &growing, *node, longest);
    }
    return growing;
}

static atr_value part_by_part(atr_value node, atr_value longest) {
    int64_t axis = node->attrs->axes.at[0], start = atri_dim(atri_operand(node, 0), axis);
    atr_dims none = atri_dims_fill(atri_rank(node), 0), room = none;
    room.at[axis] = atri_dim(longest ? longest : node, axis) - start;
    atr_value whole =
        atr_pad(atri_operand(node, 0), atr_scalar(node->graph, atri_type(node), 0), none, room, ATR_NO_DIMS);
    atr_value starts[ATR_MAX_RANK];
    for (const atr_value *part = node->operands.at + 1; part < node->operands.at + node->operands.count; part++) {
        for (int i = 0; i < atri_rank(node); i++)
            starts[i] = atr_scalar(node->graph, ATR_S64, i == axis ? (double)start : 0);
        whole = atr_dynamic_update_slice(whole, *part, (atr_values){atri_rank(node), starts});
        start += atri_dim(*part, axis);
    }
    return longest ? atr_slice(whole, none, node->shape->dims, ATR_NO_DIMS) : whole;
}

atr_value atri_schedule_concatenation(atr_value node, atr_value longest, atri_map *kept) {
    if (longest) return part_by_part(node, longest);
    int last = node->operands.count - 1, axis = (int)node->attrs->axes.at[0];
    atr_value made = node;
    if (last >= ATRI_FUSED_OPERANDS) {
        atr_value before = atri_map_get(kept, atr_concatenate((atr_values){last, node->operands.at}, axis));
        made = before ? atr_concatenate(ATR_VALUES(before, atri_operand(node, last)), axis) : part_by_part(node, NULL);
    }
    atri_map_put(&node->graph->arena, kept, node, made);
    return made == node ? NULL : made;
}
