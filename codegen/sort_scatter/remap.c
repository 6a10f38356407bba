/* A remap's kernel. Its last axes make a *row*, whose table is turned into code:
 *
 *     for row, at the offset that the other axes' tables give
 *         for each long run of neighbours: copy it in a loop
 *         for each other vector: load the windows that hold its elements, and shuffle those together
 */
#include "codegen/sort_scatter/remap.h"

#include "codegen/sort_scatter/batch.h"
#include "ir/dims.h"
#include "support/text.h"

#include <inttypes.h>

enum { LONG_ROW = 32, LONGEST_MERGED_ROW = 1 << 14, MOST_LOADS = 256, LONG_RUN = 4 /* vectors */ };

typedef struct schedule {
    const atri_remap *remap;
    const int64_t *row;
    int64_t outer_axes, length, lanes;
    atri_batch batch;
} schedule;

/* With no emitter it only counts the loads. */
typedef struct writer {
    atri_emitter *e;
    const schedule *s;
    atri_ptr sources, to;
    atri_reg offset;
    int64_t loads;
} writer;

/* The element at an offset from the row's first. Both offsets have a source's number in their top bits. */
static atri_ptr source_at(const writer *w, int64_t offset) {
    atri_emitter *e = w->e;
    int64_t source = floor_div(offset + (INT64_C(1) << (ATRI_SOURCE_SHIFT - 1)), INT64_C(1) << ATRI_SOURCE_SHIFT);
    int64_t shift = source * (INT64_C(1) << ATRI_SOURCE_SHIFT);
    atri_reg number = atri_plus(e, w->offset, shift),
             within = atri_take_digit(e, &number, INT64_C(1) << ATRI_SOURCE_SHIFT);
    atri_ptr start = atri_load_pointer(e, atri_at(e, w->sources, number, 1), w->to.type);
    return atri_offset(e, atri_at(e, start, within, 1), offset - shift);
}

/* Fills the lanes that lie in one window, which starts at the lowest offset that is left. Returns those lanes. */
static uint64_t add_window(writer *w, const int64_t *offsets, int count, uint64_t left, atri_reg *vector) {
    int lanes = (int)w->s->lanes, picks[ATRI_MAX_LANES], sources[ATRI_MAX_LANES] = {0};
    int64_t low = INT64_MAX, span = 0;
    uint64_t taken = 0;
    for (int i = 0; i < count; i++) low = left >> i & 1 ? min64(low, offsets[i]) : low;
    for (int i = 0; i < lanes; i++) {
        bool is_inside = i < count && left >> i & 1 && offsets[i] - low < lanes;
        picks[i] = is_inside ? lanes + i : i;
        if (!is_inside) continue;
        sources[i] = (int)(offsets[i] - low);
        span = max64(span, sources[i] + 1);
        taken |= UINT64_C(1) << i;
    }
    w->loads++;
    if (!w->e) return taken;
    atri_reg window =
        atri_shuffle(w->e, atri_load_first(w->e, source_at(w, low), lanes, (int)span), NULL, lanes, sources);
    *vector = *vector ? atri_shuffle(w->e, *vector, window, lanes, picks) : window;
    return taken;
}

static void copy_run(writer *w, int64_t first, int64_t count) {
    atri_emitter *e = w->e;
    w->loads++;
    if (!e) return;
    atri_ptr from = source_at(w, w->s->row[first]), to = atri_offset(e, w->to, first);
    ATRI_FOR (e, i, atri_index(e, 0), atri_index(e, count), w->s->lanes)
        atri_store(e, atri_at(e, to, i, 1), atri_load(e, atri_at(e, from, i, 1), (int)w->s->lanes));
}

static void write_row(writer *w) {
    const schedule *s = w->s;
    for (int64_t first = 0, count; first < s->length && w->loads <= MOST_LOADS; first += count) {
        for (count = 1; first + count < s->length && s->row[first + count] == s->row[first] + count;) count++;
        if (count >= LONG_RUN * s->lanes) {
            copy_run(w, first, count -= count % s->lanes);
            continue;
        }
        count = min64(s->lanes, s->length - first);
        atri_reg vector = NULL;
        for (uint64_t left = (UINT64_C(1) << max64(count, 1)) - 1; left;)
            left &= ~add_window(w, s->row + first, (int)count, left, &vector);
        if (w->e) atri_store_first(w->e, atri_offset(w->e, w->to, first), vector, (int)count);
    }
}

