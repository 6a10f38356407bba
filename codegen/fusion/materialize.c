/* Deciding which values are materialized in memory. All others are fused into the loops that use them.
 *
 * The graph is divided into *regions*. Each has a *head*, and holds the nodes that only it uses, at the same element.
 * A head is a value that must be in memory, a data-movement op, or a *fork*: a value that several regions use. A fork
 * is recomputed in each of them, unless that would take more arithmetic or more memory traffic than storing it. */
#include "codegen/fusion/fusion.h"
#include "codegen/math/elementwise.h"
#include "ir/dims.h"
#include "ir/walk.h"
#include "support/integer.h"

#include <math.h>

enum {
    REPEATED_WEIGHT = 32, /* instructions that cost about what a trip to the last cache and back does */
    FAR_WEIGHT = 96,      /* and a trip to memory, for a tensor that outgrows that cache */
    REPEATED_READS = 2,
    MANY_PASSES = 3,
    LARGE = 1 << 15,     /* elements, beside which one more step costs nothing */
    REGION_WEIGHT = 256, /* bounds a loop's size, and with it the time to compile and the depth of recursion */
};

typedef struct info {
    struct info *head;
    bool stored, fork;
    bool is_table;   /* a gather reads from it */
    bool is_rim;     /* it is a small part of a concatenation, whose loop may compute it in vain for all the rest */
    bool feeds_rows; /* a row reduction reads it, so its other users can share that step and find it in cache */
    bool updated;    /* some op writes over it, if it can */
    int users;
    int passes;        /* about how many loops would read it; see passes_of */
    double sliced;     /* how many times over its slices read it */
    double repeats;    /* how many more times a loop would compute each of its elements; see repeats_of */
    bool computes;     /* it costs more than a load */
    bool moves_dearly; /* it moves data, at a cost that its weight may not show */
    /* Of a head, with the heads below it that are not stored: */
    int weight, read_count;
    atr_value node, reads[REPEATED_READS + 1];
} info;

typedef struct finder {
    atri_arena *arena;
    const atri_target *target;
    atri_map infos, edges;
    atri_stored_values values;
} finder;

static info *info_of(const finder *f, atr_value node) { return atri_map_get(&f->infos, node); }

static bool is_fusible(atr_value node) {
    if (node->op == ATRI_CONSTANT) return false;
    return node->op == ATRI_IOTA || atri_class_of(node) == ATRI_ELEMENTWISE ||
           (atri_class_of(node) == ATRI_MOVEMENT && node->op != ATRI_DYNAMIC_UPDATE);
}

static bool is_loop(atr_value node) {
    if (node->op == ATRI_RESHAPE) return false;
    return is_fusible(node) || node->op == ATRI_DYNAMIC_UPDATE || atri_class_of(node) == ATRI_AGGREGATE;
}

static bool moves(atr_value node) { return node->op != ATRI_RESHAPE && atri_class_of(node) == ATRI_MOVEMENT; }

static int own_weight(atr_value node) {
    const atr_dims *slice = node->op == ATRI_GATHER ? &node->attrs->indexing.slice_sizes : NULL;
    /* A gather that fetches single elements takes longer than storing them does. */
    if (slice && slice->count && slice->at[slice->count - 1] == 1) return REPEATED_WEIGHT + 1;
    if (atri_class_of(node) != ATRI_ELEMENTWISE) return node->op == ATRI_RESHAPE ? 1 : node->operands.count;
    int cost = atri_operation_cost(node->op, atri_type(node));
    return cost > 1 ? cost : 1;
}

/* Would a loop compute each element of the operand many times? What varies only in outer loops is hoisted. */
static bool reuses(atr_value user, atr_value operand) {
    if (user->op == ATRI_GATHER)
        return operand == atri_operand(user, 0) && operand->shape->elements < user->shape->elements;
    if (user->op != ATRI_BROADCAST) return false;
    int64_t repeats = 1;
    for (int axis = 0; axis < atri_rank(user); axis++) {
        int own = atri_dims_find(&user->attrs->axes, axis);
        if (own < 0 || atri_dim(operand, own) == 1)
            repeats *= atri_dim(user, axis);
        else if (repeats > 1)
            return true;
    }
    return false;
}

