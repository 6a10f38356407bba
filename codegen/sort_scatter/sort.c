/* Sort: a bottom-up merge sort of each row. It is stable, has no branch that depends on the data, and stays inside its
 * buffers whatever the comparator answers. */
#include "codegen/kernel.h"
#include "codegen/math/elementwise.h"
#include "codegen/sort_scatter/batch.h"
#include "ir/build/build.h"
#include "support/text.h"

typedef struct sort_schedule {
    const atri_function *less;
    atri_batch batch;
    int64_t length, passes;
} sort_schedule;

/* One operand's row, in one pass. */
typedef struct column {
    atri_ptr from, to;
} column;

static int operand_count(const sort_schedule *s) { return s->less->parameters.count / 2; }

/* Merges the runs from `first` to `middle` and from there to `end`. */
static void emit_merge(atri_emitter *e, const sort_schedule *s, const column *columns, atri_reg first, atri_reg middle,
                       atri_reg end) {
    atri_reg(*heads)[2] = atri_alloc(e->arena, (size_t)operand_count(s), sizeof *heads), last = atri_plus(e, end, -1);
    atri_var lefts = atri_variable(e, first), rights = atri_variable(e, middle);
    ATRI_FOR (e, i, first, end, 1) {
        atri_reg left = atri_get(e, lefts), right = atri_get(e, rights), right_is_less = NULL;
        for (int k = 0; k < operand_count(s); k++) {
            heads[k][0] = atri_load(e, atri_at(e, columns[k].from, atri_lesser(e, right, last), 1), 0);
            heads[k][1] = atri_load(e, atri_at(e, columns[k].from, atri_lesser(e, left, last), 1), 0);
        }
        atri_emit_body(e, s->less, 0, heads[0], &right_is_less);
        atri_reg take_right = atri_or(e, atri_compare(e, left, ATR_EQ, middle),
                                      atri_and(e, atri_compare(e, right, ATR_LT, end), right_is_less));
        atri_reg taken = atri_select(e, take_right, right, left), step = atri_cast(e, take_right, ATR_PRED, ATR_S64);
        for (int k = 0; k < operand_count(s); k++)
            atri_store(e, atri_at(e, columns[k].to, i, 1), atri_load(e, atri_at(e, columns[k].from, taken, 1), 0));
        atri_set(e, rights, atri_add(e, right, step));
        atri_set(e, lefts, atri_sub(e, atri_plus(e, left, 1), step));
    }
}

static void emit_pass(atri_emitter *e, const sort_schedule *s, const column *columns, atri_reg run) {
    atri_reg length = atri_index(e, s->length);
    atri_var next = atri_variable(e, atri_index(e, 0));
    atri_scope loop = atri_begin_do(e);
    atri_reg first = atri_get(e, next), middle = atri_lesser(e, atri_add(e, first, run), length);
    atri_reg end = atri_lesser(e, atri_add(e, middle, run), length);
    emit_merge(e, s, columns, first, middle, end);
    atri_set(e, next, end);
    atri_end_do_while(e, &loop, atri_compare(e, end, ATR_LT, length));
}

/* Passes go back and forth between the result and the task's spare row, so that the last one ends in the result. */
static void emit_sort(atri_emitter *e, const void *schedule) {
    const sort_schedule *s = schedule;
    int count = operand_count(s);
    column *columns = ATRI_NEW(e->arena, column, count);
    atri_reg zero = atri_index(e, 0), one = atri_index(e, 1);
    ATRI_EACH_IN_BATCH (e, row, s->batch)
        ATRI_RANGE (e, pass, s->passes) {
            atri_reg to_result = atri_compare(e, atri_and(e, atri_plus(e, pass, s->passes), one), ATR_EQ, one);
            for (int k = 0; k < count; k++) {
                atr_type type = atri_type(s->less->parameters.at[2 * k]);
                atri_ptr operand = atri_at(e, atri_buffer(e, k, type), row, s->length);
                atri_ptr result = atri_at(e, atri_buffer(e, count + k, type), row, s->length);
                atri_ptr spare = atri_at(e, atri_buffer(e, 2 * count + k, type), e->task, s->length);
                atri_ptr earlier = atri_choose(e, to_result, spare, result);
                columns[k].from = atri_choose(e, atri_compare(e, pass, ATR_EQ, zero), operand, earlier);
                columns[k].to = atri_choose(e, to_result, result, spare);
            }
            emit_pass(e, s, columns, atri_binary(e, ATRI_SHL, one, pass));
        }
}

/* The spare rows are results, not scratch, or every thread would get a copy of one long row. */
static atr_value sort_rows(const atri_function *less, atr_values operands) {
    atr_value x = operands.at[0];
    atr_graph *graph = x->graph;
    sort_schedule s = {.less = less, .length = atri_dim(x, atri_rank(x) - 1), .passes = 1};
    while (INT64_C(1) << s.passes < s.length) s.passes++;
    double row_cycles = (double)(s.length * s.passes) * (10 + 2 * operands.count);
    s.batch = atri_cut_batch(x->shape->elements / s.length, row_cycles);
    atri_kernel kernel = {
        .strategy = "merge-sort",
        .why = atri_format(&graph->arena, "%d passes over each row", (int)s.passes),
        .emit = emit_sort,
        .schedule = &s,
        .schedule_size = sizeof s,
        .tasks = atri_batch_tasks(s.batch),
        .cycles = row_cycles * (double)s.batch.count,
    };
    const atri_shape **shapes = ATRI_NEW(&graph->arena, const atri_shape *, 2 * operands.count);
    for (int k = 0; k < operands.count; k++) {
        shapes[k] = operands.at[k]->shape;
        shapes[operands.count + k] = atri_array(graph, shapes[k]->type, ATR_DIMS(kernel.tasks, s.length));
    }
    return atri_kernel_node(&kernel, operands, atri_tuple_shape(graph, 2 * operands.count, shapes));
}

atr_value atri_schedule_sort(atr_value sort) {
    int count = sort->operands.count, rank = atri_rank(atri_operand(sort, 0));
    atr_dims order = atri_dims_join(atri_dims_others(&sort->attrs->axes, rank), sort->attrs->axes);
    atr_value *values = ATRI_NEW(&sort->graph->arena, atr_value, count);
    for (int k = 0; k < count; k++) values[k] = atri_in_order(atri_operand(sort, k), order);
    atr_value sorted = sort_rows(sort->bodies.at[0], (atr_values){count, values});
    for (int k = 0; k < count; k++) values[k] = atri_in_order(atr_tuple_element(sorted, k), atri_dims_inverse(&order));
    return atri_pack(sort->graph, (atr_values){count, values});
}
