/* What planning ends with: the runtime's plan, and the kernels that it calls. */
#ifndef ATRI_ASSEMBLE_H
#define ATRI_ASSEMBLE_H

#include "codegen/plan/planner.h"

typedef struct atri_schedule {
    const atri_plan *plan;
    ATRI_LIST(const atri_kernel *) kernels; /* no two alike, in the plan's numbering */
    atri_watch *watch;                      /* may be NULL */
} atri_schedule;

/* Places the buffers and writes the planned steps out. */
atri_schedule atri_assemble(atri_planner *p, const atri_function *function, const int *aliases);

/* Adds a section of `count` items to the end of a plan that has only its header so far. */
atri_section atri_reserve(atri_plan *plan, int64_t count, size_t size);
/* Fills a port for each tensor of the shape, and returns the port after those. */
atri_port *atri_describe_ports(atri_port *port, const atri_shape *shape);

#endif