/* They are counted only for the large operand of a pool, which may be cheaper to compute twice than to store. */
static double repeats_of(atr_value user, atr_value operand) {
    if (user->op != ATRI_REDUCE_WINDOW) return reuses(user, operand) ? INFINITY : 0;
    double windows = 1; /* in which an element lies, on average */
    ATRI_EACH (axis, user->attrs->window) windows *= fmax((double)axis->size / (double)axis->stride, 1);
    if (windows == 1 || operand->shape->elements == 1) return 0;
    return operand->shape->elements >= LARGE ? windows - 1 : INFINITY;
}

/* Does the user need this operand in memory? */
static bool needs_stored(const info *user, int operand, const info *first) {
    if (user->node->op == ATRI_RESHAPE) return user->stored;
    /* A dynamic-update-slice writes over operand 0. If that has other readers, the update's own computation may be one
     * of them, so the update is stored first. */
    if (user->node->op == ATRI_DYNAMIC_UPDATE) return operand == 0 || (operand == 1 && first->fork);
    return !is_loop(user->node);
}

/* How many of the node's first operands it updates in place, when nothing reads them later. */
static int updated_operands(atr_value node) {
    return node->op == ATRI_KERNEL ? node->attrs->kernel->updated : node->op == ATRI_DYNAMIC_UPDATE;
}

/* A small part of an updated tensor is stored, so that the rest need not be kept for it. */
static bool reads_before_update(const finder *f, atr_value node) {
    if (node->op != ATRI_DYNAMIC_SLICE && node->op != ATRI_SLICE && node->op != ATRI_GATHER) return false;
    atr_value whole = atri_operand(node, 0);
    return info_of(f, whole)->updated && 8 * node->shape->elements <= whole->shape->elements;
}

static bool is_rim_of(atr_value part, atr_value whole) {
    return whole->shape->elements >= LARGE && 8 * part->shape->elements <= whole->shape->elements;
}

/* Does it reduce the last axes, and no others? */
static bool reduces_rows(atr_value node) {
    if (node->op != ATRI_REDUCE || !atri_rank(node)) return false;
    ATRI_EACH (axis, node->attrs->axes)
        if (*axis < atri_rank(node)) return false;
    return true;
}

/* What one more user adds. A gather of whole rows counts as many, since it would take those of a transpose an element
 * at a time. */
static int passes_of(const info *user, const info *operand, bool is_table) {
    atr_value node = user->node;
    if (node->op == ATRI_RESHAPE && (user->fork || user->is_table)) return user->passes;
    const atr_dims *slice = is_table ? &node->attrs->indexing.slice_sizes : &ATR_NO_DIMS;
    bool takes_rows = slice->count && slice->at[slice->count - 1] > 1;
    if (takes_rows && 2 * node->shape->elements >= operand->node->shape->elements) return MANY_PASSES;
    return operand->head != user->head;
}

/* From the users down. */
static void find_regions(finder *f, atri_nodes order) {
    for (int n = order.count - 1; n >= 0; n--) {
        atr_value node = order.at[n];
        info *self = info_of(f, node);
        self->stored |= !is_fusible(node) || reads_before_update(f, node) || n == order.count - 1;
        if (self->head && !self->fork && self->head->weight > REGION_WEIGHT && node->operands.count)
            self->stored = true;
        if (self->stored || self->fork || self->repeats > 0 || self->is_rim || moves(node)) self->head = self;
        self->head->weight += own_weight(node);
        for (int i = 0; i < node->operands.count; i++) {
            info *operand = info_of(f, atri_operand(node, i));
            /* A gather reads its table at other elements than its indices. */
            bool is_table = node->op == ATRI_GATHER && !i;
            operand->passes += passes_of(self, operand, is_table);
            operand->fork |= operand->head && (operand->head != self->head || is_table || operand->is_table);
            operand->is_table |= is_table;
            operand->head = self->head;
            operand->users++;
            if (node->op == ATRI_SLICE)
                operand->sliced += (double)node->shape->elements / (double)max64(operand->node->shape->elements, 1);
            operand->feeds_rows |= reduces_rows(node) || (node->op == ATRI_CONVERT && self->feeds_rows);
            operand->repeats = fmax(operand->repeats, repeats_of(node, operand->node));
            operand->is_rim |= node->op == ATRI_CONCATENATE && is_rim_of(operand->node, node);
        }
        for (int i = 0; i < node->operands.count; i++)
            info_of(f, atri_operand(node, i))->stored |= needs_stored(self, i, info_of(f, atri_operand(node, 0)));
    }
}

