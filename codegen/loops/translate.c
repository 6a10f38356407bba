/* From fused ops to a nest. Each node is asked for its element at an index, and asks its operands in turn.
 * That recursion is shallow, because fusion bounds the size of a loop. */
#include "codegen/loops/body.h"
#include "codegen/math/elementwise.h"
#include "ir/build/build.h"
#include "ir/scalar.h"
#include "support/integer.h"

#include <string.h>

/* An element of any tensor that has as many elements as `dims`. So a reshape costs nothing until an op needs axes. */
typedef struct position {
    atr_dims dims;
    int guard; /* outside it the element is not used, and the index may be out of range */
    atri_map values;
    atri_affine at[ATR_MAX_RANK];
} position;

/* An axis of the iteration space may be split into several loops. Each adds counter * weight to the axis' index. */
typedef struct digit {
    int axis;
    int64_t weight;
} digit;

typedef struct translator {
    atri_body body;
    digit digits[ATRI_MAX_LOOPS];
    atri_fate (*fate)(atr_value node, void *context);
    void *context;
    atri_fusion fusion;
    atri_map seen;
    atri_arena scratch;
} translator;

static int value_at(translator *t, atr_value node, position *p);

static position *new_position(translator *t, const atr_dims *dims, int guard) {
    position *p = atri_alloc(&t->scratch, 1, offsetof(position, at) + (size_t)dims->count * sizeof(atri_affine));
    p->dims = *dims;
    p->guard = guard;
    for (int i = 0; i < dims->count; i++) p->at[i] = atri_fixed(0);
    return p;
}

static position *position_in(translator *t, atr_value node, int guard) {
    return new_position(t, &node->shape->dims, guard);
}

static int scalar_value(translator *t, atr_value node) { return value_at(t, node, position_in(t, node, ATRI_NO_TERM)); }

static atri_affine flatten(translator *t, const position *p, int begin, int end) {
    atri_affine flat = atri_fixed(0);
    for (int i = begin; i < end; i++)
        if (p->dims.at[i] > 1) flat = atri_affine_step(&t->body, p->at[i], flat, p->dims.at[i]);
    return flat;
}

/* The same element, by the node's own axes. Each run of axes that the two shapes share is converted by itself. */
static position *by_axes_of(translator *t, atr_value node, position *p) {
    const atr_dims *dims = &node->shape->dims;
    if (atri_dims_equal(dims, &p->dims)) return p;
    position *q = position_in(t, node, p->guard);
    for (int from = 0, to = 0; to < dims->count;) {
        int from_begin = from, to_begin = to;
        int64_t have = 1, want = dims->at[to++];
        while (have != want) {
            if (have < want)
                have *= p->dims.at[from++];
            else
                want *= dims->at[to++];
        }
        atri_affine flat = flatten(t, p, from_begin, from);
        for (int i = to - 1; i > to_begin; i--) q->at[i] = atri_affine_divide(&t->body, &flat, dims->at[i]);
        q->at[to_begin] = flat;
    }
    return q;
}

static int load(translator *t, atr_value node, const position *p) {
    atri_term term = atri_blank_term(ATRI_TERM_LOAD, atri_type(node));
    while (term.buffer < t->fusion.inputs.count && t->fusion.inputs.at[term.buffer] != node) term.buffer++;
    if (term.buffer == t->fusion.inputs.count) ATRI_PUSH(&node->graph->arena, t->fusion.inputs, node);
    term.index = flatten(t, p, 0, p->dims.count);
    int64_t low, high;
    atri_affine_range(&term.index, t->body.loops, 0, &low, &high);
    if (term.index.dynamic != ATRI_NO_TERM || low < 0 || high >= node->shape->elements) term.operands[0] = p->guard;
    return atri_add_term(&t->body, &term);
}

static int negated(translator *t, int term, bool negate) {
    return negate ? atri_op_term(&t->body, ATRI_NEG, t->body.terms.at[term]->type, term, ATRI_NO_TERM, ATRI_NO_TERM)
                  : term;
}

