/* The few things that a run asks of the processor and the system directly. */
#ifndef ATRI_MACHINE_H
#define ATRI_MACHINE_H

#include <stdint.h>
#include <time.h>

/* <fenv.h> would need libm, and takes longer than a whole tiny run. */
#ifdef __x86_64__
#include <xmmintrin.h>

enum { ATRI_DEFAULT_FLOAT_MODE = 0x1f80, ATRI_FLOAT_FLAGS = 0x3f };
static inline uint64_t atri_float_mode(void) { return _mm_getcsr(); }
static inline void atri_set_float_mode(uint64_t mode) { _mm_setcsr((unsigned)mode); }
static inline void atri_pause(void) { _mm_pause(); }
#elif defined(__aarch64__)
enum { ATRI_DEFAULT_FLOAT_MODE = 0, ATRI_FLOAT_FLAGS = 0 };
static inline uint64_t atri_float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static inline void atri_set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
static inline void atri_pause(void) { __asm__ volatile("isb"); }
#else
#error "atrous runs on x86-64 and AArch64"
#endif

/* Rounds to nearest, keeps subnormals and masks traps. Returns what to give atri_leave_float_mode. */
static inline uint64_t atri_enter_float_mode(void) {
    uint64_t theirs = atri_float_mode();
    if ((theirs & ~(uint64_t)ATRI_FLOAT_FLAGS) != ATRI_DEFAULT_FLOAT_MODE) atri_set_float_mode(ATRI_DEFAULT_FLOAT_MODE);
    return theirs;
}

static inline void atri_leave_float_mode(uint64_t theirs) {
    if (atri_float_mode() != theirs) atri_set_float_mode(theirs);
}

static inline int64_t atri_nanoseconds(void) {
    struct timespec now;
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

#endif
