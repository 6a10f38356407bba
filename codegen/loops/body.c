/* Terms and affine indices. Arithmetic stays in the affine form where it can, and becomes terms where it cannot. */
#include "codegen/loops/body.h"

#include "support/integer.h"

atri_term atri_blank_term(atri_term_kind kind, atr_type type) {
    return (atri_term){kind, type, .operands = {ATRI_NO_TERM, ATRI_NO_TERM, ATRI_NO_TERM}, .index = atri_fixed(0)};
}

int atri_add_term(atri_body *body, const atri_term *term) {
    const int *known = atri_table_get(&body->numbers, term, sizeof *term);
    if (known) return *known;
    int number = body->terms.count;
    const atri_term *kept = atri_copy(body->arena, term, sizeof *term);
    ATRI_PUSH(body->arena, body->terms, kept);
    atri_table_put(body->arena, &body->numbers, kept, sizeof *kept, atri_copy(body->arena, &number, sizeof number));
    return number;
}

int atri_constant_term(atri_body *body, atr_type type, uint64_t bits) {
    atri_term term = atri_blank_term(ATRI_TERM_CONSTANT, type);
    term.bits = bits;
    return atri_add_term(body, &term);
}

int atri_op_term(atri_body *body, atri_op op, atr_type type, int a, int b, int c) {
    if (op == ATRI_CONVERT && body->terms.at[a]->type == type) return a;
    if (op == ATRI_SELECT && a == ATRI_NO_TERM) return b;
    atri_term term = {ATRI_TERM_OP, type, op, .operands = {a, b, c}, .index = atri_fixed(0)};
    return atri_add_term(body, &term);
}

static int with_constant(atri_body *body, atri_op op, int a, int64_t constant) {
    atr_type type = body->terms.at[a]->type;
    return atri_op_term(body, op, type, a, atri_constant_term(body, type, (uint64_t)constant), ATRI_NO_TERM);
}

int atri_index_term(atri_body *body, atri_affine index, atr_type type) {
    atri_term term = atri_blank_term(ATRI_TERM_INDEX, type);
    term.index = index;
    return atri_add_term(body, &term);
}

static atri_affine dynamic(int term) { return (atri_affine){.dynamic = term}; }

/* Outside its guard an index may wrap, which is harmless. */
static int64_t wrapping_step(int64_t base, int64_t index, int64_t scale) {
    return (int64_t)((uint64_t)base + (uint64_t)index * (uint64_t)scale);
}

atri_affine atri_affine_step(atri_body *body, atri_affine base, atri_affine index, int64_t scale) {
    base.constant = wrapping_step(base.constant, index.constant, scale);
    for (int i = 0; i < body->loop_count; i++) base.at[i] = wrapping_step(base.at[i], index.at[i], scale);
    if (index.dynamic == ATRI_NO_TERM || !scale) return base;
    int step = scale == 1 ? (int)index.dynamic : with_constant(body, ATRI_MUL, (int)index.dynamic, scale);
    base.dynamic = base.dynamic == ATRI_NO_TERM
                       ? step
                       : atri_op_term(body, ATRI_ADD, ATR_S64, (int)base.dynamic, step, ATRI_NO_TERM);
    return base;
}

/* The bounds of an affine value, if it has no dynamic part and fits 32 bits. */
static bool find_bounds(const atri_body *body, const atri_affine *value, int64_t *low, int64_t *high) {
    atri_affine_range(value, body->loops, 0, low, high);
    return value->dynamic == ATRI_NO_TERM && *low >= INT32_MIN && *high <= INT32_MAX;
}

static bool as_affine(atri_body *body, int number, atri_affine *value, int depth);

/* Frameworks let a negative index count from the end, by a select. Bounds show when there is none. */
static bool is_never_true(atri_body *body, int number, int depth) {
    const atri_term *term = body->terms.at[number];
    atri_affine a, b;
    int64_t low, high, unused;
    return term->kind == ATRI_TERM_OP && term->op == ATRI_COMPARE && term->attrs[0] == ATR_LT &&
           as_affine(body, term->operands[0], &a, depth) && as_affine(body, term->operands[1], &b, depth) &&
           find_bounds(body, &a, &low, &unused) && find_bounds(body, &b, &unused, &high) && low >= high;
}

static bool op_as_affine(atri_body *body, const atri_term *term, atri_affine *value, int depth) {
    const int *operands = term->operands;
    if (term->op == ATRI_CONVERT) return as_affine(body, operands[0], value, depth);
    if (term->op == ATRI_SELECT)
        return is_never_true(body, operands[0], depth) && as_affine(body, operands[2], value, depth);
    atri_affine a, b;
    if (term->op != ATRI_ADD && term->op != ATRI_SUB && term->op != ATRI_MUL) return false;
    if (!as_affine(body, operands[0], &a, depth) || !as_affine(body, operands[1], &b, depth)) return false;
    if (term->op != ATRI_MUL)
        *value = atri_affine_step(body, a, b, term->op == ATRI_ADD ? 1 : -1);
    else if (body->terms.at[operands[1]]->kind == ATRI_TERM_CONSTANT)
        *value = atri_affine_step(body, atri_fixed(0), a, b.constant);
    else
        return false;
    return true;
}

