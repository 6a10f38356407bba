/* Chooses the order of every activation's axes, so that convolutions find their channels last.
 *
 * A region is a set of tensors joined by ops that work in any order of axes. Convolutions end it, since each of their
 * operands has labels of its own. From a convolution's activation whose channels are not last, the wanted order floods
 * its region, and the region takes it if that moves fewer elements than staying does.
 *
 * Then each op is rebuilt in its order, between a transpose in and a transpose out. That is right whatever was
 * chosen, and the simplifier cancels the pairs, which leaves transposes at the regions' edges only. */
#include "ir/build/convolve.h"
#include "ir/uses.h"
#include "ir/walk.h"
#include "lower/optimize/permute.h"
#include "lower/optimize/rules.h"
#include "support/integer.h"

typedef struct chooser {
    atri_arena *arena;
    atri_uses uses;
    atri_map orders; /* a tensor that a flood reached, to the permutation that it is stored under */
    atr_value original;
} chooser;

/* ---- What a convolution wants ---- */

enum { LHS, RHS, RESULT, PORTS };

static atr_value port_tensor(atr_value node, int port) { return port == RESULT ? node : atri_operand(node, port); }

/* A filter gradient sums over the images, so they are on its contracted axis. Images are nearly always the first
 * axis. Where they are not, a window that is larger than the result marks a filter gradient. */
static bool is_filter_gradient(atr_value node) {
    const atri_convolution *conv = &node->attrs->convolution;
    if (conv->labels.lhs.batch == 0) return false;
    if (conv->labels.lhs.feature == 0 && conv->labels.rhs.feature == 0) return true;
    int64_t window = 1, result = 1;
    for (int i = 0; i < conv->window.count; i++) {
        window *= conv->window.at[i].size;
        result *= atri_dim(node, conv->labels.out.spatial[i]);
    }
    return window > result;
}

/* The axis that has the channels, or -1 if the port is a filter. */
static int64_t channel_axis(atr_value node, int port) {
    const atri_labels *labels = &node->attrs->convolution.labels;
    if (is_filter_gradient(node)) return port == LHS ? labels->lhs.batch : port == RHS ? labels->rhs.batch : -1;
    return port == LHS ? labels->lhs.feature : port == RESULT ? labels->out.feature : -1;
}

/* Pointwise and grouped layers have kernels for channels-first too, which are nearly as fast. */
static bool takes_either_layout(atr_value node) {
    const atri_convolution *conv = &node->attrs->convolution;
    bool makes_filter = is_filter_gradient(node);
    int64_t taps = 1;
    for (int i = 0; i < conv->window.count; i++)
        taps *= makes_filter ? atri_dim(node, conv->labels.out.spatial[i]) : conv->window.at[i].size;
    return taps == 1 || conv->feature_groups * conv->batch_groups > 1;
}

static bool comes_last(atr_value x, const atr_dims *order, int64_t axis) {
    for (int i = atri_dims_find(order, axis) + 1; i < order->count; i++)
        if (atri_dim(x, order->at[i]) > 1) return atri_dim(x, axis) == 1;
    return true;
}

static atr_dims with_last(atr_value x, int64_t axis) {
    return atri_dims_join(atri_dims_others(&ATR_DIMS(axis), atri_rank(x)), ATR_DIMS(axis));
}

/* ---- Flooding a region ---- */

typedef struct region {
    chooser *chooser;
    atri_nodes tensors;
    int64_t gain; /* elements that it no longer moves, less those that it newly does */
} region;

/* A broadcast or an iota costs the same in any order, and one of them may serve many regions. */
static void reach(region *r, atr_value x, atr_dims order) {
    chooser *c = r->chooser;
    if (x->op == ATRI_BROADCAST) {
        order = atri_order_among(&order, &x->attrs->axes);
        x = atri_operand(x, 0);
    }
    if (x->op == ATRI_IOTA || !atri_rank(x)) return;
    if (atri_keeps_order(&x->shape->dims, &order) || atri_map_get(&c->orders, x)) return;
    atri_map_put(c->arena, &c->orders, x, atri_copy(c->arena, &order, sizeof order));
    ATRI_PUSH(c->arena, r->tensors, x);
}

/* Returns whether the port takes x in this order. */
static bool visit_port(region *r, atr_value conv, int port, atr_value x, const atr_dims *order) {
    int64_t channels = channel_axis(conv, port);
    if (channels < 0) return false;
    atr_dims now = atri_dims_range(0, order->count);
    int64_t cost = takes_either_layout(conv) ? ceil_div(x->shape->elements, 4) : x->shape->elements;
    r->gain += cost * (comes_last(x, order, channels) - comes_last(x, &now, channels));
    return true;
}

/* Carries the order over a transpose or a reshape, to the tensor on its other side. */
static bool cross(region *r, atr_value node, atr_value to, const atr_dims *order) {
    atr_value from = to == node ? atri_operand(node, 0) : node;
    atr_dims carried;
    if (node->op == ATRI_RESHAPE) {
        if (!atri_reshape_order(&from->shape->dims, order, &to->shape->dims, &carried)) return false;
    } else {
        carried = to == node ? atri_axes_places(order, &node->attrs->axes) : atri_dims_pick(&node->attrs->axes, order);
        /* The transpose goes away. If both its sides are in the region, only one counts that. */
        if (to == node || atri_keeps_order(&to->shape->dims, &carried)) r->gain += node->shape->elements;
    }
    reach(r, to, carried);
    return true;
}

