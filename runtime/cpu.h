/* The CPU features that generated code may use. A plan lists them, so that a run can refuse a host that lacks one. */
#ifndef ATRI_CPU_H
#define ATRI_CPU_H

#include <stdbool.h>
#include <stdint.h>

/* Objects that users keep hold these numbers: add only at the end. */
typedef enum atri_feature {
#define X86(name, ...) ATRI_CPU_##name,
#define ARM X86
#include "runtime/cpu.def"
#undef ARM
#undef X86
    ATRI_FEATURE_COUNT
} atri_feature;

#define ATRI_FEATURE(name) (UINT64_C(1) << ATRI_CPU_##name)

uint64_t atri_host_features(void);

/* Linux lets a process use AMX only once it has asked, since the tiles add 8 KiB to each signal's frame. This asks. */
bool atri_may_use_amx(void);

/* The name of the first of `features` that the host lacks, or NULL. */
const char *atri_missing_feature(uint64_t features);

#endif