static int elementwise(translator *t, atr_value node, position *p) {
    for (int i = 0; i < 2 && (node->op == ATRI_ADD || node->op == ATRI_SUB); i++) {
        if (atri_is_product(atri_operand(node, 1 - i))) continue; /* both round, so that equal products cancel to 0 */
        if (t->fate(atri_operand(node, i), t->context) != ATRI_IN_FMA) continue;
        int product = value_at(t, atri_operand(node, i), p), rest = value_at(t, atri_operand(node, 1 - i), p);
        const int *factors = t->body.terms.at[product]->operands;
        int first = negated(t, factors[0], node->op == ATRI_SUB && i);
        rest = negated(t, rest, node->op == ATRI_SUB && !i);
        return atri_op_term(&t->body, ATRI_MULTIPLY_ADD, atri_type(node), first, factors[1], rest);
    }
    atri_term term = atri_blank_term(ATRI_TERM_OP, atri_type(node));
    term.op = node->op;
    for (int i = 0; i < node->operands.count; i++) term.operands[i] = value_at(t, atri_operand(node, i), p);
    if (node->op == ATRI_COMPARE || node->op == ATRI_REDUCE_PRECISION)
        memcpy(term.attrs, node->attrs, sizeof term.attrs);
    return atri_add_term(&t->body, &term);
}

static int iota(translator *t, atr_value node, const position *p) {
    atr_type type = atri_dim(node, node->attrs->index) <= INT32_MAX ? ATR_S32 : ATR_S64;
    int index = atri_index_term(&t->body, p->at[node->attrs->index], type);
    return atri_op_term(&t->body, ATRI_CONVERT, atri_type(node), index, ATRI_NO_TERM, ATRI_NO_TERM);
}

static atri_affine shifted(translator *t, atri_affine index, int64_t scale, int64_t offset) {
    return atri_affine_step(&t->body, atri_fixed(offset), index, scale);
}

/* `place` is an index into an axis of q's tensor as dilated by `spacing`. Sets q's own index on that axis, and returns
 * the guard that holds where `place` is at an element, and not in a hole or in the padding. */
static int undilate(translator *t, position *q, int axis, atri_affine place, int64_t spacing) {
    int64_t low, high, size = q->dims.at[axis];
    atri_affine_range(&place, t->body.loops, 0, &low, &high);
    /* Counted from the least place, the division may be exact arithmetic on counters. */
    int64_t phase = floor_mod(-low, spacing);
    q->at[axis] = shifted(t, place, 1, phase);
    atri_affine gap = shifted(t, atri_affine_divide(&t->body, &q->at[axis], spacing), 1, -phase);
    int inside = q->at[axis].dynamic == ATRI_NO_TERM ? atri_guard_within(&t->body, q->at[axis], size)
                                                     : atri_guard_within(&t->body, place, (size - 1) * spacing + 1);
    return atri_both(&t->body, inside, atri_guard_within(&t->body, gap, 1));
}

/* x at q where `real` holds, and `otherwise` elsewhere. */
static int guarded(translator *t, atr_value x, position *q, int real, int otherwise) {
    if (atri_never_holds(&t->body, real)) return otherwise;
    q->guard = atri_both(&t->body, q->guard, real);
    return atri_op_term(&t->body, ATRI_SELECT, atri_type(x), real, value_at(t, x, q), otherwise);
}

static int pad(translator *t, atr_value node, const position *p) {
    const atri_pad *padding = &node->attrs->pad;
    position *q = position_in(t, atri_operand(node, 0), p->guard);
    int real = ATRI_NO_TERM;
    for (int i = 0; i < p->dims.count; i++) {
        q->at[i] = p->at[i];
        if (!padding->low.at[i] && !padding->high.at[i] && !padding->interior.at[i]) continue;
        atri_affine place = shifted(t, p->at[i], 1, -padding->low.at[i]);
        real = atri_both(&t->body, real, undilate(t, q, i, place, padding->interior.at[i] + 1));
    }
    return guarded(t, atri_operand(node, 0), q, real, scalar_value(t, atri_operand(node, 1)));
}

static int concatenate(translator *t, atr_value node, const position *p) {
    int axis = (int)node->attrs->axes.at[0], value = atri_constant_term(&t->body, atri_type(node), 0);
    int64_t start = 0;
    ATRI_EACH (part, node->operands) {
        position *q = position_in(t, *part, p->guard);
        memcpy(q->at, p->at, (size_t)p->dims.count * sizeof(atri_affine));
        value = guarded(t, *part, q, undilate(t, q, axis, shifted(t, p->at[axis], 1, -start), 1), value);
        start += atri_dim(*part, axis);
    }
    return value;
}