/* Is the term affine in the counters, as indices that are made from iotas often are? */
static bool as_affine(atri_body *body, int number, atri_affine *value, int depth) {
    const atri_term *term = body->terms.at[number];
    if (!depth || (term->type != ATR_S32 && term->type != ATR_S64)) return false;
    *value = term->index;
    if (term->kind == ATRI_TERM_CONSTANT)
        value->constant = term->type == ATR_S32 ? (int32_t)term->bits : (int64_t)term->bits;
    else if (term->kind != ATRI_TERM_INDEX &&
             !(term->kind == ATRI_TERM_OP && op_as_affine(body, term, value, depth - 1)))
        return false;
    return find_bounds(body, value, &(int64_t){0}, &(int64_t){0});
}

atri_affine atri_clamped(atri_body *body, int term, int64_t limit) {
    enum { DEEPEST = 8 };
    atri_affine affine;
    int64_t low, high;
    if (as_affine(body, term, &affine, DEEPEST) && find_bounds(body, &affine, &low, &high) && low >= 0 && high <= limit)
        return affine;
    const atri_term *value = body->terms.at[term];
    bool huge = value->type == ATR_U64; /* as an s64 it could be negative */
    if (value->kind == ATRI_TERM_CONSTANT)
        return atri_fixed(huge && (int64_t)value->bits < 0 ? limit : clamp64((int64_t)value->bits, 0, limit));
    if (!limit) return atri_fixed(0);
    if (huge) term = with_constant(body, ATRI_MIN, term, limit);
    atr_type type = value->type == ATR_S32 && limit <= INT32_MAX ? ATR_S32 : ATR_S64; /* AVX2 has no 64-bit minimum */
    term = atri_op_term(body, ATRI_CONVERT, type, term, ATRI_NO_TERM, ATRI_NO_TERM);
    term = with_constant(body, ATRI_MIN, with_constant(body, ATRI_MAX, term, 0), limit);
    return dynamic(atri_op_term(body, ATRI_CONVERT, ATR_S64, term, ATRI_NO_TERM, ATRI_NO_TERM));
}

static void ask_for_split(atri_body *body, const atri_affine *index, int64_t divisor) {
    for (int i = 0; i < body->loop_count && !body->split_extent; i++) {
        int64_t step = max64(index->at[i], -index->at[i]), extent = body->loops[i].extent;
        if (!step || divisor % step) continue;
        int64_t inner = divisor / step;
        if (inner == 1 || inner >= extent || extent % inner) continue;
        body->split_loop = i;
        body->split_extent = inner;
    }
}

atri_affine atri_affine_divide(atri_body *body, atri_affine *index, int64_t divisor) {
    if (divisor == 1) return atri_fixed(0);
    atri_affine quotient = atri_fixed(0), rest = *index;
    for (int i = 0; i < body->loop_count; i++) {
        if (rest.at[i] % divisor) continue;
        quotient.at[i] = rest.at[i] / divisor;
        rest.at[i] = 0;
    }
    int64_t low, high;
    atri_affine_range(&rest, body->loops, 0, &low, &high);
    quotient.constant = floor_div(low, divisor);
    if (rest.dynamic == ATRI_NO_TERM && quotient.constant == floor_div(high, divisor)) {
        rest.constant -= quotient.constant * divisor;
        *index = quotient;
        return rest;
    }
    if (rest.dynamic == ATRI_NO_TERM) ask_for_split(body, &rest, divisor);
    int whole = atri_index_term(body, *index, ATR_S64);
    *index = dynamic(with_constant(body, ATRI_DIV, whole, divisor));
    return dynamic(with_constant(body, ATRI_REM, whole, divisor));
}

bool atri_never_holds(const atri_body *body, int guard) {
    return guard != ATRI_NO_TERM && body->terms.at[guard]->kind == ATRI_TERM_CONSTANT;
}

int atri_both(atri_body *body, int guard, int other) {
    if (guard == ATRI_NO_TERM || other == ATRI_NO_TERM) return guard == ATRI_NO_TERM ? other : guard;
    if (atri_never_holds(body, guard) || atri_never_holds(body, other)) return atri_constant_term(body, ATR_PRED, 0);
    return atri_op_term(body, ATRI_AND, ATR_PRED, guard, other, ATRI_NO_TERM);
}

int atri_guard_within(atri_body *body, atri_affine index, int64_t limit) {
    int64_t low, high;
    atri_affine_range(&index, body->loops, 0, &low, &high);
    if (index.dynamic == ATRI_NO_TERM && low >= 0 && high < limit) return ATRI_NO_TERM;
    if (index.dynamic == ATRI_NO_TERM && (high < 0 || low >= limit)) return atri_constant_term(body, ATR_PRED, 0);
    atri_term term = atri_blank_term(ATRI_TERM_WITHIN, ATR_PRED);
    term.index = index;
    term.bits = (uint64_t)limit;
    return atri_add_term(body, &term);
}
