/* Grouping units into jobs, and ordering them for the cache and for peak memory.
 *
 * Work is pulled, depth first, by the units that shrink their inputs, the shallowest first. So a filter gradient runs
 * as soon as it can and lets its activations go, while a packed filter is made only when it is needed. After each job
 * come the loops that use its results, while those are in cache. Loops over one space that share a tensor share a job.
 */
#include "codegen/fusion/fusion.h"
#include "ir/build/build.h"

#include <stdlib.h>

enum {
    JOB_WEIGHT = 384,
    JOB_MEMBERS = 12,
    SMALL_ELEMENTS = 4096, /* loops this small are merged just to have fewer kernels */
    LOOKAHEAD = 48,        /* bounds every search, which keeps the time linear */
};

typedef ATRI_LIST(atri_unit *) unit_list;

typedef struct orderer {
    atri_arena *arena;
    atri_job start, *last;
    atri_job *anchor; /* the job that the latest ones follow in cache */
    unit_list followers;
} orderer;

/* The tensor that a unit's loop runs over. */
static const atri_shape *space_of(const atri_unit *unit) {
    return unit->node->op == ATRI_REDUCE ? atri_operand(unit->node, 0)->shape : unit->node->shape;
}

/* Its sizes without the ones, and negated where they are reduced if `marked`. */
static atr_dims outline(const atri_unit *unit, bool marked) {
    atr_dims all = space_of(unit)->dims, kept = {0};
    for (int i = 0; i < all.count; i++)
        if (all.at[i] > 1)
            atri_dims_push(&kept, marked && atri_dims_has(&unit->node->attrs->axes, i) ? -all.at[i] : all.at[i]);
    return kept;
}

static bool is_reduce(const atri_unit *unit) { return unit->node->op == ATRI_REDUCE; }

static bool can_share(const atri_unit *unit) {
    return unit->is_loop && (atri_class_of(unit->node) == ATRI_ELEMENTWISE || is_reduce(unit));
}

/* A fold that must keep its order would hold the others back. */
static bool folds_in_order(const atri_unit *unit) {
    atri_op op;
    return is_reduce(unit) &&
           !(atri_body_op(unit->node->bodies.at[0], &op) && atri_operand(unit->node, 1)->op == ATRI_CONSTANT);
}

static bool is_large_for(const atri_unit *input, const atri_unit *user) {
    return input->node->shape->bytes >= space_of(user)->elements;
}

static bool reads(const atri_unit *user, const atri_unit *unit) {
    ATRI_EACH (input, user->inputs)
        if (input->unit == unit) return true;
    return false;
}

static bool fits(const atri_job *job, const atri_unit *unit) {
    if (job->members.count >= JOB_MEMBERS || job->weight + unit->weight > JOB_WEIGHT) return false;
    if (!job->members.count || !can_share(unit) || folds_in_order(unit)) return false;
    bool gains = space_of(unit)->elements <= SMALL_ELEMENTS;
    ATRI_EACH (each, job->members) {
        const atri_unit *member = *each;
        if (!can_share(member) || folds_in_order(member)) return false;
        bool both_reduce = is_reduce(member) && is_reduce(unit);
        atr_dims ours = outline(member, both_reduce), theirs = outline(unit, both_reduce);
        if (!atri_dims_equal(&ours, &theirs)) return false;
        ATRI_EACH (input, unit->inputs) {
            if (input->unit == member && (is_reduce(member) || !input->direct)) return false;
            gains |= input->unit == member || (is_large_for(input->unit, unit) && reads(member, input->unit));
        }
    }
    return gains;
}

static atri_job *insert_job(orderer *o, atri_job *after, int rank) {
    atri_job *job = ATRI_NEW(o->arena, atri_job, 1);
    *job = (atri_job){.rank = rank, .previous = after, .next = after->next};
    *(after->next ? &after->next->previous : &o->last) = job;
    return after->next = job;
}

static void join(orderer *o, atri_job *job, atri_unit *unit) {
    ATRI_PUSH(o->arena, job->members, unit);
    job->weight += unit->weight;
    unit->job = job;
    ATRI_EACH (user, unit->users) (*user)->waiting--;
}

/* Could the unit be made ready by small jobs that go before the anchor? If `now`, it is. */
static bool prepare(orderer *o, atri_unit *unit, int64_t size, int *budget, bool now, bool early) {
    ATRI_EACH (each, unit->inputs) {
        atri_unit *input = each->unit;
        if (--*budget < 0) return false;
        if (input->job) {
            if (early && input->job->rank >= o->anchor->rank) return false;
            continue;
        }
        bool is_name = input->node->op == ATRI_RESHAPE || input->node->op == ATRI_TUPLE_ELEMENT;
        bool is_small = input->is_loop && 8 * space_of(input)->elements <= size;
        if (!(is_name || is_small) || !prepare(o, input, size, budget, now, true)) return false;
        if (now) join(o, insert_job(o, o->anchor->previous, o->anchor->rank - 1), input);
    }
    return true;
}

