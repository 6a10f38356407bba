/* Prologues: a norm and an activation, which a kernel applies as it loads its operand.
 *
 * Training keeps a convolution's result for the backward pass. Its normalized and activated form is then a second
 * tensor of the same size, which costs a trip to memory and back. With a prologue in the next layer, and in that
 * layer's filter gradient, it is never stored. */
#ifndef ATRI_PROLOGUE_H
#define ATRI_PROLOGUE_H

#include "codegen/llvm/emit.h"
#include "ir/uses.h"

enum {
    ATRI_PROLOGUE_VECTORS = 6,
    ATRI_PROLOGUE_PIXELS = 4, /* that a kernel takes through one loader, before it goes on to the next channels */
};

/* Plain data, for a schedule. With no body there is no prologue. */
typedef struct atri_prologue {
    /* A scalar function of the operand's element, and of that channel's element in each of some vectors. Those are the
     * kernel's buffers from 2 on. */
    const atri_function *body;
    int64_t instructions;
    int64_t operand; /* 0 or 1 */
    int64_t channels;
} atri_prologue;

/* An operand, as a prologue of the tensor that it is computed from. */
typedef struct atri_fused_operand {
    atri_prologue prologue;
    atr_value source;
    atri_nodes vectors;
} atri_fused_operand;

/* `original` is the convolution as `uses` knows it, and `node` the same with its operands rewritten. */
atri_fused_operand atri_find_prologue(atr_value node, atr_value original, const atri_uses *uses,
                                      const atri_target *target, bool fuses_fma);

static inline int atri_prologue_buffers(const atri_prologue *p) { return p->body ? p->body->parameters.count - 1 : 0; }
/* For one vector. */
static inline double atri_prologue_cycles(const atri_prologue *p) {
    return p ? (double)p->instructions / ATRI_FMAS_PER_CYCLE : 0;
}

/* Loads `count` channels of an operand, at any number of pixels. It holds those channels of the prologue's vectors. */
typedef struct atri_loader {
    const atri_function *body;
    int lanes, count;
    atri_reg arguments[1 + ATRI_PROLOGUE_VECTORS];
} atri_loader;

/* `prologue` may be NULL, or have no body. */
atri_loader atri_loader_for(atri_emitter *e, const atri_prologue *prologue, atri_reg channel, int lanes, int count);
atri_reg atri_load_operand(atri_emitter *e, atri_loader loader, atri_ptr from, atr_type type);

#endif
