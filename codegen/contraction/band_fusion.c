/* Finding runs of layers to fuse, cutting them into bands, and the kernel that calls theirs in turn. */
#include "codegen/contraction/band_fusion.h"

#include "codegen/contraction/prefetch.h"
#include "ir/walk.h"
#include "support/integer.h"
#include "support/text.h"

#include <inttypes.h>
#include <math.h>

enum { MOST_LAYERS = 4 };

/* ---- What a strategy offers ---- */

/* Much of a smaller tensor stays in the last cache anyway, and the rows that bands repeat would cost more than they
 * save. */
static bool is_large(const atri_target *target, double bytes) {
    return bytes > (double)(2 * ATRI_LAST_CACHE_IN_L2S * target->l2_bytes);
}

/* The elements of x that one of y reads start in the row of its first tap, and end with that of its last. */
static int64_t bound_in_x(const atri_contraction *c, int64_t element, bool is_end) {
    atr_dims x = atri_x_strides(c), y = atri_y_strides(c);
    int64_t image = element / y.at[c->rank] * x.at[c->rank];
    if (!c->rank) return image + is_end * x.at[0];
    const atri_axis *a = &c->axes[0];
    int64_t place = element % y.at[c->rank] / y.at[0] * a->stride + is_end * (a->taps - 1) * a->dilation - a->low;
    return image + clamp64(floor_div(place, a->lhs_dilation) + is_end, 0, a->inputs) * x.at[0];
}

void atri_offer_bands(const atri_problem *p, const atri_contraction *c, atri_kernel *kernel, const void *schedule,
                      void (*describe)(const atri_problem *, atri_kernel *)) {
    if (!is_large(p->target, fmax(atri_x_elements(c), atri_y_elements(c)) * (double)atr_type_size(c->given_type)))
        return;
    atri_arena *arena = &p->x->graph->arena;
    atri_kernel fine = *kernel;
    fine.schedule = schedule;
    fine.divided = NULL;
    describe(p, &fine);
    if (!fine.partition) return;
    int64_t *reads = ATRI_NEW(arena, int64_t, 2 * fine.tasks);
    for (int64_t i = 0; i < 2 * fine.tasks; i++) reads[i] = bound_in_x(c, fine.partition[(i + 1) / 2] - i % 2, i % 2);
    fine.reads = reads;
    kernel->fine = atri_copy_kernel(arena, &fine);
}

/* ---- The kernel ---- */

typedef struct layer {
    const atri_kernel *kernel; /* in its fine form */
    atr_type type;             /* of its result */
    int operands;
    int64_t scratch; /* where its band lies, unless it is the last */
} layer;

/* What a band has of one layer: a range of its tasks, and the first element that those write. */
typedef struct share {
    int64_t first, end, origin;
} share;

/* The buffers are the first layer's x, then the other operands of each layer, and the last one's result. */
typedef struct schedule {
    int64_t count, bands;
    layer layers[MOST_LAYERS];
    const share *shares; /* for each band, for each layer */
} schedule;

static void emit(atri_emitter *e, const void *data) {
    enum { FIELDS = sizeof(share) / sizeof(int64_t) };
    const schedule *s = data;
    atri_ptr shares =
        atri_at(e, atri_table(e, ATR_S64, s->bands * s->count * FIELDS, s->shares), e->task, s->count * FIELDS);
    atri_reg x = atri_buffer(e, 0, ATR_U8).address;
    int next = 1;
    for (const layer *l = s->layers; l < s->layers + s->count; l++, shares = atri_offset(e, shares, FIELDS)) {
        atri_reg at[FIELDS], *buffers = ATRI_NEW(e->arena, atri_reg, l->operands + 1);
        for (int i = 0; i < FIELDS; i++) at[i] = atri_load(e, atri_offset(e, shares, i), 0);
        buffers[0] = x;
        for (int i = 1; i < l->operands; i++) buffers[i] = atri_buffer(e, next++, ATR_U8).address;
        /* The layers address a whole tensor, of which only the band is there. */
        x = buffers[l->operands] = l + 1 == s->layers + s->count
                                       ? atri_buffer(e, next, ATR_U8).address
                                       : atri_at(e, atri_scratch(e, l->scratch, l->type), at[2], -1).address;
        ATRI_FOR (e, task, at[0], at[1], 1) {
            atri_emitter inner = *e;
            inner.task = task;
            inner.buffers = buffers;
            l->kernel->emit(&inner, l->kernel->schedule);
            e->loops = inner.loops;
        }
    }
}

