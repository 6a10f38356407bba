/* Finding a prologue among the elementwise ops before a convolution, and applying it. */
#include "codegen/contraction/prologue.h"

#include "codegen/contraction/scalar_body.h"
#include "codegen/contraction/tile.h"
#include "codegen/math/elementwise.h"
#include "support/integer.h"

enum {
    MOST_INSTRUCTIONS = 32,
    FEWEST_L2S = 2, /* a smaller tensor stays in cache */
};

/* The elementwise ops between an operand and its one source, operands first. */
typedef struct chain {
    atri_arena *arena;
    atr_value source;
    atri_nodes ops;
    atri_map readers; /* a node, to how many of the ops read it */
    int instructions, vectors;
} chain;

static int *readers_of(chain *c, atr_value x) {
    if (!atri_map_get(&c->readers, x)) atri_map_put(c->arena, &c->readers, x, ATRI_NEW(c->arena, int, 1));
    return atri_map_get(&c->readers, x);
}

static bool follow(chain *c, atr_value x) {
    if (++*readers_of(c, x) > 1) return true;
    if (atri_is_per_channel(x)) return atri_splat_literal(x) || ++c->vectors <= ATRI_PROLOGUE_VECTORS;
    if (atri_class_of(x) != ATRI_ELEMENTWISE) return !c->source && (c->source = x);
    c->instructions += atri_operation_cost(x->op, atri_type(x));
    if (c->instructions > MOST_INSTRUCTIONS) return false;
    ATRI_EACH (operand, x->operands)
        if (!follow(c, *operand)) return false;
    ATRI_PUSH(c->arena, c->ops, x);
    return true;
}

static bool find_chain(chain *c, atr_value x) {
    return follow(c, x) && c->ops.count && c->source && atri_type(c->source) == atri_type(x);
}

/* Pointwise and depthwise layers, and their filter gradients. Other layers do so much arithmetic that a trip to memory
 * hardly counts. */
static bool could_take_prologue(atr_value conv) {
    const atri_convolution *attrs = &conv->attrs->convolution;
    bool is_pointwise = true, is_its_gradient = true;
    for (int i = 0; i < attrs->window.count; i++) {
        const atri_window_axis *axis = &attrs->window.at[i];
        is_pointwise &= axis->size == 1 && axis->stride == 1;
        is_its_gradient &= atri_dim(conv, attrs->labels.out.spatial[i]) == 1 && axis->rhs_dilation == 1;
    }
    bool is_grouped = attrs->feature_groups * attrs->batch_groups > 1;
    return is_grouped ? attrs->window.count == 2 : is_pointwise || is_its_gradient;
}

/* Would x then never be stored, while its source is anyway? If the source has no other use, an epilogue does better. */
static bool saves_a_tensor(atr_value x, const atri_uses *uses, const atri_target *target) {
    chain c = {&x->graph->arena};
    if (x->shape->bytes < FEWEST_L2S * target->l2_bytes || !find_chain(&c, x)) return false;
    /* The filter gradient computes it a second time, which must take less than a write and a read. */
    double bytes = (double)target->vector_bytes * (atri_is(atri_type(x), ATRI_HALF) ? 0.5 : 1);
    if ((double)c.instructions / ATRI_FMAS_PER_CYCLE > 2 * bytes / target->bytes_per_cycle) return false;
    atri_nodes users = atri_users(uses, x);
    ATRI_EACH (user, users) {
        if (!*user) return false;
        bool recomputes = atri_class_of(*user) == ATRI_ELEMENTWISE || (*user)->op == ATRI_REDUCE;
        if (!recomputes && !((*user)->op == ATRI_CONVOLUTION && could_take_prologue(*user))) return false;
    }
    atri_op op = c.source->op;
    bool is_stored = op == ATRI_PARAMETER || op == ATRI_CONVOLUTION || op == ATRI_CONCATENATE;
    return is_stored && (op != ATRI_CONVOLUTION || atri_users(uses, c.source).count > *readers_of(&c, c.source));
}

atri_fused_operand atri_find_prologue(atr_value node, atr_value original, const atri_uses *uses,
                                      const atri_target *target, bool fuses_fma) {
    for (int i = 0; i < 2 && node->op == ATRI_CONVOLUTION; i++) {
        atr_value x = atri_operand(node, i);
        chain c = {&node->graph->arena};
        if (!saves_a_tensor(atri_operand(original, i), uses, target) || !find_chain(&c, x)) continue;
        int64_t channels = atri_dim(x, atri_rank(x) - 1);
        atri_scalar_body made = atri_scalar_body_of(c.ops, c.source, channels, fuses_fma);
        return (atri_fused_operand){{made.function, c.instructions, i, channels}, c.source, made.operands};
    }
    return (atri_fused_operand){0};
}

atri_loader atri_loader_for(atri_emitter *e, const atri_prologue *p, atri_reg channel, int lanes, int count) {
    atri_loader loader = {p ? p->body : NULL, lanes, count};
    for (int i = 1; loader.body && i < loader.body->parameters.count; i++) {
        atri_ptr vector = atri_buffer(e, 1 + i, atri_type(loader.body->parameters.at[i]));
        loader.arguments[i] = atri_load_first(e, atri_at(e, vector, channel, 1), lanes, count);
    }
    return loader;
}

atri_reg atri_load_operand(atri_emitter *e, atri_loader loader, atri_ptr from, atr_type type) {
    if (!loader.body) return atri_load_as(e, from, type, loader.lanes, loader.count);
    atri_reg result = NULL;
    loader.arguments[0] = atri_load_first(e, from, loader.lanes, loader.count);
    atri_emit_body(e, loader.body, loader.lanes, loader.arguments, &result);
    return from.type == type ? result : atri_emit_convert(e, result, from.type, type);
}