/* Notes a large tensor that the head's region loads. One more than REPEATED_READS is enough to know. */
static void add_read(info *head, atr_value node) {
    if (4 * node->shape->elements <= head->node->shape->elements || node->shape->elements == 1) return;
    for (int i = 0; i < head->read_count; i++)
        if (head->reads[i] == node) return;
    if (head->read_count <= REPEATED_READS) head->reads[head->read_count++] = node;
}

static bool first_time(finder *f, const void *from, const void *to, bool flag) {
    const void *key[] = {from, to, flag ? from : NULL};
    if (atri_table_get(&f->edges, (const void *)key, sizeof key)) return false;
    atri_table_put(f->arena, &f->edges, atri_copy(f->arena, (const void *)key, sizeof key), sizeof key, from);
    return true;
}

/* A stored reshape is only a name for its operand's memory. */
static void store(finder *f, info *self) {
    for (; self->node->op == ATRI_RESHAPE; self = info_of(f, atri_operand(self->node, 0))) self->stored = true;
    self->stored = true;
}

/* Does it repeat each element a few times within its last axis, as a group's mean is for its channels? */
static bool repeats_elements(atr_value reshape) {
    atr_value x = atri_operand(reshape, 0);
    int last = atri_rank(x) - 1;
    if (x->op != ATRI_BROADCAST || atri_operand(x, 0)->shape->elements == 1) return false;
    return !atri_dims_has(&x->attrs->axes, last) && atri_dim(x, last) < atri_dim(reshape, atri_rank(reshape) - 1);
}

/* A loop tries every part of a concatenation. Repeats cut its last loop short. A window takes the rows of a transposed
 * gather an element at a time. */
static bool is_dear_move(atr_value node) {
    if (node->op == ATRI_RESHAPE) return repeats_elements(node);
    if (node->op != ATRI_TRANSPOSE) return node->op == ATRI_CONCATENATE;
    return atri_before_reshapes(atri_operand(node, 0))->op == ATRI_GATHER;
}

bool atri_crosses_rows(atr_value node) {
    atr_dims strides = atri_dims_strides(&atri_operand(node, 0)->shape->dims);
    int64_t step = 0, row = 1; /* of the result's last axes, as far as they are evenly spaced in the operand */
    for (int i = atri_rank(node) - 1; i >= 0; i--) {
        int64_t stride = strides.at[node->attrs->axes.at[i]];
        if (atri_dim(node, i) == 1) continue;
        if (step && stride != step * row) break;
        if (!step) step = stride;
        row *= atri_dim(node, i);
    }
    return step >= ATRI_MAX_INTERLEAVED && row >= ATRI_MAX_INTERLEAVED;
}

/* Would fusing it transpose a tensor many times, or compute a rim in vain? */
static bool is_wasted(const info *self) {
    atr_value node = self->node;
    bool crosses = node->op == ATRI_TRANSPOSE && atri_crosses_rows(node) && node->shape->elements >= LARGE;
    return (crosses && self->passes >= MANY_PASSES) || (self->is_rim && self->weight > REPEATED_WEIGHT / 2);
}

static bool is_dear_fork(const finder *f, const info *self) {
    bool is_far = self->node->shape->bytes > ATRI_LAST_CACHE_IN_L2S * f->target->l2_bytes;
    int cheap = self->feeds_rows ? REPEATED_WEIGHT / 2 : is_far ? FAR_WEIGHT : REPEATED_WEIGHT;
    bool is_stencil = self->computes && self->weight * self->sliced > 2 * REPEATED_WEIGHT;
    return self->fork && (self->weight > cheap || self->read_count > REPEATED_READS || is_stencil);
}

