/* Kernels as nodes, so that the ops around them fuse, share and fold like any others. */
#include "codegen/kernel.h"

#include "support/text.h"

atr_value atri_kernel_node(const atri_kernel *kernel, atr_values operands, const atri_shape *shape) {
    atr_graph *graph = operands.at[0]->graph;
    atri_kernel *copy = atri_copy(&graph->arena, kernel, sizeof *kernel);
    copy->schedule = atri_copy(&graph->arena, kernel->schedule, kernel->schedule_size);
    if (!copy->ops) copy->ops = atri_format(&graph->arena, "%s: %s", atri_shape_text(graph, shape), copy->strategy);
    return atri_make(graph, (atri_spec){ATRI_KERNEL, operands, .attrs = ATRI_ATTRS(.kernel = copy), .shape = shape});
}
