/* A plan: all that a run needs beside the kernels' code.
 *
 * It is one block of bytes with no pointer in it, so that the JIT, the cache and an object file hold the same thing.
 *
 * Users keep object files, so the runtime runs a plan of every version up to its own, in place. The format therefore
 * only grows. A new version may add step kinds and spaces, and fields or sections at the end of atri_plan, which are
 * read only from plans of that version or later. No record changes its layout or its meaning: more about a step goes
 * into a section of its own. tests/runtime.c holds a plan of version 1, as bytes. */
#ifndef ATRI_PLAN_H
#define ATRI_PLAN_H

#include "atrous.h"

enum {
    ATRI_OLDEST_PLAN_VERSION = 1,
    ATRI_PLAN_VERSION = 2, /* the one that the compiler writes */
    ATRI_ALIGNMENT = 64,   /* of a plan, its constants, the workspace's buffers and each thread's scratch */
};

enum { ATRI_SMALLEST_COPY = 128 << 10 }; /* the bytes that take longer to copy than waking a thread does */

/* Does task number `task`. No two running tasks have the same `scratch`. */
typedef void atri_kernel_code(void *const *buffers, int64_t task, void *scratch);

typedef enum atri_space { ATRI_WORKSPACE, ATRI_CONSTANTS, ATRI_ARGUMENT, ATRI_RESULT, ATRI_PREPARED } atri_space;

typedef struct atri_place {
    int32_t space;
    int32_t index; /* of the argument or result */
    int64_t offset;
} atri_place;

typedef struct atri_call {
    int32_t kernel;
    int32_t first_place; /* where its buffers start, counted from its step's first place */
} atri_call;

typedef enum atri_step_kind {
    ATRI_STEP_RUN,    /* each of `count` tasks makes the step's calls, in order */
    ATRI_STEP_COPY,   /* `count` bytes from the first place to the second, unless they are at one address */
    ATRI_STEP_JUMP,   /* to step `target` */
    ATRI_STEP_UNLESS, /* to step `target`, unless the pred at the first place is true */
    ATRI_STEP_SWITCH, /* skips as many of the `count` next steps as the s32 there says; out of range, all but one */
} atri_step_kind;

typedef struct atri_step {
    int32_t kind, target;
    int32_t first_call, calls, first_place, places;
    int32_t note;     /* of a run: its entry in a profile; of a copy: one more than that, or 0 if it has none */
    int32_t parallel; /* of a run or a copy: whether it is worth waking threads for */
    int64_t count;
} atri_step;

typedef struct atri_note {
    int64_t ops, strategy; /* where the strings start in the plan's text */
    int64_t tasks;
    double flops, bytes;
} atri_note;

/* More about the note that has the same number. These too are places in the plan's text. */
typedef struct atri_source {
    int64_t kind, layer, line;
} atri_source;

typedef struct atri_port {
    int32_t type, rank;
    int64_t dims[ATR_MAX_RANK], bytes;
    int64_t pair; /* of a result: the argument whose buffer it may share, or -1 */
} atri_port;

/* `count` items, `offset` bytes into the plan. */
typedef struct atri_section {
    int64_t offset, count;
} atri_section;

/* The steps that compute whatever depends only on fixed arguments and constants, into ATRI_PREPARED. They, their
 * notes and the constants that only they read each follow the run's own. */
typedef struct atri_preparation {
    int64_t steps, notes, constant_bytes;
    int64_t workspace_bytes, prepared_bytes;
    atri_section fixed; /* a byte for each argument, true if that is fixed; empty if none is */
} atri_preparation;

typedef struct atri_plan {
    int64_t version, bytes;
    uint64_t features;       /* those of runtime/cpu.h that the code uses */
    int64_t workspace_bytes; /* for the buffers in ATRI_WORKSPACE */
    int64_t scratch_bytes;   /* for each thread */
    int64_t most_places;     /* that one step has */
    int64_t kernels;
    atri_section arguments, results; /* atri_port */
    atri_section steps, calls, places, notes;
    atri_section text, constants; /* bytes */
    atri_preparation preparation; /* since version 2. `steps.count` leaves out its steps; other counts include it */
    atri_section sources;         /* since version 2 */
} atri_plan;

#define ATRI_SECTION(plan, type, name) ((const type *)(const void *)((const char *)(plan) + (plan)->name.offset))

static inline const atri_preparation *atri_preparation_of(const atri_plan *plan) {
    static const atri_preparation none;
    return plan->version >= 2 ? &plan->preparation : &none;
}

static inline bool atri_is_fixed(const atri_plan *plan, int64_t argument) {
    return atri_preparation_of(plan)->fixed.count && ATRI_SECTION(plan, uint8_t, preparation.fixed)[argument];
}

#endif
