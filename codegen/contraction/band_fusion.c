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

/* Where the part of x that this element of y reads begins, or with `is_end` ends, in whole rows. */
static int64_t bound_in_x(const atri_contraction *c, int64_t element, bool is_end) {
    atr_dims x = atri_x_strides(c), y = atri_y_strides(c);
    int64_t image = element / y.at[c->rank] * x.at[c->rank];
    if (!c->rank) return image + is_end * x.at[0];
    const atri_axis *a = &c->axes[0];
    int64_t place = element % y.at[c->rank] / y.at[0] * a->stride + is_end * (a->taps - 1) * a->dilation - a->low;
    return image + clamp64(floor_div(place, a->lhs_dilation) + is_end, 0, a->inputs) * x.at[0];
}

void atri_offer_bands(const atri_problem *p, const atri_contraction *c, atri_kernel *kernel, const void *fine_schedule,
                      int64_t tasks, void (*describe)(const atri_problem *, atri_kernel *)) {
    enum { MOST_TASKS = 1 << 19 }; /* each has entries in tables */
    double elements = fmax(atri_x_elements(c), atri_y_elements(c));
    if (tasks > MOST_TASKS || !is_large(p->target, elements * (double)atr_type_size(c->given_type))) return;
    atri_arena *arena = &p->x->graph->arena;
    atri_kernel fine = *kernel;
    fine.schedule = fine_schedule;
    fine.divided = NULL;
    describe(p, &fine);
    if (!fine.partition) return;
    int64_t *reads = ATRI_NEW(arena, int64_t, 2 * fine.tasks);
    for (int64_t task = 0; task < fine.tasks; task++) {
        reads[2 * task] = bound_in_x(c, fine.partition[task], false);
        reads[2 * task + 1] = bound_in_x(c, fine.partition[task + 1] - 1, true);
    }
    fine.reads = reads;
    kernel->fine = atri_copy_kernel(arena, &fine);
}

/* ---- The kernel ---- */

typedef struct layer {
    const atri_kernel *kernel; /* in its fine form */
    atr_type type;             /* of its result */
    int operands;
    double cycles;
    int64_t scratch; /* where its band lies, unless it is the last */
} layer;

/* What a band has of one layer: a range of its tasks, and the first element that those write. */
enum { FIRST, END, ORIGIN, FIELDS };
typedef int64_t task_range[FIELDS];

/* The buffers are the first layer's x, then the other operands of each layer, and the last one's result. */
typedef struct schedule {
    int64_t count, bands;
    layer layers[MOST_LAYERS];
    task_range *ranges; /* for each band, for each layer */
} schedule;