static bool is_ready(orderer *o, atri_unit *unit, bool now) {
    return !unit->waiting || prepare(o, unit, space_of(unit)->elements, &(int){LOOKAHEAD}, now, false);
}

static void offer(orderer *o, atri_unit *unit) {
    if (unit->job || o->followers.count >= LOOKAHEAD) return;
    ATRI_EACH (known, o->followers)
        if (*known == unit) return;
    ATRI_PUSH(o->arena, o->followers, unit);
}

static void append(orderer *o, atri_unit *unit, bool merge) {
    join(o, merge ? o->last : insert_job(o, o->last, o->last->rank + 2), unit);
    ATRI_EACH (user, unit->users)
        if (can_share(*user) || (*user)->node->op == ATRI_TUPLE_ELEMENT) offer(o, *user);
    ATRI_EACH (input, unit->inputs) {
        if (!unit->is_loop || !is_large_for(input->unit, unit) || input->unit->users.count > LOOKAHEAD) continue;
        ATRI_EACH (sibling, input->unit->users)
            if (is_reduce(*sibling)) offer(o, *sibling);
    }
}

/* Takes one that can share the last job, or else the smallest, which may be all that a large one waits for. */
static bool append_follower(orderer *o) {
    atri_unit *best = NULL;
    bool merge = false;
    int kept = 0;
    ATRI_EACH (each, o->followers) {
        atri_unit *unit = *each;
        if (unit->job) continue;
        o->followers.at[kept++] = unit;
        if (merge || !is_ready(o, unit, false)) continue;
        merge = fits(o->last, unit);
        if (merge || !best || space_of(unit)->elements < space_of(best)->elements) best = unit;
    }
    o->followers.count = kept;
    if (!best) return false;
    is_ready(o, best, true);
    append(o, best, merge);
    return true;
}

static void place(orderer *o, atri_unit *unit) {
    o->followers.count = 0;
    append(o, unit, fits(o->last, unit));
    o->anchor = o->last;
    while (append_follower(o)) continue;
}

/* The deepest input goes first, so that the others' results are not kept while it runs. */
static void pull(orderer *o, atri_unit *target, unit_list *stack) {
    ATRI_PUSH(o->arena, *stack, target);
    while (stack->count) {
        atri_unit *unit = stack->at[stack->count - 1];
        if (unit->job || !unit->waiting) {
            stack->count--;
            if (!unit->job) place(o, unit);
            continue;
        }
        int first = stack->count, deepest = first;
        ATRI_EACH (input, unit->inputs) {
            if (input->unit->job) continue;
            ATRI_PUSH(o->arena, *stack, input->unit);
            if (input->unit->depth > stack->at[deepest]->depth) deepest = stack->count - 1;
        }
        atri_unit *top = stack->at[deepest];
        stack->at[deepest] = stack->at[stack->count - 1];
        stack->at[stack->count - 1] = top;
    }
}

static bool pulls(const atri_unit *unit, const atri_unit *root) {
    bool pulls = unit == root || unit->users.at[unit->users.count - 1] == root;
    ATRI_EACH (input, unit->inputs)
        pulls |= input->unit->depth && 2 * unit->node->shape->bytes <= input->unit->node->shape->bytes;
    return pulls;
}

typedef struct target {
    int depth, number;
} target;

static int by_depth(const void *a, const void *b) {
    const target *x = a, *y = b;
    return x->depth != y->depth ? x->depth - y->depth : x->number - y->number;
}

atri_job *atri_order_units(atri_arena *arena, const atri_units *units) {
    orderer o = {.arena = arena};
    o.last = &o.start;
    ATRI_LIST(target) targets = {0};
    for (int i = 0; i < units->list.count; i++) {
        atri_unit *unit = units->list.at[i];
        if (!unit->node->operands.count && !unit->is_loop) join(&o, insert_job(&o, o.last, 0), unit);
        bool is_root = i == units->list.count - 1;
        if (is_root || (unit->users.count && pulls(unit, units->list.at[units->list.count - 1])))
            ATRI_PUSH(arena, targets, (target){unit->depth, i});
    }
    if (targets.count) qsort(targets.at, (size_t)targets.count, sizeof(target), by_depth);
    unit_list stack = {0};
    ATRI_EACH (each, targets) pull(&o, units->list.at[each->number], &stack);
    if (o.start.next) o.start.next->previous = NULL;
    return o.start.next;
}