/* Returns whether the op that makes x can make it in this order. */
static bool visit_maker(region *r, atr_value x, const atr_dims *order) {
    if (x->op == ATRI_CONVOLUTION) return visit_port(r, x, RESULT, x, order);
    if (x->op == ATRI_TRANSPOSE || x->op == ATRI_RESHAPE) return cross(r, x, atri_operand(x, 0), order);
    if (x->op == ATRI_CONSTANT || atri_is_fixed_parameter(x) || x->op == ATRI_REDUCE) return true;
    if (!atri_can_permute(x, order)) return false;
    for (int i = 0; i < x->operands.count; i++)
        if (atri_has_axes_of(x, i)) reach(r, atri_operand(x, i), *order);
    return true;
}

/* Returns whether `user` can read x in this order. */
static bool visit_user(region *r, atr_value user, atr_value x, const atr_dims *order) {
    if (!user) return false;
    if (user->op == ATRI_CONVOLUTION) return visit_port(r, user, atri_operand(user, 0) == x ? LHS : RHS, x, order);
    if (user->op == ATRI_TRANSPOSE || user->op == ATRI_RESHAPE) return cross(r, user, user, order);
    if (user->op == ATRI_BROADCAST) return true;
    if (!atri_can_permute(user, order)) return false;
    for (int i = 0; i < user->operands.count; i++)
        if (atri_operand(user, i) == x && !atri_has_axes_of(user, i)) return false;
    reach(r, user, atri_result_order(user, order));
    return true;
}

static void flood(chooser *c, atr_value seed, int64_t channels) {
    static const atr_dims unchanged = {0};
    atr_dims now = atri_dims_range(0, atri_rank(seed));
    if (channels < 0 || seed->op == ATRI_BROADCAST || comes_last(seed, &now, channels)) return;
    region r = {c};
    reach(&r, seed, with_last(seed, channels));
    for (int i = 0; i < r.tensors.count; i++) {
        atr_value x = r.tensors.at[i];
        const atr_dims *order = atri_map_get(&c->orders, x);
        atri_nodes users = atri_users(&c->uses, x);
        bool inside = visit_maker(&r, x, order);
        ATRI_EACH (user, users) inside &= visit_user(&r, *user, x, order);
        if (!inside) r.gain -= x->shape->elements;
    }
    for (int i = 0; r.gain <= 0 && i < r.tensors.count; i++)
        atri_map_put(c->arena, &c->orders, r.tensors.at[i], &unchanged);
}

/* ---- Rebuilding ---- */

static const atr_dims *order_of(const chooser *c, atr_value original) {
    const atr_dims *order = atri_map_get(&c->orders, original);
    return order && order->count ? order : NULL;
}

/* None if the port stays as it is. */
static atr_dims port_order(const chooser *c, int port) {
    atr_value x = port_tensor(c->original, port);
    int64_t channels = channel_axis(c->original, port);
    if (channels < 0) return ATR_NO_DIMS;
    if (x->op == ATRI_BROADCAST) return with_last(x, channels);
    return order_of(c, x) ? *order_of(c, x) : ATR_NO_DIMS;
}

static atr_value rebuild_convolution(const chooser *c, atr_value node) {
    atri_convolution conv = node->attrs->convolution;
    atri_layout *layouts[] = {&conv.labels.lhs, &conv.labels.rhs, &conv.labels.out};
    atr_value operands[] = {atri_operand(node, 0), atri_operand(node, 1)};
    atr_dims places = {0};
    for (int port = 0; port < PORTS; port++) {
        atr_dims order = port_order(c, port);
        places = atri_dims_inverse(&order);
        if (!order.count) continue;
        *layouts[port] = atri_relabel(*layouts[port], conv.labels.spatial_count, &places);
        if (port != RESULT) operands[port] = atr_transpose(operands[port], order);
    }
    atr_value result = atri_convolve(operands[LHS], operands[RHS], &conv, atri_type(node));
    return places.count ? atr_transpose(result, places) : result;
}

static atr_value rebuild_reshape(const chooser *c, atr_value node) {
    atr_value x = atri_operand(node, 0);
    const atr_dims *before = order_of(c, atri_operand(c->original, 0)), *after = order_of(c, c->original);
    atr_dims in, out;
    if (before && atri_reshape_order(&x->shape->dims, before, &node->shape->dims, &out))
        in = *before;
    else if (after && atri_reshape_order(&node->shape->dims, after, &x->shape->dims, &in))
        out = *after;
    else
        return NULL;
    atr_value result = atr_reshape(atr_transpose(x, in), atri_dims_pick(&node->shape->dims, &out));
    return atr_transpose(result, atri_dims_inverse(&out));
}

static atr_value rebuild(atr_value node, void *context) {
    const chooser *c = context;
    if (node->op == ATRI_CONVOLUTION) return rebuild_convolution(c, node);
    if (node->op == ATRI_RESHAPE) return rebuild_reshape(c, node);
    const atr_dims *order = order_of(c, node->op == ATRI_REDUCE ? atri_operand(c->original, 0) : c->original);
    return order && atri_can_permute(node, order) ? atri_permute(node, order) : NULL;
}

const atri_function *atri_choose_layouts(const atri_function *function) {
    atr_graph *graph = function->root->graph;
    chooser c = {&graph->arena, atri_find_uses(&graph->arena, function)};
    ATRI_EACH (node, c.uses.order)
        for (int port = 0; (*node)->op == ATRI_CONVOLUTION && port < PORTS; port++)
            flood(&c, port_tensor(*node, port), channel_axis(*node, port));
    if (!c.orders.count) return function;
    return atri_rewrite(graph, function, (atri_pass){rebuild, &c, .control_only = true, .original = &c.original});
}