static void emit(atri_emitter *e, const void *data) {
    const schedule *s = data;
    const atri_remap *remap = s->remap;
    atr_type type = atri_type(remap->sources.at[0]);
    writer w = {e, s, atri_stack(e, ATR_S64, remap->sources.count)};
    for (int i = 0; i < remap->sources.count; i++)
        atri_store(e, atri_offset(e, w.sources, i), atri_buffer(e, i, type).address);
    ATRI_EACH_IN_BATCH (e, row, s->batch) {
        atri_reg rest = row;
        w.offset = atri_index(e, remap->base);
        for (int64_t i = s->outer_axes - 1; i >= 0; i--) {
            atri_ptr table = atri_table(e, ATR_S64, remap->dims.at[i], remap->tables[i]);
            w.offset = atri_add(e, w.offset,
                                atri_load(e, atri_at(e, table, atri_take_digit(e, &rest, remap->dims.at[i]), 1), 0));
        }
        w.to = atri_at(e, atri_buffer(e, remap->sources.count, type == ATR_PRED ? ATR_U8 : type), row, s->length);
        write_row(&w);
    }
}

/* Splits a long, evenly spaced axis in front of a short last one, so that a few of its steps can join the row. */
static atri_remap with_long_rows(atri_arena *arena, atri_remap remap) {
    int axis = remap.dims.count - 2;
    if (axis < 0 || remap.dims.count == ATR_MAX_RANK || remap.dims.at[axis + 1] >= LONG_ROW) return remap;
    const int64_t *table = remap.tables[axis];
    int64_t size = remap.dims.at[axis], steps = gcd64(size, LONG_ROW);
    for (int64_t i = 1; i < size; i++)
        if (table[i] - table[i - 1] != table[1]) return remap;
    int64_t *outer = ATRI_NEW(arena, int64_t, size / steps);
    for (int64_t i = 0; i < size / steps; i++) outer[i] = table[i * steps];
    atri_dims_push(&remap.dims, remap.dims.at[axis + 1]);
    remap.dims.at[axis] = size / steps;
    remap.dims.at[axis + 1] = steps;
    remap.tables[axis + 2] = remap.tables[axis + 1];
    remap.tables[axis + 1] = table;
    remap.tables[axis] = outer;
    return remap;
}

atr_value atri_schedule_remap(const atri_remap *remap, const atri_target *target) {
    atr_graph *graph = remap->sources.at[0]->graph;
    const atri_shape *shape = atri_array(graph, atri_type(remap->sources.at[0]), remap->dims);
    const atri_remap split = with_long_rows(&graph->arena, *remap);
    remap = &split;
    schedule s = {.outer_axes = remap->dims.count, .length = 1};
    s.lanes = target->vector_bytes / max64((int64_t)atr_type_size(shape->type), 4);
    schedule best = {0};
    double least = 0;
    while (s.outer_axes && s.length < LONG_ROW) {
        s.length *= remap->dims.at[--s.outer_axes];
        if (best.row && s.length > LONGEST_MERGED_ROW) break;
        s.row = atri_merged_table(&graph->arena, remap, (int)s.outer_axes, remap->dims.count);
        writer counter = {.s = &s};
        write_row(&counter);
        if (counter.loads > MOST_LOADS) break;
        best = s;
        least = (double)(2 * counter.loads + 4 * s.outer_axes) +
                2 * (double)s.length * (double)atr_type_size(shape->type) / target->bytes_per_cycle;
    }
    if (!best.row) return NULL;
    best.remap = atri_copy(&graph->arena, remap, sizeof *remap);
    best.batch = atri_cut_batch(target, shape->elements / best.length, least);
    atri_kernel kernel = {"remap",
                          .why =
                              atri_format(&graph->arena, "%" PRId64 " rows of %" PRId64, best.batch.count, best.length),
                          .emit = emit,
                          .schedule = &best,
                          .schedule_size = sizeof best,
                          .tasks = atri_batch_tasks(best.batch),
                          .cycles = least * (double)best.batch.count};
    return atri_kernel_node(&kernel, atri_values(remap->sources), shape);
}
