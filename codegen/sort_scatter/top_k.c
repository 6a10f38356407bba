/* Top-k: each row's results are a heap of the best so far, with the worst at its root, and are sorted at the end.
 * A few results are instead a sorted *list* in the lanes of two vectors, which takes an element without a branch.
 *
 * Where there are too few rows for the cores, one kernel finds the best of each piece of a row, and a second one the
 * best of those. The order is total, so the result is the same. */
#include "codegen/kernel.h"
#include "codegen/loops/access.h"
#include "codegen/math/elementwise.h"
#include "codegen/sort_scatter/batch.h"

#include <math.h>

enum { LONGEST_LIST = 32 };

typedef struct top_k_schedule {
    int64_t type, largest, k, length;
    int64_t lanes; /* how many elements are turned away at once */
    atri_batch batch;
    int64_t pieces;    /* of a row; the last takes what is left over */
    int64_t finalists; /* if not 0, the handed buffer has so many indices, and then their values */
} top_k_schedule;

typedef struct entry {
    atri_reg value, index;
} entry;

typedef struct heap {
    const top_k_schedule *s;
    atri_ptr row, values, indices;
    atri_reg first, end;                    /* of the piece */
    atri_var listed_values, listed_indices; /* they have no slots if there is no list */
} heap;

static entry row_entry(atri_emitter *e, const heap *h, atri_reg i) {
    return (entry){atri_load(e, atri_at(e, h->row, i, 1), 0), atri_cast(e, i, ATR_S64, ATR_S32)};
}

static entry heap_entry(atri_emitter *e, const heap *h, atri_reg i) {
    atri_reg value = atri_load(e, atri_at(e, h->values, i, 1), 0);
    return (entry){value, atri_load(e, atri_at(e, h->indices, i, 1), 0)};
}

static void put(atri_emitter *e, const heap *h, atri_reg i, entry item) {
    atri_store(e, atri_at(e, h->values, i, 1), item.value);
    atri_store(e, atri_at(e, h->indices, i, 1), item.index);
}

static atri_reg beats(atri_emitter *e, const heap *h, atri_reg a, atri_reg b) {
    atri_attrs total = {.compare = {h->s->largest ? ATR_GT : ATR_LT, true}};
    return atri_emit_operation(e, (atri_operation){ATRI_COMPARE, h->row.type, ATR_PRED, &total}, (atri_reg[]){a, b});
}

static atri_reg precedes(atri_emitter *e, const heap *h, entry a, entry b) {
    atri_reg earlier = atri_compare(e, a.index, ATR_LT, b.index), loses = beats(e, h, b.value, a.value);
    return atri_or(e, beats(e, h, a.value, b.value), atri_and(e, earlier, atri_not(e, loses)));
}

/* Puts the item into the hole, or below it, in a heap of `size` entries. */
static void sift_down(atri_emitter *e, const heap *h, atri_reg hole, entry item, atri_reg size) {
    atri_var place = atri_variable(e, hole), moved = atri_variable(e, atri_zero(e, ATR_PRED, 0));
    atri_scope loop = atri_begin_do(e);
    atri_reg parent = atri_get(e, place), left = atri_plus(e, atri_times(e, parent, 2), 1);
    atri_set(e, moved, atri_zero(e, ATR_PRED, 0));
    ATRI_IF (e, atri_compare(e, left, ATR_LT, size)) {
        atri_reg right = atri_lesser(e, atri_plus(e, left, 1), atri_plus(e, size, -1));
        entry first = heap_entry(e, h, left), second = heap_entry(e, h, right);
        atri_reg child = atri_select(e, precedes(e, h, first, second), right, left);
        entry worse = heap_entry(e, h, child);
        atri_reg sinks = precedes(e, h, item, worse);
        put(e, h, parent, worse);
        atri_set(e, place, atri_select(e, sinks, child, parent));
        atri_set(e, moved, sinks);
    }
    atri_end_do_while(e, &loop, atri_get(e, moved));
    put(e, h, atri_get(e, place), item);
}

/* The lanes that yield move up by one, and the item takes the first of their places. */
static void make_room(atri_emitter *e, atri_var list, atri_reg yields, atri_reg item) {
    atri_reg old = atri_get(e, list);
    int lanes = atri_lanes(old), picks[LONGEST_LIST];
    for (int i = 0; i < lanes; i++) picks[i] = i ? i - 1 : lanes;
    item = atri_splat_lanes(e, item, lanes);
    atri_reg moved = atri_shuffle(e, atri_select(e, yields, old, item), item, lanes, picks);
    atri_set(e, list, atri_select(e, yields, moved, old));
}

