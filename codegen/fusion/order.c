/* Putting stored values into fusion groups, and ordering the groups for the cache and for peak memory.
 *
 * The order is a depth-first traversal from some goals: the results, and the values that are much smaller than an
 * input, the shallowest first. So a filter gradient runs as soon as it can and lets its activations be freed, while a
 * packed filter is made only when it is needed. Right after each group come its *followers*: the loops that use its
 * results, while those are in cache. Loops with one iteration space that share a tensor are fused into one group. */
#include "codegen/fusion/fusion.h"
#include "ir/build/build.h"

#include <stdlib.h>

enum {
    GROUP_WEIGHT = 384,
    GROUP_MEMBERS = 12,
    SMALL_ELEMENTS = 4096, /* loops this small are merged just to have fewer kernels */
    LOOKAHEAD = 48,        /* bounds every search, which keeps the time linear */
};

typedef ATRI_LIST(atri_stored_value *) value_list;

typedef struct orderer {
    atri_arena *arena;
    atri_fusion_group start, *last;
    atri_fusion_group *anchor; /* the group whose followers are being scheduled */
    value_list followers;
} orderer;

static bool is_pool(const atri_stored_value *value) { return value->node->op == ATRI_REDUCE_WINDOW; }

/* The tensor that a value's loop runs over. */
static const atri_shape *space_of(const atri_stored_value *value) {
    if (is_pool(value)) return atri_leaf_shape(value->node->shape, 0);
    return value->node->op == ATRI_REDUCE ? atri_operand(value->node, 0)->shape : value->node->shape;
}

/* The iteration space's sizes, without those of 1. With `marked`, the reduced ones are negated. */
static atr_dims outline(const atri_stored_value *value, bool marked) {
    atr_dims all = space_of(value)->dims, kept = {0};
    for (int i = 0; i < all.count; i++)
        if (all.at[i] > 1)
            atri_dims_push(&kept, marked && atri_dims_has(&value->node->attrs->axes, i) ? -all.at[i] : all.at[i]);
    return kept;
}

static bool is_reduce(const atri_stored_value *value) { return value->node->op == ATRI_REDUCE; }

static bool can_share(const atri_stored_value *value) {
    return value->is_loop && (atri_class_of(value->node) == ATRI_ELEMENTWISE || is_reduce(value));
}

/* A reduction that must keep its order would hold the others back. */
static bool reduces_in_order(const atri_stored_value *value) {
    atri_op op;
    return is_reduce(value) &&
           !(atri_body_op(value->node->bodies.at[0], &op) && atri_operand(value->node, 1)->op == ATRI_CONSTANT);
}

static bool is_large_for(const atri_stored_value *input, const atri_stored_value *user) {
    return input->node->shape->bytes >= space_of(user)->elements;
}

static bool reads(const atri_stored_value *user, const atri_stored_value *value) {
    ATRI_EACH (input, user->inputs)
        if (input->value == value) return true;
    return false;
}

/* Do two pools take the same loops over one tensor, as do a max pool and the search for its winners? */
static bool pools_alike(const atri_stored_value *first, const atri_stored_value *second) {
    if (!is_pool(first) || !is_pool(second) || reads(second, first)) return false;
    if (!atri_dims_equal(&space_of(first)->dims, &space_of(second)->dims)) return false;
    const atri_window *ours = &first->node->attrs->window, *theirs = &second->node->attrs->window;
    for (int i = 0; i < ours->count; i++)
        if (ours->at[i].size != theirs->at[i].size) return false;
    ATRI_EACH (input, second->inputs)
        if (is_large_for(input->value, second) && reads(first, input->value)) return true;
    return false;
}

/* May the value join the group, and does that save a pass over memory or a kernel? */
static bool fits(const atri_fusion_group *group, const atri_stored_value *value) {
    if (group->members.count >= GROUP_MEMBERS || group->weight + value->weight > GROUP_WEIGHT) return false;
    if (group->members.count == 1 && pools_alike(group->members.at[0], value)) return true;
    if (!group->members.count || !can_share(value) || reduces_in_order(value)) return false;
    bool gains = space_of(value)->elements <= SMALL_ELEMENTS;
    ATRI_EACH (each, group->members) {
        const atri_stored_value *member = *each;
        if (!can_share(member) || reduces_in_order(member)) return false;
        bool both_reduce = is_reduce(member) && is_reduce(value);
        atr_dims ours = outline(member, both_reduce), theirs = outline(value, both_reduce);
        if (!atri_dims_equal(&ours, &theirs)) return false;
        ATRI_EACH (input, value->inputs) {
            if (input->value == member && (is_reduce(member) || !input->same_element)) return false;
            gains |= input->value == member || (is_large_for(input->value, value) && reads(member, input->value));
        }
    }
    return gains;
}

