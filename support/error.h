/* Failure. Code inside the library never checks for it: atri_fail unwinds to the nearest trap, at the API's boundary.
 * That leaks nothing, because arenas own all memory and run a cleanup for anything else. */
#ifndef ATRI_ERROR_H
#define ATRI_ERROR_H

#include "atrous.h"

#define ATRI_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

/* Runs body(context). If it fails, returns its status and fills `error`, which may be NULL. */
atr_status atri_try(void (*body)(void *context), void *context, atr_error *error);

/* Is this thread inside atri_try? */
bool atri_trapped(void);

_Noreturn void atri_fail(atr_status status, const char *format, ...) ATRI_PRINTF(2);

static inline _Noreturn void atri_rethrow(const atr_error *error) { atri_fail(error->status, "%s", error->message); }

#define ATRI_REQUIRE(condition, ...) ((condition) ? (void)0 : atri_fail(ATR_INVALID, __VA_ARGS__))
#define ATRI_ASSERT(condition)                                                                                         \
    ((condition) ? (void)0 : atri_fail(ATR_INTERNAL, "internal error: %s:%d: %s", __FILE__, __LINE__, #condition))
#define ATRI_UNREACHABLE() atri_fail(ATR_INTERNAL, "internal error: %s:%d: unreachable", __FILE__, __LINE__)

/* Fills `error` without unwinding, and returns `status`. */
atr_status atri_report(atr_error *error, atr_status status, const char *format, ...) ATRI_PRINTF(3);

/* Copies a caller's option struct, which may be NULL, older or newer, over ours, which is `size` bytes.
 * False if the caller's has no size, or sets a field that we do not know. */
bool atri_read_options(void *ours, size_t size, const void *theirs);

#endif