static void emit(atri_emitter *e, const void *data) {
    const schedule *s = data;
    atri_ptr table = atri_table(e, ATR_S64, s->bands * s->count * FIELDS, s->ranges);
    atri_reg x = atri_buffer(e, 0, ATR_U8).address;
    int next = 1;
    for (int64_t i = 0; i < s->count; i++) {
        const layer *l = &s->layers[i];
        atri_ptr entry = atri_at(e, table, atri_step_by(e, atri_index(e, i), e->task, s->count), FIELDS);
        atri_reg range[FIELDS], *buffers = ATRI_NEW(e->arena, atri_reg, l->operands + 1);
        for (int k = 0; k < FIELDS; k++) range[k] = atri_load(e, atri_offset(e, entry, k), 0);
        buffers[0] = x;
        for (int k = 1; k < l->operands; k++) buffers[k] = atri_buffer(e, next++, ATR_U8).address;
        /* The layers address a whole tensor, of which only the band is there. */
        atri_ptr band = atri_at(e, atri_scratch(e, l->scratch, l->type), range[ORIGIN], -1);
        x = buffers[l->operands] = (i + 1 < s->count ? band : atri_buffer(e, next, l->type)).address;
        ATRI_FOR (e, task, range[FIRST], range[END], 1) {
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

/* Works back from a band of `size` tasks of the last layer, to those of the others that it needs. */
static void find_ranges(const schedule *s, int64_t size, int64_t band, task_range *ranges) {
    int64_t first = band * size, end = min64(first + size, s->layers[s->count - 1].kernel->tasks);
    for (int64_t i = s->count - 1;; i--) {
        const atri_kernel *kernel = s->layers[i].kernel;
        ranges[i][FIRST] = first;
        ranges[i][END] = end;
        ranges[i][ORIGIN] = kernel->partition[first];
        if (!i) return;
        int64_t low = kernel->reads[2 * first], high = max64(kernel->reads[2 * end - 1] - 1, low);
        first = task_with(s->layers[i - 1].kernel, low);
        end = task_with(s->layers[i - 1].kernel, high) + 1;
    }
}

/* Lays out the scratch for bands of that size. Returns their tasks, scratch and cycles, with the rows that they repeat.
 */
static atri_kernel measure_bands(schedule *s, int64_t size) {
    s->bands = ceil_div(s->layers[s->count - 1].kernel->tasks, size);
    atri_kernel fused = {.tasks = s->bands};
    int64_t most[MOST_LAYERS] = {0};
    for (int64_t band = 0; band < s->bands; band++) {
        task_range ranges[MOST_LAYERS] = {0};
        find_ranges(s, size, band, ranges);
        for (int i = 0; i < s->count; i++) {
            const layer *l = &s->layers[i];
            most[i] = max64(most[i], l->kernel->partition[ranges[i][END]] - ranges[i][ORIGIN]);
            fused.cycles += l->cycles * (double)(ranges[i][END] - ranges[i][FIRST]) / (double)l->kernel->tasks;
            fused.scratch_bytes = max64(fused.scratch_bytes, l->kernel->scratch_bytes);
        }
    }
    for (int i = 0; i + 1 < s->count; i++) {
        s->layers[i].scratch = round_up(fused.scratch_bytes, ATRI_LINE_BYTES);
        fused.scratch_bytes = s->layers[i].scratch + most[i] * atri_type_bytes(s->layers[i].type);
    }
    return fused;
}

/* How many of the last layer's tasks make a band, or 0 if none fits. Fewer rows are repeated if a band is tall, or ends
 * where a row does. */
static int64_t choose_size(schedule *s, const atri_target *target) {
    enum { FEWEST_BANDS = 32, SIZES = 16 };
    double room = target->rates->band_room * (double)target->l2_bytes, least = INFINITY;
    int64_t best = 0, fitting = 0, too_tall = s->layers[s->count - 1].kernel->tasks / FEWEST_BANDS + 1;
    while (too_tall - fitting > 1) {
        int64_t size = (fitting + too_tall) / 2;
        *((double)measure_bands(s, size).scratch_bytes <= room ? &fitting : &too_tall) = size;
    }
    for (int64_t size = max64(fitting - SIZES, 1); size <= fitting; size++) {
        double cycles = measure_bands(s, size).cycles;
        if (cycles < least) best = size;
        least = fmin(least, cycles);
    }
    return best;
}

static atri_kernel *cut_bands(atri_arena *arena, schedule s, int64_t size) {
    atri_kernel fused = measure_bands(&s, size);
    const atri_kernel *last = s.layers[s.count - 1].kernel;
    int64_t *partition = ATRI_NEW(arena, int64_t, s.bands + 1);
    s.ranges = atri_alloc(arena, (size_t)(s.bands * s.count), sizeof(task_range));
    for (int64_t band = 0; band < s.bands; band++) {
        find_ranges(&s, size, band, &s.ranges[band * s.count]);
        partition[band + 1] = last->partition[min64((band + 1) * size, last->tasks)];
    }
    fused.emit = emit;
    fused.schedule = &s;
    fused.schedule_size = sizeof s;
    fused.partition = partition;
    return atri_copy_kernel(arena, &fused);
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

static atr_value maker_of_x(atr_value node) { return atri_before_reshapes(atri_operand(node, 0)); }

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
static atri_kernel *with_description(atri_arena *arena, atri_kernel *fused, const atr_value *nodes) {
    const schedule *s = fused->schedule;
    atri_text ops = {.arena = arena}, strategies = ops, why = ops;
    atri_printf(&why, "in %" PRId64 " bands", s->bands);
    atr_value longest = nodes[0];
    for (int i = 0; i < s->count; i++) {
        const atri_kernel *kernel = nodes[i]->attrs->kernel;
        atri_printf(&ops, "%s%s", i ? "; " : "", kernel->ops);
        atri_printf(&strategies, "%s%s", i ? "+" : "", kernel->strategy);
        atri_printf(&why, "\n    %s", kernel->fine->why);
        fused->flops += kernel->flops;
        if (kernel->cycles > longest->attrs->kernel->cycles) longest = nodes[i];
    }
    atri_credit(longest);
    fused->kind = longest->attrs->kernel->kind;
    fused->ops = ops.chars;
    fused->strategy = strategies.chars;
    fused->why = why.chars;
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
        s.layers[i] = (layer){fine_form(nodes[i]), atri_type(nodes[i]), nodes[i]->operands.count,
                              nodes[i]->attrs->kernel->cycles};
        for (int k = i > 0; k < nodes[i]->operands.count; k++) ATRI_PUSH(f->arena, operands, atri_operand(nodes[i], k));
        apart += s.layers[i].cycles + (i < place ? (double)nodes[i]->shape->bytes / f->target->bytes_per_cycle : 0);
    }
    int64_t size = choose_size(&s, f->target);
    if (!size || measure_bands(&s, size).cycles >= apart) return NULL;
    atri_kernel *fused = with_description(f->arena, cut_bands(f->arena, s, size), nodes);
    int64_t divided = atri_items_for_cores(f->target, fused->cycles, 1, s.layers[place].kernel->tasks, size);
    if (divided < size) fused->divided = with_description(f->arena, cut_bands(f->arena, s, divided), nodes);
    return atri_kernel_node(fused, atri_values(operands), node->shape);
}

const atri_function *atri_fuse_bands(const atri_function *function, const atri_target *target) {
    atr_graph *graph = function->root->graph;
    finder f = {&graph->arena, target, atri_find_uses(&graph->arena, function)};
    return atri_rewrite(graph, function, (atri_pass){fuse, &f, .control_only = true, .original = &f.original});
}