static void gather(translator *t, atr_value node, const position *p, position *q) {
    const atri_indexing *numbers = &node->attrs->indexing;
    atr_value indices = atri_operand(node, 1);
    atr_dims batch = atri_dims_others(&numbers->window, p->dims.count);
    atr_dims vector_axis = {1, {numbers->index_vector_dim}};
    atr_dims index_batch = atri_dims_others(&vector_axis, atri_rank(indices));
    for (int i = 0, window = 0; i < q->dims.count; i++) {
        int paired = atri_dims_find(&numbers->operand_batching, i);
        if (paired >= 0)
            q->at[i] = p->at[batch.at[atri_dims_find(&index_batch, numbers->index_batching.at[paired])]];
        else if (!atri_dims_has(&numbers->collapsed, i))
            q->at[i] = p->at[numbers->window.at[window++]];
    }
    for (int k = 0; k < numbers->index_map.count; k++) {
        position *r = position_in(t, indices, p->guard);
        for (int i = 0; i < batch.count; i++) r->at[index_batch.at[i]] = p->at[batch.at[i]];
        if (numbers->index_vector_dim < r->dims.count) r->at[numbers->index_vector_dim] = atri_fixed(k);
        int64_t axis = numbers->index_map.at[k], size = numbers->slice_sizes.at[axis];
        atri_affine start = atri_clamped(&t->body, value_at(t, indices, r), q->dims.at[axis] - (size ? size : 1));
        q->at[axis] = atri_affine_step(&t->body, q->at[axis], start, 1);
    }
}

/* Moves p, in a window of q's tensor, by the starts that a dynamic slice or update has from operand `first` on. */
static void offset_by_starts(translator *t, atr_value node, int first, const position *p, position *q) {
    for (int i = 0; i < p->dims.count; i++) {
        int start = scalar_value(t, atri_operand(node, first + i));
        q->at[i] =
            atri_affine_step(&t->body, p->at[i], atri_clamped(&t->body, start, q->dims.at[i] - p->dims.at[i]), 1);
    }
}

static int movement(translator *t, atr_value node, const position *p) {
    const atri_attrs *attrs = node->attrs;
    position *q = position_in(t, atri_operand(node, 0), p->guard); /* the element of operand 0 that p stands for */
    int rank = q->dims.count;
    switch ((atri_movement_op)node->op) {
    case ATRI_PAD: return pad(t, node, p);
    case ATRI_CONCATENATE: return concatenate(t, node, p);
    case ATRI_GATHER: gather(t, node, p, q); break;
    case ATRI_DYNAMIC_SLICE: offset_by_starts(t, node, 1, p, q); break;
    case ATRI_BROADCAST:
        for (int i = 0; i < rank; i++)
            if (q->dims.at[i] > 1) q->at[i] = p->at[attrs->axes.at[i]];
        break;
    case ATRI_TRANSPOSE:
        for (int i = 0; i < rank; i++) q->at[attrs->axes.at[i]] = p->at[i];
        break;
    case ATRI_REVERSE:
        for (int i = 0; i < rank; i++)
            q->at[i] = atri_dims_has(&attrs->axes, i) ? shifted(t, p->at[i], -1, q->dims.at[i] - 1) : p->at[i];
        break;
    case ATRI_SLICE:
        for (int i = 0; i < rank; i++)
            q->at[i] = shifted(t, p->at[i], attrs->slice.strides.at[i], attrs->slice.starts.at[i]);
        break;
    case ATRI_RESHAPE:                            /* a position needs no change for one */
    case ATRI_DYNAMIC_UPDATE: ATRI_UNREACHABLE(); /* it is always stored */
    }
    return value_at(t, atri_operand(node, 0), q);
}

static void note_op(translator *t, atr_value node) {
    if (atri_map_get(&t->seen, node)) return;
    atri_map_put(&t->scratch, &t->seen, node, node);
    ATRI_PUSH(&node->graph->arena, t->fusion.ops, node);
}

static int compute(translator *t, atr_value node, position *p) {
    if (node->op == ATRI_RESHAPE) return value_at(t, atri_operand(node, 0), p);
    if (atri_class_of(node) == ATRI_ELEMENTWISE) return elementwise(t, node, p);
    if (node->op == ATRI_BROADCAST && atri_operand(node, 0)->shape->elements == 1)
        return scalar_value(t, atri_operand(node, 0));
    p = by_axes_of(t, node, p);
    if (node->op == ATRI_IOTA) return iota(t, node, p);
    ATRI_ASSERT(atri_class_of(node) == ATRI_MOVEMENT);
    return movement(t, node, p);
}