/* `filled` is the length of the list, or NULL once it is full. */
static void insert(atri_emitter *e, const heap *h, entry item, atri_reg filled) {
    atri_reg values = atri_get(e, h->listed_values);
    int lanes = atri_lanes(values);
    atri_reg yields = beats(e, h, atri_splat_lanes(e, item.value, lanes), values);
    if (filled) {
        atri_reg places = atri_ramp(e, ATR_S32, lanes, 1);
        yields = atri_or(e, yields, atri_compare(e, places, ATR_GE, atri_cast(e, filled, ATR_S64, ATR_S32)));
    }
    make_room(e, h->listed_values, yields, item.value);
    make_room(e, h->listed_indices, yields, item.index);
}

static atri_reg worst_value(atri_emitter *e, const heap *h) {
    if (!h->listed_values.slot) return atri_load(e, h->values, 0);
    return atri_lane(e, atri_get(e, h->listed_values), (int)h->s->k - 1);
}

/* A later element must beat the worst outright, so the lowest index wins a tie. */
static void offer(atri_emitter *e, const heap *h, entry item) {
    if (h->listed_values.slot)
        insert(e, h, item, NULL);
    else
        ATRI_IF (e, beats(e, h, item.value, worst_value(e, h)))
            sift_down(e, h, atri_index(e, 0), item, atri_index(e, h->s->k));
}

/* Those elements from `first` on whose bits are set. */
static void offer_some(atri_emitter *e, const heap *h, atri_reg first, atri_reg bits) {
    atri_var left = atri_variable(e, bits);
    ATRI_FOR (e, turn, atri_index(e, 0), atri_intrinsic(e, "llvm.ctpop", 1, &bits), 1) {
        atri_reg rest = atri_get(e, left);
        atri_reg lane = atri_intrinsic(e, "llvm.cttz", 2, (atri_reg[]){rest, atri_bits(e, ATR_PRED, 0, 1)});
        offer(e, h, row_entry(e, h, atri_add(e, first, lane)));
        atri_set(e, left, atri_and(e, rest, atri_plus(e, rest, -1)));
    }
}

/* Most vectors hold nothing that beats the worst. */
static void offer_rest(atri_emitter *e, const heap *h) {
    const top_k_schedule *s = h->s;
    ATRI_FOR (e, first, atri_plus(e, h->first, s->k), h->end, s->lanes) {
        atri_reg end = atri_lesser(e, atri_plus(e, first, s->lanes), h->end);
        atri_reg vector = atri_load(e, atri_at(e, h->row, atri_plus(e, end, -s->lanes), 1), (int)s->lanes);
        atri_reg worst = atri_splat_lanes(e, worst_value(e, h), (int)s->lanes);
        atri_reg wins = beats(e, h, vector, worst);
        /* The last vector is moved back to end with the piece, and the lanes that it has again are dropped. */
        atri_reg again = atri_sub(e, atri_plus(e, first, s->lanes), end);
        ATRI_IF (e, atri_any(e, wins))
            offer_some(e, h, first, atri_binary(e, ATRI_SHR_UNSIGNED, atri_lane_bits(e, wins), again));
    }
}

static atri_ptr finalists(atri_emitter *e, const top_k_schedule *s, bool values) {
    atri_ptr indices = atri_buffer(e, 3, ATR_S32);
    return values ? (atri_ptr){atri_offset(e, indices, round_up(s->finalists, 2)).address, (atr_type)s->type} : indices;
}

static bool reads_finalists(const top_k_schedule *s) { return s->finalists && s->pieces == 1; }

static heap heap_of(atri_emitter *e, const top_k_schedule *s, atri_reg item) {
    atri_ptr x = reads_finalists(s) ? finalists(e, s, true) : atri_buffer(e, 0, (atr_type)s->type);
    atri_ptr values = s->pieces > 1 ? finalists(e, s, true) : atri_buffer(e, 1, x.type);
    atri_ptr indices = s->pieces > 1 ? finalists(e, s, false) : atri_buffer(e, 2, ATR_S32);
    atri_reg row = item, piece = atri_take_digit(e, &row, s->pieces),
             first = atri_times(e, piece, s->length / s->pieces);
    atri_reg end = atri_select(e, atri_within(e, piece, s->pieces - 1), atri_plus(e, first, s->length / s->pieces),
                               atri_index(e, s->length));
    return (heap){
        s, atri_at(e, x, row, s->length), atri_at(e, values, item, s->k), atri_at(e, indices, item, s->k), first, end};
}

