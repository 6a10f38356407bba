/* What all strategies share: the common terms of their cost models, and the making of their kernels. */
#include "codegen/contraction/strategy.h"
#include "support/integer.h"
#include "support/text.h"

#include <math.h>

/* A strategy is chosen whatever the number of cores. For that, this models two cores, one of which idles while the
 * other finishes its last task, and adds a penalty where there are too few tasks to keep a larger machine busy. */
double atri_in_tasks(const atri_problem *problem, double cycles, double tasks) {
    if (problem->divides) return atri_cycles_on_cores(problem->target, cycles, tasks);
    const double long_enough_to_share = ATRI_PARALLEL_CYCLES, millisecond = 3e6;
    const atri_rates *rate = problem->target->rates;
    double many_tasks = cycles < millisecond ? 8 : 32, total = cycles + rate->task * tasks;
    if (cycles < long_enough_to_share) return total;
    double waiting = fmax(fmod(tasks, 2), rate->waiting) / tasks;
    return total *
           (1 + waiting + (tasks < many_tasks ? rate->few_tasks + rate->fewer_tasks * log2(many_tasks / tasks) : 0));
}

double atri_traffic(const atri_problem *problem, double elements, atr_type type) {
    return elements * (double)atr_type_size(type) / problem->target->bytes_per_cycle;
}

double atri_l2_traffic(const atri_problem *problem, double elements, atr_type type) {
    return atri_traffic(problem, elements, type) * problem->target->rates->l2;
}

double atri_share_evicted(double bytes, int64_t cache_bytes) {
    return fmin(fmax(2 * bytes / (double)cache_bytes - 1, 0), 1);
}

double atri_waste_of_runs(const atri_target *target, int64_t bytes) {
    return fmax(target->rates->run_ends / (double)bytes - 1, 0);
}

int64_t atri_far_bytes(const atri_target *target) {
    return (int64_t)(target->rates->far_size * (double)target->l2_bytes * ATRI_LAST_CACHE_IN_L2S);
}

/* A stride that is longer than the window skips inputs, and with them whole cache lines if the gaps are long. */
static double share_of_x_read(const atri_contraction *c) {
    atr_dims strides = atri_x_strides(c);
    double share = 1;
    for (int i = 0; i < c->rank; i++) {
        const atri_axis *a = &c->axes[i];
        double line = (double)ATRI_LINE_BYTES / (double)(strides.at[i] * atri_type_bytes(c->given_type));
        share *= fmin((double)(a->outputs * a->lhs_dilation) * ((double)a->taps + line) / (double)a->inputs, 1);
    }
    return share;
}

double atri_with_traffic(const atri_problem *problem, double cycles) {
    const atri_contraction *c = &problem->c;
    double x = atri_x_elements(c) * share_of_x_read(c);
    double w_and_y = ((double)atri_taps(c) * (double)c->in + (double)atri_pixels(c)) * (double)(c->groups * c->out);
    return hypot(cycles, atri_traffic(problem, x + w_and_y, c->given_type));
}

double atri_cost_of_crowding(const atri_problem *problem) {
    enum { FEWEST_TAPS = 9 }; /* a set has room for fewer */
    const atri_contraction *c = &problem->c;
    if (c->groups == 1 || c->rank != 2 || atri_taps(c) < FEWEST_TAPS || c->axes[1].stride > 1) return 0;
    double cycles = 0;
    for (int of_x = 0; of_x < 2; of_x++) {
        int64_t size = atri_type_bytes(c->given_type), run = (of_x ? c->in : c->out) * size;
        if (run >= ATRI_LINE_BYTES || atri_is_planar(c, of_x)) continue;
        double lines = (of_x ? atri_x_elements(c) : atri_y_elements(c)) * (double)size / ATRI_LINE_BYTES;
        cycles += lines / (double)atri_lines_in_l1(problem->target, c->groups * run) * problem->target->rates->crowded;
    }
    return cycles;
}

double atri_wait_for_filter(const atri_problem *problem, double fetching, double arithmetic) {
    return fmax(fetching - arithmetic, 0) + problem->target->rates->streamed_filter * fmin(fetching, arithmetic);
}

double atri_cost_of_unfused_epilogue(const atri_problem *problem, double elements) {
    return problem->fixed_filter ? 0 : atri_traffic(problem, elements, problem->c.result_type) / 2;
}

int64_t atri_padded_row(int64_t elements, atr_type type) {
    int64_t line = ATRI_LINE_BYTES / atri_type_bytes(type);
    return (ceil_div(elements, line) | 1) * line;
}

atr_values atri_operands_for(const atri_problem *problem, const atri_prologue *prologue, atr_value x, atr_value other) {
    atri_nodes operands = {0};
    ATRI_PUSH(&x->graph->arena, operands, x);
    ATRI_PUSH(&x->graph->arena, operands, other);
    if (!prologue->body) return atri_values(operands);
    operands.at[prologue->operand] = problem->fused.source;
    ATRI_EACH (vector, problem->fused.vectors) ATRI_PUSH(&x->graph->arena, operands, *vector);
    return atri_values(operands);
}

atr_value atri_contraction_node(const atri_problem *problem, atri_kernel kernel, atr_values operands, atr_type type,
                                atr_dims dims) {
    atr_graph *graph = problem->x->graph;
    kernel.why = atri_format(&graph->arena, "%s\n    %s", kernel.why, problem->rivals);
    return atri_kernel_node(&kernel, operands, atri_array(graph, type, dims));
}