static int value_at(translator *t, atr_value node, position *p) {
    if (node->op == ATRI_CONSTANT && node->shape->elements == 1)
        return atri_constant_term(&t->body, atri_type(node), atri_read_bits(atri_type(node), node->attrs->literal));
    int *term = atri_map_get(&p->values, node);
    if (term) return *term;
    term = ATRI_NEW(&t->scratch, int, 1);
    bool loaded = t->fate(node, t->context) == ATRI_LOADED;
    *term = loaded ? load(t, node, p) : compute(t, node, p);
    if (!loaded) note_op(t, node);
    atri_map_put(&t->scratch, &p->values, node, term);
    return *term;
}

/* The position that the loops give to `dims`, which are the iteration space's axes from `first` on. */
static position *counters(translator *t, const atr_dims *dims, int first) {
    position *p = new_position(t, dims, ATRI_NO_TERM);
    for (int i = 0; i < t->body.loop_count; i++) {
        int axis = t->digits[i].axis - first;
        if (axis >= 0 && axis < dims->count) p->at[axis].at[i] = t->digits[i].weight;
    }
    return p;
}

static int window_element(translator *t, atr_value node, atr_value x, const position *p, int init) {
    const atri_window *window = &node->attrs->window;
    position *q = position_in(t, x, ATRI_NO_TERM), *tap = counters(t, &p->dims, ATR_MAX_RANK);
    int real = ATRI_NO_TERM;
    for (int i = 0; i < p->dims.count; i++) {
        const atri_window_axis *axis = &window->at[i];
        atri_affine place = shifted(t, p->at[i], axis->stride, -axis->low);
        place = atri_affine_step(&t->body, place, tap->at[i], axis->rhs_dilation);
        real = atri_both(&t->body, real, undilate(t, q, i, place, axis->lhs_dilation));
    }
    return guarded(t, x, q, real, init);
}

/* The place of a reduction's result: the position without its reduced loops. */
static atri_affine result_index(const translator *t) {
    atri_affine index = atri_fixed(0);
    int64_t stride = 1;
    for (int i = t->body.loop_count - 1; i >= 0; i--) {
        if (t->body.loops[i].reduced) continue;
        index.at[i] = stride;
        stride *= t->body.loops[i].extent;
    }
    return index;
}

typedef ATRI_LIST(atri_term) term_list;

static void add_reduction(translator *t, atr_value node, position *p, term_list *outputs) {
    int count = node->operands.count / 2;
    for (int i = 0; i < count; i++) {
        atr_value x = atri_operand(node, i);
        atri_term term = atri_blank_term(ATRI_TERM_REDUCE, atri_type(x));
        term.operands[1] = scalar_value(t, atri_operand(node, count + i));
        term.operands[0] =
            node->op == ATRI_REDUCE ? value_at(t, x, p) : window_element(t, node, x, p, term.operands[1]);
        term.takes_product = node->op == ATRI_REDUCE && t->fate(x, t->context) == ATRI_IN_FMA;
        term.item = i;
        term.body = node->bodies.at[0];
        atri_op op;
        if (atri_body_op(term.body, &op))
            term.bits = atri_read_bits(term.type, atri_identity(node->graph, op, term.type)->attrs->literal);
        term.index = result_index(t);
        ATRI_PUSH(&t->scratch, *outputs, term);
    }
    note_op(t, node);
}

static void add_store(translator *t, atr_value node, position *p, term_list *outputs) {
    atri_term term = atri_blank_term(ATRI_TERM_STORE, atri_type(node));
    bool update = node->op == ATRI_DYNAMIC_UPDATE;
    term.operands[0] = value_at(t, update ? atri_operand(node, 1) : node, p);
    if (update) {
        position *q = position_in(t, node, ATRI_NO_TERM);
        offset_by_starts(t, node, 2, p, q);
        p = q;
        note_op(t, node);
    }
    term.index = flatten(t, p, 0, p->dims.count);
    ATRI_PUSH(&t->scratch, *outputs, term);
}

static void insert_loop(translator *t, int place, atri_loop loop, digit of) {
    if (t->body.loop_count == ATRI_MAX_LOOPS - 1)
        atri_fail(ATR_UNSUPPORTED, "an op needs more than the limit of %d nested loops", ATRI_MAX_LOOPS - 1);
    for (int i = t->body.loop_count++; i > place; i--) {
        t->body.loops[i] = t->body.loops[i - 1];
        t->digits[i] = t->digits[i - 1];
    }
    t->body.loops[place] = loop;
    t->digits[place] = of;
}

