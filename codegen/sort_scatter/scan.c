/* Scans. A long one is cut into blocks, and each block is scanned by itself. The blocks' totals are scanned in the same
 * way, and then added to the blocks after them. So the work is linear, every block can be a task or a lane, and the
 * rounding errors of a sum grow with the logarithm of its length. The kernel scans blocks that lie side by side:
 *
 *     for each strip of columns, which is one item of the batch
 *         for each row: for lanes: y[row] = body(y[row - 1], x[row])
 *
 * Blocks that have only one column lie end to end. A vector's worth of them is then transposed in registers.
 */
#include "lower/scan.h"
#include "codegen/kernel.h"
#include "codegen/loops/access.h"
#include "codegen/math/elementwise.h"
#include "codegen/sort_scatter/batch.h"
#include "ir/build/broadcast.h"
#include "ir/walk.h"

#include <inttypes.h>

enum { BLOCK = 32, STRIP_BYTES = 2048, NARROWEST_STRIP_BYTES = 256 };

typedef struct scan_schedule {
    const atri_function *body;
    int64_t blocks, rows, columns, strip, lanes;
    atri_batch batch;
} scan_schedule;

static void emit_vector(atri_emitter *e, const scan_schedule *s, atri_reg at, int count, bool is_first_row) {
    atr_type type = atri_type(s->body->root);
    atri_ptr y = atri_at(e, atri_buffer(e, 1, type), at, 1);
    atri_reg value = atri_load_first(e, atri_at(e, atri_buffer(e, 0, type), at, 1), (int)s->lanes, count);
    if (!is_first_row) {
        atri_reg before = atri_load_first(e, atri_offset(e, y, -s->columns), (int)s->lanes, count);
        atri_emit_body(e, s->body, (int)s->lanes, (atri_reg[]){before, value}, &value);
    }
    atri_store_first(e, y, value, count);
}

/* A last, partial vector is moved back to end with the row. So the last strip is the longest, and holds all of it. */
static void emit_row(atri_emitter *e, const scan_schedule *s, atri_reg row, atri_reg begin, atri_reg end, bool first) {
    int64_t count = clamp64(s->lanes, 1, s->columns);
    ATRI_FOR (e, i, begin, end, count)
        emit_vector(e, s, atri_add(e, row, atri_lesser(e, i, atri_index(e, s->columns - count))), (int)count, first);
}

static void emit_scan(atri_emitter *e, const void *schedule) {
    const scan_schedule *s = schedule;
    int64_t strips = s->columns / s->strip;
    ATRI_EACH_IN_BATCH (e, item, s->batch) {
        atri_reg outer = item, strip = atri_take_digit(e, &outer, strips), begin = atri_times(e, strip, s->strip);
        atri_reg is_last = atri_compare(e, strip, ATR_EQ, atri_index(e, strips - 1));
        atri_reg end = atri_select(e, is_last, atri_index(e, s->columns), atri_plus(e, begin, s->strip));
        atri_reg start = atri_times(e, outer, s->rows * s->columns);
        emit_row(e, s, start, begin, end, true);
        ATRI_FOR (e, row, atri_index(e, 1), atri_index(e, s->rows), 1)
            emit_row(e, s, atri_step_by(e, start, row, s->columns), begin, end, false);
    }
}

/* Takes `count` elements from `at` on, in each of `lanes` blocks. `last` has their results so far, unless it is NULL.
 */
static atri_reg emit_square(atri_emitter *e, const scan_schedule *s, atri_reg at, int64_t count, atri_reg last) {
    atr_type type = atri_type(s->body->root);
    atri_ptr x = atri_at(e, atri_buffer(e, 0, type), at, 1), y = atri_at(e, atri_buffer(e, 1, type), at, 1);
    int lanes = (int)s->lanes, size = (int)atr_type_size(type);
    atri_reg vectors[ATRI_MAX_LANES];
    for (int i = 0; i < lanes; i++) vectors[i] = atri_load_first(e, atri_offset(e, x, i * s->rows), lanes, (int)count);
    atri_transpose_vectors(e, vectors, lanes, size);
    for (int i = 0; i < count; last = vectors[i++])
        if (last) atri_emit_body(e, s->body, lanes, (atri_reg[]){last, vectors[i]}, &vectors[i]);
    atri_transpose_vectors(e, vectors, lanes, size);
    for (int i = 0; i < lanes; i++) atri_store_first(e, atri_offset(e, y, i * s->rows), vectors[i], (int)count);
    return last;
}

/* The last item also takes the blocks that are left over, in a vector that is moved back to end with them. */
static void emit_scan_of_one_column(atri_emitter *e, const void *schedule) {
    const scan_schedule *s = schedule;
    int64_t lanes = s->lanes, whole = s->rows / lanes * lanes;
    atri_reg end = atri_times(e, atri_first_in_batch(e, s->batch, 1), lanes);
    end = atri_select(e, atri_within(e, end, s->batch.count * lanes), end, atri_index(e, s->blocks));
    ATRI_FOR (e, block, atri_times(e, atri_first_in_batch(e, s->batch, 0), lanes), end, lanes) {
        atri_reg start = atri_times(e, atri_lesser(e, block, atri_index(e, s->blocks - lanes)), s->rows);
        atri_var last = atri_variable(e, emit_square(e, s, start, min64(s->rows, lanes), NULL));
        ATRI_FOR (e, i, atri_index(e, lanes), atri_index(e, whole), lanes)
            atri_set(e, last, emit_square(e, s, atri_add(e, start, i), lanes, atri_get(e, last)));
        if (whole && whole < s->rows) emit_square(e, s, atri_plus(e, start, whole), s->rows - whole, atri_get(e, last));
    }
}

