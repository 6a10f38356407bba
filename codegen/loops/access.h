/* Vector access to elements that are not side by side. */
#ifndef ATRI_ACCESS_H
#define ATRI_ACCESS_H

#include "codegen/llvm/emit.h"

/* The first `count` lanes are `stride` elements apart in memory. */
atri_reg atri_load_strided(atri_emitter *e, atri_ptr from, int64_t stride, int lanes, int count);
void atri_store_strided(atri_emitter *e, atri_ptr to, int64_t stride, atri_reg value, int count);

/* Transposes `count` vectors that have `count` lanes each, a power of two. */
void atri_transpose_vectors(atri_emitter *e, atri_reg *vectors, int count, int element_bytes);

#endif