static void add_axis(translator *t, int axis, int64_t extent, bool reduced) {
    if (extent > 1) insert_loop(t, t->body.loop_count, (atri_loop){extent, extent, reduced}, (digit){axis, 1});
}

/* Makes a loop for each axis, and returns the dims that they run over. A window's taps are axes after all of those. */
static const atr_dims *start_loops(translator *t, atr_value leader) {
    const atri_shape *space = leader->op == ATRI_REDUCE           ? atri_operand(leader, 0)->shape
                              : leader->op == ATRI_DYNAMIC_UPDATE ? atri_operand(leader, 1)->shape
                                                                  : atri_leaf_shape(leader->shape, 0);
    for (int i = 0; i < space->dims.count; i++)
        add_axis(t, i, space->dims.at[i], leader->op == ATRI_REDUCE && atri_dims_has(&leader->attrs->axes, i));
    for (int i = 0; leader->op == ATRI_REDUCE_WINDOW && i < space->dims.count; i++)
        add_axis(t, ATR_MAX_RANK + i, leader->attrs->window.at[i].size, true);
    return &space->dims;
}

/* Splits the loop that a division asked for, if one did, and forgets the terms so far. */
static bool split_loop(translator *t) {
    atri_body *body = &t->body;
    if (!body->split_extent || body->loop_count >= ATRI_MAX_LOOPS / 2) return false;
    int i = body->split_loop;
    int64_t inner = body->split_extent;
    insert_loop(t, i + 1, (atri_loop){inner, inner, body->loops[i].reduced}, t->digits[i]);
    body->loops[i].block = body->loops[i].extent /= inner;
    t->digits[i].weight *= inner;
    body->split_extent = body->terms.count = 0;
    body->numbers = (atri_map){0};
    return true;
}

/* Copies the terms that the outputs need into a nest. */
static atri_nest *finish(translator *t, term_list outputs, atri_arena *arena) {
    ATRI_EACH (output, outputs) {
        output->buffer = t->fusion.inputs.count + (int)(output - outputs.at);
        ATRI_PUSH(&t->scratch, t->body.terms, output);
    }
    int count = t->body.terms.count, kept = 0;
    int *numbers = ATRI_NEW(&t->scratch, int, count + 1) + 1; /* ATRI_NO_TERM has a slot too */
    for (int i = count - 1; i >= 0; i--) {
        const atri_term *term = t->body.terms.at[i];
        if (!numbers[i] && !atri_is_output(term)) continue;
        numbers[i] = numbers[term->index.dynamic] = 1;
        for (int k = 0; k < 3; k++) numbers[term->operands[k]] = 1;
        kept++;
    }
    atri_nest *nest = atri_new_nest(arena, kept);
    numbers[ATRI_NO_TERM] = ATRI_NO_TERM;
    for (int i = 0, next = 0; i < count; i++) {
        if (!numbers[i]) continue;
        numbers[i] = next;
        atri_term *term = &nest->terms[next++];
        *term = *t->body.terms.at[i];
        term->index.dynamic = numbers[term->index.dynamic];
        for (int k = 0; k < 3; k++) term->operands[k] = numbers[term->operands[k]];
    }
    nest->inputs = t->fusion.inputs.count;
    nest->outputs = outputs.count;
    nest->loop_count = t->body.loop_count;
    memcpy(nest->loops, t->body.loops, sizeof nest->loops);
    return nest;
}

static void translate(void *context) {
    translator *t = context;
    atr_value leader = t->fusion.outputs.at[0];
    ATRI_EACH (node, t->fusion.outputs)
        if ((*node)->op == ATRI_REDUCE) leader = *node;
    const atr_dims *space = start_loops(t, leader);
    term_list outputs = {0};
    do {
        position *p = counters(t, space, 0);
        outputs.count = 0;
        ATRI_EACH (node, t->fusion.outputs)
            (atri_class_of(*node) == ATRI_AGGREGATE ? add_reduction : add_store)(t, *node, p, &outputs);
    } while (split_loop(t));
    t->fusion.nest = finish(t, outputs, &leader->graph->arena);
}

atri_fusion atri_translate(atri_nodes outputs, atri_fate (*fate)(atr_value node, void *context), void *context) {
    translator t = {.fate = fate, .context = context, .fusion.outputs = outputs};
    t.body.arena = &t.scratch;
    atri_with_scratch(&t.scratch, translate, &t);
    return t.fusion;
}
