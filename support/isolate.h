/* The caller's floating-point mode and locale stop at the library's edge. */
#ifndef ATRI_ISOLATE_H
#define ATRI_ISOLATE_H

#include "support/error.h"

/* atri_try, in the default floating-point environment and the C locale. Otherwise a caller's rounding mode would change
 * constants, a trap that it enabled would end the process, and its decimal comma would change text. */
atr_status atri_try_isolated(void (*body)(void *context), void *context, atr_error *error);

#endif