/* ---- Cutting ---- */

/* The task that writes this element. */
static int64_t task_with(const atri_kernel *kernel, int64_t element) {
    int64_t low = 0, high = kernel->tasks;
    while (high - low > 1) {
        int64_t middle = (low + high) / 2;
        *(kernel->partition[middle] <= element ? &low : &high) = middle;
    }
    return low;
}

/* The fused kernel, where a band has so many tasks of the last layer. Its cycles count the rows that it repeats. */
static atri_kernel cut_bands(atri_arena *arena, schedule s, int64_t size) {
    const atri_kernel *last = s.layers[s.count - 1].kernel;
    s.bands = ceil_div(last->tasks, size);
    share *shares = ATRI_NEW(arena, share, s.bands * s.count);
    int64_t *partition = ATRI_NEW(arena, int64_t, s.bands + 1), most[MOST_LAYERS] = {0};
    atri_kernel fused = {.emit = emit, .schedule_size = sizeof s, .tasks = s.bands, .partition = partition};
    for (int64_t band = 0; band < s.bands; band++) {
        share at = {band * size, min64((band + 1) * size, last->tasks)};
        partition[band + 1] = last->partition[at.end];
        for (int64_t i = s.count - 1;; i--) {
            const atri_kernel *kernel = s.layers[i].kernel;
            at.origin = kernel->partition[at.first];
            shares[band * s.count + i] = at;
            most[i] = max64(most[i], kernel->partition[at.end] - at.origin);
            fused.cycles += kernel->cycles * (double)(at.end - at.first) / (double)kernel->tasks;
            if (!i) break;
            int64_t begin = kernel->reads[2 * at.first], end = max64(kernel->reads[2 * at.end - 1], begin + 1);
            at = (share){task_with(s.layers[i - 1].kernel, begin), task_with(s.layers[i - 1].kernel, end - 1) + 1};
        }
    }
    for (int i = 0; i < s.count; i++)
        fused.scratch_bytes = max64(fused.scratch_bytes, s.layers[i].kernel->scratch_bytes);
    for (int i = 0; i + 1 < s.count; i++) {
        s.layers[i].scratch = round_up(fused.scratch_bytes, ATRI_LINE_BYTES);
        fused.scratch_bytes = s.layers[i].scratch + most[i] * atri_type_bytes(s.layers[i].type);
    }
    s.shares = shares;
    fused.schedule = atri_copy(arena, &s, sizeof s);
    return fused;
}

/* The last layer's tasks in a band, or 0 if none fits. Tall bands repeat fewer rows, and so do those that end with one.
 */
static int64_t choose_size(atri_arena *arena, const schedule *s, const atri_target *target) {
    enum { FEWEST_BANDS = 32, SIZES = 16 };
    double room = target->rates->band_room * (double)target->l2_bytes, least = INFINITY;
    int64_t best = 0, fitting = 0, too_tall = s->layers[s->count - 1].kernel->tasks / FEWEST_BANDS + 1;
    while (too_tall - fitting > 1) {
        int64_t size = (fitting + too_tall) / 2;
        *((double)cut_bands(arena, *s, size).scratch_bytes <= room ? &fitting : &too_tall) = size;
    }
    for (int64_t size = max64(fitting - SIZES, 1); size <= fitting; size++) {
        double cycles = cut_bands(arena, *s, size).cycles;
        if (cycles < least) best = size;
        least = fmin(least, cycles);
    }
    return best;
}

/* ---- Putting it into the graph ---- */

typedef struct finder {
    atri_arena *arena;
    const atri_target *target;
    atri_uses uses;
    atr_value original;
} finder;

static const atri_kernel *fine_form(atr_value node) {
    return node && node->op == ATRI_KERNEL ? node->attrs->kernel->fine : NULL;
}