/* Scans x[o, i, j] along i, from no init. */
static atr_value scan_rows(const atri_function *body, atr_value x, const atri_target *target) {
    int64_t size = max64((int64_t)atr_type_size(atri_type(x)), 4), lanes = target->vector_bytes / size;
    int64_t outer = atri_dim(x, 0), rows = atri_dim(x, 1), columns = atri_dim(x, 2);
    bool in_squares = columns == 1 && outer >= lanes;
    if (columns < lanes && outer > 1 && !in_squares) {
        atr_value across = atr_reshape(atr_transpose(x, ATR_DIMS(1, 0, 2)), ATR_DIMS(1, rows, outer * columns));
        across = atr_reshape(scan_rows(body, across, target), ATR_DIMS(rows, outer, columns));
        return atr_transpose(across, ATR_DIMS(1, 0, 2));
    }
    double instructions = 3;
    atri_nodes ops = atri_postorder(&x->graph->arena, ATR_VALUES(body->root));
    ATRI_EACH (op, ops) instructions += (*op)->operands.count ? atri_operation_cost((*op)->op, atri_type(*op)) : 0;
    double cycles = (double)x->shape->elements * (instructions / 2 / (double)lanes + 8 / target->bytes_per_cycle);
    scan_schedule s = {
        body, outer, rows, columns, min64(columns, STRIP_BYTES / size), columns > 1 || in_squares ? lanes : 0};
    while (s.strip * size >= 2 * NARROWEST_STRIP_BYTES &&
           atri_leaves_cores_idle(target, cycles, outer * (columns / s.strip)))
        s.strip = s.strip / 2 / lanes * lanes;
    int64_t items = in_squares ? outer / lanes : outer * (columns / s.strip);
    s.batch = atri_cut_batch(target, items, cycles / (double)items);
    atri_kernel kernel = {
        .strategy = "scan",
        .why = atri_format(&x->graph->arena, "%" PRId64 " strips of %" PRId64 " rows", items, rows),
        .emit = in_squares ? emit_scan_of_one_column : emit_scan,
        .schedule = &s,
        .schedule_size = sizeof s,
        .tasks = atri_batch_tasks(s.batch),
        .flops = atri_is(atri_type(x), ATRI_FLOAT) ? (double)x->shape->elements : 0,
        .cycles = cycles,
    };
    return atri_kernel_node(&kernel, ATR_VALUES(x), x->shape);
}

static atr_value padded(const atri_scan *scan, atr_value x, int64_t low, int64_t high) {
    return low || high ? atr_pad(x, scan->init, ATR_DIMS(0, low, 0), ATR_DIMS(0, high, 0), ATR_NO_DIMS) : x;
}

static atr_value scan_in_blocks(const atri_scan *scan, atr_value x, const atri_target *target) {
    int64_t outer = atri_dim(x, 0), length = atri_dim(x, 1), inner = atri_dim(x, 2), blocks = ceil_div(length, BLOCK);
    if (blocks <= 2) {
        atr_value inits = atr_broadcast(scan->init, x->shape->dims, ATR_NO_DIMS);
        return atri_map_body(scan->body, (atr_value[]){inits, scan_rows(scan->body, x, target)});
    }
    int64_t rows = BLOCK; /* or a little fewer, if that needs no padding */
    while (rows > BLOCK / 4 && length % rows) rows--;
    rows = length % rows ? BLOCK : rows;
    blocks = ceil_div(length, rows);
    atr_value local = atr_reshape(padded(scan, x, 0, blocks * rows - length), ATR_DIMS(outer * blocks, rows, inner));
    local = scan_rows(scan->body, local, target);
    atr_value totals = atr_reshape(atri_scan_slice(local, rows - 1, rows, 1), ATR_DIMS(outer, blocks, inner));
    atr_value before = scan_in_blocks(scan, padded(scan, totals, 1, -1), target);
    before = atr_broadcast(atr_reshape(before, ATR_DIMS(outer * blocks, inner)), local->shape->dims, ATR_DIMS(0, 2));
    atr_value y =
        atr_reshape(atri_map_body(scan->body, (atr_value[]){before, local}), ATR_DIMS(outer, blocks * rows, inner));
    return blocks * rows > length ? atri_scan_slice(y, 0, length, 1) : y;
}

atr_value atri_schedule_scan(atr_value window, const atri_target *target) {
    atri_scan scan;
    if (!atri_match_scan(window, &scan)) return NULL;
    return atri_from_scan_order(&scan,
                                scan_in_blocks(&scan, atri_to_scan_order(&scan, atri_operand(window, 0)), target));
}
