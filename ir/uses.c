/* Who reads each node. Functions share the nodes that they have in common, so their uses are counted together. */
#include "ir/uses.h"

#include "ir/walk.h"

static void add_user(atri_arena *arena, atri_uses *uses, atr_value node, atr_value user) {
    atri_nodes *users = atri_map_get(&uses->users, node);
    if (!users) atri_map_put(arena, &uses->users, node, users = ATRI_NEW(arena, atri_nodes, 1));
    ATRI_PUSH(arena, *users, user);
}

static void add_function(atri_arena *arena, atri_uses *uses, atri_map *seen, const atri_function *function) {
    if (atri_map_get(seen, function)) return;
    atri_map_put(arena, seen, function, function);
    atri_nodes order = atri_postorder(arena, ATR_VALUES(function->root));
    ATRI_EACH (node, order) {
        if (atri_map_get(seen, *node)) continue;
        atri_map_put(arena, seen, *node, *node);
        ATRI_PUSH(arena, uses->order, *node);
        ATRI_EACH (operand, (*node)->operands) add_user(arena, uses, *operand, *node);
        for (int i = 0; atri_class_of(*node) == ATRI_CONTROL && i < (*node)->bodies.count; i++)
            add_function(arena, uses, seen, (*node)->bodies.at[i]);
    }
    add_user(arena, uses, function->root, NULL);
}

atri_uses atri_find_uses(atri_arena *arena, const atri_function *function) {
    atri_uses uses = {0};
    atri_map seen = {0};
    add_function(arena, &uses, &seen, function);
    return uses;
}

atri_nodes atri_users(const atri_uses *uses, atr_value node) {
    const atri_nodes *users = atri_map_get(&uses->users, node);
    return users ? *users : (atri_nodes){0};
}