static bool is_dear_to_repeat(const info *self) {
    if (!self->computes || self->repeats == 0) return false;
    return self->moves_dearly || self->read_count > 1 || self->weight * self->repeats > REPEATED_WEIGHT;
}

/* From the operands up. */
static void weigh_heads(finder *f, atri_nodes order) {
    ATRI_EACH (node, order) {
        info *self = info_of(f, *node), *head = self->head;
        self->computes = atri_class_of(*node) == ATRI_ELEMENTWISE || is_dear_move(*node);
        self->moves_dearly = is_dear_move(*node) || (*node)->op == ATRI_TRANSPOSE || (*node)->op == ATRI_GATHER;
        ATRI_EACH (each, (*node)->operands) {
            const info *operand = info_of(f, *each);
            self->computes |= !operand->stored && operand->computes && (*each)->shape->elements > 1;
            self->moves_dearly |= !operand->stored && operand->moves_dearly;
            if (operand->stored) add_read(head, *each);
            if (operand->stored || operand->head == head || !first_time(f, head, operand, false)) continue;
            head->weight += operand->weight;
            for (int i = 0; i < operand->read_count; i++) add_read(head, operand->reads[i]);
        }
        if (self != head || self->stored) continue;
        if (is_dear_fork(f, self) || is_dear_to_repeat(self) || is_wasted(self) || self->weight > REGION_WEIGHT)
            store(f, self);
    }
}

static bool is_immediate(atr_value node) { return node->op == ATRI_CONSTANT && node->shape->elements == 1; }

static void add_input(finder *f, atri_stored_value *value, atr_value node, bool same_element) {
    atri_stored_value *input = atri_map_get(&f->values.of_node, node);
    if (input->depth >= value->depth) value->depth = input->depth + 1;
    if (input->users.count && input->users.at[input->users.count - 1] == value) {
        ATRI_EACH (known, value->inputs) known->same_element &= known->value != input || same_element;
        return;
    }
    ATRI_PUSH(f->arena, input->users, value);
    ATRI_PUSH(f->arena, value->inputs, (atri_input){input, same_element});
}

/* Finds what a loop loads for `node`, which is one of its operands or further down. */
static void find_inputs(finder *f, atri_stored_value *value, atr_value node, bool same_element) {
    if (is_immediate(node) || !first_time(f, value, node, same_element)) return;
    if (node->op != ATRI_RESHAPE && info_of(f, node)->stored) {
        add_input(f, value, node, same_element);
        return;
    }
    ATRI_EACH (operand, node->operands) find_inputs(f, value, *operand, same_element && !moves(node));
}

static void add_stored_value(finder *f, const info *self) {
    atr_value node = self->node;
    atri_stored_value *value = ATRI_NEW(f->arena, atri_stored_value, 1);
    *value = (atri_stored_value){.node = node, .is_loop = is_loop(node), .weight = self->head->weight};
    bool same_element = atri_class_of(node) == ATRI_ELEMENTWISE || node->op == ATRI_REDUCE;
    for (int i = 0; i < node->operands.count; i++) {
        if (value->is_loop && (i || node->op != ATRI_DYNAMIC_UPDATE))
            find_inputs(f, value, atri_operand(node, i), same_element);
        else
            add_input(f, value, atri_operand(node, i), false);
    }
    value->waiting = value->inputs.count;
    atri_map_put(f->arena, &f->values.of_node, node, value);
    ATRI_PUSH(f->arena, f->values.list, value);
}

/* Might the value depend on an update of the tensor? It errs towards true, to keep the time linear. */
static bool may_depend(const atri_stored_value *value, const atri_stored_value *update, const atri_stored_value *tensor,
                       int *budget) {
    if (value == update || --*budget < 0) return true;
    ATRI_EACH (input, value->inputs)
        if (input->value != tensor && may_depend(input->value, update, tensor, budget)) return true;
    return false;
}