static void fill_heap(atri_emitter *e, const heap *h) {
    atri_reg root = atri_index(e, 0), last = atri_index(e, h->s->k - 1);
    ATRI_RANGE (e, filled, h->s->k) {
        atri_reg i = atri_sub(e, last, filled);
        sift_down(e, h, i, row_entry(e, h, atri_add(e, h->first, i)), atri_index(e, h->s->k));
    }
    offer_rest(e, h);
    ATRI_RANGE (e, placed, h->s->k - 1) {
        atri_reg size = atri_sub(e, last, placed);
        entry displaced = heap_entry(e, h, size);
        put(e, h, size, heap_entry(e, h, root));
        sift_down(e, h, root, displaced, size);
    }
}

static void fill_list(atri_emitter *e, heap h) {
    int k = (int)h.s->k, lanes = 2;
    while (lanes < k) lanes *= 2;
    h.listed_values = atri_variable(e, atri_zero(e, h.row.type, lanes));
    h.listed_indices = atri_variable(e, atri_zero(e, ATR_S32, lanes));
    ATRI_RANGE (e, i, k) insert(e, &h, row_entry(e, &h, atri_add(e, h.first, i)), i);
    offer_rest(e, &h);
    atri_store_strided(e, h.values, 1, atri_get(e, h.listed_values), k);
    atri_store_strided(e, h.indices, 1, atri_get(e, h.listed_indices), k);
}

static void emit_top_k(atri_emitter *e, const void *schedule) {
    const top_k_schedule *s = schedule;
    ATRI_EACH_IN_BATCH (e, item, s->batch) {
        heap h = heap_of(e, s, item);
        if (s->k <= LONGEST_LIST)
            fill_list(e, h);
        else
            fill_heap(e, &h);
        if (!reads_finalists(s)) continue;
        ATRI_RANGE (e, i, s->k) {
            atri_reg place =
                atri_step_by(e, atri_cast(e, heap_entry(e, &h, i).index, ATR_S32, ATR_S64), item, s->length);
            atri_store(e, atri_at(e, h.indices, i, 1), atri_load(e, atri_at(e, finalists(e, s, false), place, 1), 0));
        }
    }
}

/* In a random order, about k * log(length / k) elements enter the heap once it is full. */
static double heap_cycles(int64_t best, int64_t among) {
    double k = (double)best, length = (double)among;
    return length / 2 + k * (2 + log(length / k)) * (best <= LONGEST_LIST ? 30 : 20 * log2(k + 1));
}

static atri_kernel *kernel_of(atri_arena *arena, top_k_schedule s, int64_t rows, const atri_target *target) {
    int64_t piece = s.length / s.pieces;
    s.lanes = target->vector_bytes / 4;
    while (s.lanes > piece) s.lanes /= 2;
    s.batch = atri_cut_batch(target, rows * s.pieces, heap_cycles(s.k, piece));
    atri_kernel kernel = {
        .strategy = "heap",
        .why = s.pieces > 1 ? "one pass over each piece of a row" : "one pass over each row",
        .emit = emit_top_k,
        .schedule = &s,
        .schedule_size = sizeof s,
        .tasks = atri_batch_tasks(s.batch),
        .cycles = heap_cycles(s.k, piece) * (double)s.batch.count,
    };
    return atri_copy_kernel(arena, &kernel);
}

/* NULL if whole rows are faster. */
static const atri_kernel *in_pieces(atri_arena *arena, top_k_schedule s, int64_t rows, const atri_target *target) {
    double least = heap_cycles(s.k, s.length);
    if (!atri_leaves_cores_idle(target, least * (double)rows, rows)) return NULL;
    for (int64_t pieces = 2; pieces <= min64(target->cores / rows, s.length / s.k); pieces++) {
        double cycles = heap_cycles(s.k, s.length / pieces) + target->rates->barrier + heap_cycles(s.k, pieces * s.k);
        if (cycles < least) s.pieces = pieces;
        least = fmin(least, cycles);
    }
    if (s.pieces == 1) return NULL;
    s.finalists = rows * s.pieces * s.k;
    atri_kernel *kernel = kernel_of(arena, s, rows, target);
    kernel->handed_bytes = round_up(s.finalists, 2) * (4 + atri_type_bytes((atr_type)s.type));
    s.length = s.pieces * s.k;
    s.pieces = 1;
    kernel->next = kernel_of(arena, s, rows, target);
    return kernel;
}

atr_value atri_schedule_top_k(atr_value top_k, const atri_target *target) {
    atr_value x = atri_operand(top_k, 0);
    top_k_schedule s = {atri_type(x), top_k->attrs->top_k.largest, top_k->attrs->top_k.k, atri_dim(x, atri_rank(x) - 1),
                        .pieces = 1};
    int64_t rows = x->shape->elements / s.length;
    atri_kernel *kernel = kernel_of(&x->graph->arena, s, rows, target);
    kernel->divided = in_pieces(&x->graph->arena, s, rows, target);
    return atri_kernel_node(kernel, top_k->operands, top_k->shape);
}
