/* The CPUs that code is generated for. A user's name goes through this table, since LLVM aborts on an unknown one. */
#ifndef ATRI_TARGET_H
#define ATRI_TARGET_H

#include "atrous.h"
#include "runtime/cpu.h"
#include "support/arena.h"
#include "support/integer.h"

#include <stdbool.h>

/* The model does what the tile instructions do, bit for bit, so that tests run their kernels on any machine. */
typedef enum atri_amx_kind { ATRI_NO_AMX, ATRI_AMX_HARDWARE, ATRI_AMX_MODEL } atri_amx_kind;

enum { ATRI_LINE_BYTES = 64, ATRI_PAGE_BYTES = 4096 };
enum { ATRI_LAST_CACHE_IN_L2S = 16 }; /* what two cores can count on keeping there */
enum { ATRI_FMA_LATENCY = 4, ATRI_FMAS_PER_CYCLE = 2 };

typedef struct atri_rates {
#define RATE(name, value, on_xeon) double name;
#include "codegen/rates.def"
#undef RATE
} atri_rates;

typedef struct atri_target {
    const char *triple, *cpu, *features; /* in LLVM's spelling */
    uint64_t needs;                      /* those of runtime/cpu.h */
    int vector_bytes, registers;
    bool has_fma;
    bool has_masks;       /* a masked load or store costs what a plain one does */
    bool has_f16;         /* converts f16 in hardware */
    bool reclaims;        /* it gains by zeroing what several cores have read; see plan/reclaim.c */
    double bf16_dot_rate; /* the products that vdpbf16ps or BFDOT makes in the time of an FMA's one; or 0 */
    atri_amx_kind amx;
    int64_t l1_bytes, l2_bytes; /* of one core */
    double bytes_per_cycle;     /* that one core streams from beyond its L2, for each cycle of two vector FMAs */
    const atri_rates *rates;
    int cores; /* that the plan is cut for. They may change how outputs are divided, but never the order of a sum */
} atri_target;

static inline bool atri_is_arm(const atri_target *target) { return target->needs & ATRI_FEATURE(AARCH64); }

/* How many lines L1 holds that lie `stride` bytes apart. Its sets repeat with each page, so a multiple of a large power
 * of two crowds a few of them. */
static inline int64_t atri_lines_in_l1(const atri_target *target, int64_t stride) {
    return target->l1_bytes / max64(gcd64(stride, ATRI_PAGE_BYTES), ATRI_LINE_BYTES);
}

/* Has it an instruction for that? AVX2 masks loads of 32 bits and more, and SSE and NEON none. */
static inline bool atri_masks_loads(const atri_target *target, atr_type type) {
    return target->has_masks || (target->vector_bytes >= 32 && atr_type_size(type) >= 4);
}

/* `cpu` and `triple` may be NULL for the host's. Fails on a name that is not in the table. */
atri_target *atri_find_target(atri_arena *arena, const char *cpu, const char *triple);

#endif
