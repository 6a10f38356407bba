/* Epilogues in registers: a bias, a norm with fixed statistics, a shortcut and an activation, which a kernel applies to
 * its results as it stores them. That saves the loop's pass over them, and its barrier.
 *
 * A strategy offers this by setting atri_kernel.channels, and by storing every result through `atri_finish`. */
#ifndef ATRI_EPILOGUE_H
#define ATRI_EPILOGUE_H

#include "codegen/kernel.h"

/* Gives each kernel that offers it the elementwise ops that alone read its result. */
const atri_function *atri_fuse_epilogues(const atri_function *function, const atri_target *target, bool fuses_fma);

enum { ATRI_EPILOGUE_OPERANDS = 6 };

/* What it takes to finish a vector of results, and any other of the same channels. */
typedef struct atri_finisher {
    int lanes, count;
    atri_reg arguments[1 + ATRI_EPILOGUE_OPERANDS];
} atri_finisher;

/* The channel of the result at this address. NULL if there is no epilogue. */
atri_reg atri_channel_of(atri_emitter *e, atri_ptr result);
/* For `count` channels, from `offset` past `channel` on. */
atri_finisher atri_finisher_for(atri_emitter *e, atri_reg channel, int64_t offset, int lanes, int count);

typedef struct atri_finished {
    atri_finisher finisher;
    atri_ptr result;
    atri_reg sums;
} atri_finished;

/* Converts `count` vectors of sums from this type to the result's, applies any epilogue, and stores them. */
void atri_finish(atri_emitter *e, atr_type type, atri_finished *vectors, int count);

#endif