static atri_fusion_group *insert_group(orderer *o, atri_fusion_group *after, int position) {
    atri_fusion_group *group = ATRI_NEW(o->arena, atri_fusion_group, 1);
    *group = (atri_fusion_group){.position = position, .previous = after, .next = after->next};
    *(after->next ? &after->next->previous : &o->last) = group;
    return after->next = group;
}

static void join(orderer *o, atri_fusion_group *group, atri_stored_value *value) {
    ATRI_PUSH(o->arena, group->members, value);
    group->weight += value->weight;
    value->group = group;
    ATRI_EACH (user, value->users) (*user)->waiting--;
}

/* A follower may still wait for small inputs, such as a reshaped bias. Can those all be computed before the anchor, so
 * that nothing comes between it and the follower? With `now`, they are scheduled there. `size` is the follower's
 * elements, and `early` says that `value` is itself such an input, and so cannot depend on the anchor. */
static bool hoist_inputs(orderer *o, atri_stored_value *value, int64_t size, int *budget, bool now, bool early) {
    ATRI_EACH (each, value->inputs) {
        atri_stored_value *input = each->value;
        if (--*budget < 0) return false;
        if (input->group) {
            if (early && input->group->position >= o->anchor->position) return false;
            continue;
        }
        bool is_name = input->node->op == ATRI_RESHAPE || input->node->op == ATRI_TUPLE_ELEMENT;
        bool is_small = input->is_loop && 8 * space_of(input)->elements <= size;
        if (!(is_name || is_small) || !hoist_inputs(o, input, size, budget, now, true)) return false;
        if (now) join(o, insert_group(o, o->anchor->previous, o->anchor->position - 1), input);
    }
    return true;
}

static bool is_ready(orderer *o, atri_stored_value *value, bool now) {
    return !value->waiting || hoist_inputs(o, value, space_of(value)->elements, &(int){LOOKAHEAD}, now, false);
}

static void offer(orderer *o, atri_stored_value *value) {
    if (value->group || o->followers.count >= LOOKAHEAD) return;
    ATRI_EACH (known, o->followers)
        if (*known == value) return;
    ATRI_PUSH(o->arena, o->followers, value);
}

static void append(orderer *o, atri_stored_value *value, bool merge) {
    join(o, merge ? o->last : insert_group(o, o->last, o->last->position + 2), value);
    if (value->follower) offer(o, value->follower);
    ATRI_EACH (user, value->users)
        if ((can_share(*user) && !(*user)->is_put_off) || (*user)->node->op == ATRI_TUPLE_ELEMENT) offer(o, *user);
    ATRI_EACH (input, value->inputs) {
        if (!value->is_loop || !is_large_for(input->value, value) || input->value->users.count > LOOKAHEAD) continue;
        ATRI_EACH (sibling, input->value->users)
            if (is_reduce(*sibling) || pools_alike(value, *sibling)) offer(o, *sibling);
    }
}

/* Schedules one ready follower: one that fuses with the last group, or else the smallest, since a large one may be
 * waiting for it. False if none is ready. */
static bool append_follower(orderer *o) {
    atri_stored_value *best = NULL;
    bool merge = false;
    int kept = 0;
    ATRI_EACH (each, o->followers) {
        atri_stored_value *value = *each;
        if (value->group) continue;
        o->followers.at[kept++] = value;
        if (merge || !is_ready(o, value, false)) continue;
        merge = fits(o->last, value);
        if (merge || !best || space_of(value)->elements < space_of(best)->elements) best = value;
    }
    o->followers.count = kept;
    if (!best) return false;
    is_ready(o, best, true);
    append(o, best, merge);
    return true;
}

static void place(orderer *o, atri_stored_value *value) {
    o->followers.count = 0;
    append(o, value, fits(o->last, value));
    o->anchor = o->last;
    while (append_follower(o)) continue;
}

/* Is all that the value waits for smaller than `loop`? */
static bool waits_for_little(const atri_stored_value *value, const atri_stored_value *loop, int *budget) {
    ATRI_EACH (each, value->inputs) {
        const atri_stored_value *input = each->value;
        if (input->group) continue;
        bool is_large = input->node->op != ATRI_RESHAPE && input->node->shape->elements >= loop->node->shape->elements;
        if (is_large || --*budget < 0 || !waits_for_little(input, loop, budget)) return false;
    }
    return true;
}