static atr_value maker_of_x(atr_value node) {
    for (node = atri_operand(node, 0); node->op == ATRI_RESHAPE;) node = atri_operand(node, 0);
    return node;
}

/* The layer that takes this one's result in bands, or NULL. */
static atr_value next_layer(const finder *f, atr_value node) {
    if (!fine_form(node) || !is_large(f->target, (double)node->shape->bytes)) return NULL;
    atr_value user = node;
    do {
        atri_nodes users = atri_users(&f->uses, user);
        user = users.count == 1 ? users.at[0] : NULL;
    } while (user && user->op == ATRI_RESHAPE);
    return fine_form(user) && maker_of_x(user) == node && user->varies == node->varies ? user : NULL;
}

/* How many layers before this one are in its run. A long run is cut into several. */
static int place_in_run(const finder *f, atr_value node) {
    int place = 0;
    for (; next_layer(f, maker_of_x(node)) == node; node = maker_of_x(node)) place++;
    return place % MOST_LAYERS;
}

/* A profile credits the kernel to its longest layer. */
static atri_kernel described(atri_arena *arena, atri_kernel fused, const atr_value *nodes) {
    const schedule *s = fused.schedule;
    atri_text ops = {.arena = arena}, strategies = ops, why = ops;
    atri_printf(&why, "in %" PRId64 " bands", s->bands);
    atr_value longest = nodes[0];
    for (int i = 0; i < s->count; i++) {
        const atri_kernel *kernel = nodes[i]->attrs->kernel;
        atri_printf(&ops, "%s%s", i ? "; " : "", kernel->ops);
        atri_printf(&strategies, "%s%s", i ? "+" : "", kernel->strategy);
        atri_printf(&why, "\n    %s", kernel->fine->why);
        fused.flops += kernel->flops;
        if (kernel->cycles > longest->attrs->kernel->cycles) longest = nodes[i];
    }
    atri_credit(longest);
    fused.kind = longest->attrs->kernel->kind;
    fused.ops = ops.chars;
    fused.strategy = strategies.chars;
    fused.why = why.chars;
    return fused;
}

static atr_value fuse(atr_value node, void *context) {
    const finder *f = context;
    int place = fine_form(node) ? place_in_run(f, f->original) : 0;
    if (!place || (place + 1 < MOST_LAYERS && next_layer(f, f->original))) return NULL;
    schedule s = {place + 1};
    atr_value nodes[MOST_LAYERS] = {0};
    for (int i = place; i >= 0; i--) nodes[i] = i == place ? node : maker_of_x(nodes[i + 1]);
    atri_nodes operands = {0};
    double apart = 0; /* the cycles of the layers by themselves, with a trip to memory between each two */
    for (int i = 0; i <= place; i++) {
        s.layers[i] = (layer){fine_form(nodes[i]), atri_type(nodes[i]), nodes[i]->operands.count};
        for (int k = i > 0; k < nodes[i]->operands.count; k++) ATRI_PUSH(f->arena, operands, atri_operand(nodes[i], k));
        apart +=
            s.layers[i].kernel->cycles + (i < place ? (double)nodes[i]->shape->bytes / f->target->bytes_per_cycle : 0);
    }
    int64_t size = choose_size(f->arena, &s, f->target);
    if (!size) return NULL;
    atri_kernel fused = described(f->arena, cut_bands(f->arena, s, size), nodes);
    if (fused.cycles >= apart) return NULL;
    int64_t divided = atri_items_for_cores(f->target, fused.cycles, 1, s.layers[place].kernel->tasks, size);
    if (divided < size) {
        atri_kernel kernel = described(f->arena, cut_bands(f->arena, s, divided), nodes);
        fused.divided = atri_copy(f->arena, &kernel, sizeof kernel);
    }
    return atri_kernel_node(&fused, atri_values(operands), node->shape);
}

const atri_function *atri_fuse_bands(const atri_function *function, const atri_target *target) {
    atr_graph *graph = function->root->graph;
    finder f = {&graph->arena, target, atri_find_uses(&graph->arena, function)};
    return atri_rewrite(graph, function, (atri_pass){fuse, &f, .control_only = true, .original = &f.original});
}