/* Makes an update come after the other readers of its tensor, so that it needs no copy. */
static void wait_for_readers(finder *f, atri_stored_value *update, atr_value updated) {
    enum { SEARCHED = 256 };
    const atri_stored_value *tensor = atri_map_get(&f->values.of_node, atri_before_reshapes(updated));
    if (tensor->users.count > SEARCHED) return;
    ATRI_EACH (each, tensor->users) {
        atri_stored_value *reader = *each;
        if (!reader->users.count || may_depend(reader, update, tensor, &(int){SEARCHED})) continue;
        ATRI_PUSH(f->arena, update->inputs, (atri_input){reader, false});
        update->waiting++;
        atri_stored_value *last = reader->users.at[reader->users.count - 1]; /* stays last: is_goal looks there */
        reader->users.at[reader->users.count - 1] = update;
        ATRI_PUSH(f->arena, reader->users, last);
    }
}

atri_stored_values atri_choose_stored_values(atri_arena *arena, const atri_function *function,
                                             const atri_target *target) {
    finder f = {.arena = arena, .target = target};
    atri_nodes order = atri_postorder(arena, (atr_values){1, &function->root});
    info *infos = ATRI_NEW(arena, info, order.count);
    for (int i = 0; i < order.count; i++) {
        infos[i].node = order.at[i];
        atri_map_put(arena, &f.infos, order.at[i], &infos[i]);
        for (int k = 0; k < updated_operands(order.at[i]); k++)
            info_of(&f, atri_operand(order.at[i], k))->updated = true;
    }
    find_regions(&f, order);
    weigh_heads(&f, order);
    for (int i = 0; i < order.count; i++) {
        atr_value node = order.at[i];
        if (infos[i].stored)
            add_stored_value(&f, &infos[i]);
        else if (node->op == ATRI_MUL && infos[i].users == 1 && atri_is(atri_type(node), ATRI_FLOAT & ~ATRI_HALF))
            atri_map_put(arena, &f.values.lone_products, node, node);
    }
    ATRI_EACH (value, f.values.list)
        for (int k = 0; k < updated_operands((*value)->node); k++)
            wait_for_readers(&f, *value, atri_operand((*value)->node, k));
    return f.values;
}

typedef struct boundary {
    const atri_stored_values *values;
    const atri_fusion_group *group;
    bool fuses_fma;
} boundary;

static atri_fate fate_of(atr_value node, void *context) {
    const boundary *b = context;
    const atri_stored_value *value = atri_map_get(&b->values->of_node, node);
    if (value && value->group != b->group && node->op != ATRI_RESHAPE) return ATRI_LOADED;
    return b->fuses_fma && atri_map_get(&b->values->lone_products, node) ? ATRI_IN_FMA : ATRI_COMPUTED;
}

atri_fusion atri_fuse_group(const atri_stored_values *values, const atri_fusion_group *group, bool fuses_fma) {
    atri_nodes outputs = {0};
    ATRI_EACH (member, group->members) {
        bool leaves = !(*member)->users.count;
        ATRI_EACH (user, (*member)->users) leaves |= (*user)->group != group;
        if (leaves) ATRI_PUSH(&(*member)->node->graph->arena, outputs, (*member)->node);
    }
    return atri_translate(outputs, fate_of, &(boundary){values, group, fuses_fma});
}

atri_nodes atri_group_nodes(atri_arena *arena, const atri_stored_values *values, const atri_fusion_group *group) {
    atri_nodes nodes = {0};
    atri_map seen = {0};
    ATRI_EACH (member, group->members) ATRI_PUSH(arena, nodes, (*member)->node);
    for (int i = 0; i < nodes.count; i++) {
        atr_value node = nodes.at[i];
        ATRI_EACH (operand, node->operands) {
            if (atri_map_get(&values->of_node, *operand) || atri_map_get(&seen, *operand)) continue;
            atri_map_put(arena, &seen, *operand, *operand);
            ATRI_PUSH(arena, nodes, *operand);
        }
    }
    return nodes;
}