/* The one kernel that the sibling still waits for, if that could run now. */
static atri_stored_value *kernel_before(const atri_stored_value *sibling, const atri_stored_value *loop) {
    atri_stored_value *kernel = NULL;
    int budget = LOOKAHEAD;
    ATRI_EACH (each, sibling->inputs) {
        atri_stored_value *input = each->value;
        if (input->group || (input == loop && each->same_element)) continue;
        if (!waits_for_little(input, loop, &budget)) return NULL;
        if (!is_large_for(input, loop)) continue;
        if (kernel || input->node->op != ATRI_KERNEL || input->follower) return NULL;
        kernel = input;
    }
    return kernel;
}

/* A backward pass computes an activation again for a filter gradient, and its slope after the input gradient. The two
 * loops read one saved tensor and share arithmetic. So the first is put off until that kernel, which this returns. */
static atri_stored_value *put_off(atri_stored_value *loop) {
    if (loop->is_put_off || !can_share(loop) || is_reduce(loop) || space_of(loop)->elements <= SMALL_ELEMENTS)
        return NULL;
    atri_fusion_group alone = {.members = {&loop, 1}, .weight = loop->weight};
    ATRI_EACH (input, loop->inputs) {
        if (!is_large_for(input->value, loop) || input->value->users.count > LOOKAHEAD) continue;
        ATRI_EACH (sibling, input->value->users) {
            if (*sibling == loop || (*sibling)->group || !fits(&alone, *sibling)) continue;
            atri_stored_value *kernel = kernel_before(*sibling, loop);
            if (!kernel) continue;
            kernel->follower = loop;
            loop->is_put_off = true;
            return kernel;
        }
    }
    return NULL;
}

/* The deepest input goes first, so that the others' results are not kept while it runs. */
static void schedule_with_inputs(orderer *o, atri_stored_value *goal, value_list *stack) {
    ATRI_PUSH(o->arena, *stack, goal);
    while (stack->count) {
        atri_stored_value *value = stack->at[stack->count - 1];
        atri_stored_value *kernel = value->group ? NULL : put_off(value);
        if (kernel) {
            ATRI_PUSH(o->arena, *stack, kernel);
            continue;
        }
        if (value->group || !value->waiting) {
            stack->count--;
            if (!value->group) place(o, value);
            continue;
        }
        int first = stack->count, deepest = first;
        ATRI_EACH (input, value->inputs) {
            if (input->value->group) continue;
            ATRI_PUSH(o->arena, *stack, input->value);
            if (input->value->depth > stack->at[deepest]->depth) deepest = stack->count - 1;
        }
        atri_stored_value *top = stack->at[deepest];
        stack->at[deepest] = stack->at[stack->count - 1];
        stack->at[stack->count - 1] = top;
    }
}

/* Is the value one of the goals that the traversal starts from? */
static bool is_goal(const atri_stored_value *value, const atri_stored_value *root) {
    bool is_goal = value == root || value->users.at[value->users.count - 1] == root;
    ATRI_EACH (input, value->inputs)
        is_goal |= input->value->depth && 2 * value->node->shape->bytes <= input->value->node->shape->bytes;
    return is_goal;
}

typedef struct goal {
    int depth, number;
} goal;

static int by_depth(const void *a, const void *b) {
    const goal *x = a, *y = b;
    return x->depth != y->depth ? x->depth - y->depth : x->number - y->number;
}

atri_fusion_group *atri_group_and_order(atri_arena *arena, const atri_stored_values *values) {
    orderer o = {.arena = arena};
    o.last = &o.start;
    ATRI_LIST(goal) goals = {0};
    for (int i = 0; i < values->list.count; i++) {
        atri_stored_value *value = values->list.at[i];
        if (!value->node->operands.count && !value->is_loop) join(&o, insert_group(&o, o.last, 0), value);
        bool is_root = i == values->list.count - 1;
        if (is_root || (value->users.count && is_goal(value, values->list.at[values->list.count - 1])))
            ATRI_PUSH(arena, goals, (goal){value->depth, i});
    }
    if (goals.count) qsort(goals.at, (size_t)goals.count, sizeof(goal), by_depth);
    value_list stack = {0};
    ATRI_EACH (each, goals) schedule_with_inputs(&o, values->list.at[each->number], &stack);
    if (o.start.next) o.start.next->previous = NULL;
    return o.start.next;
}
