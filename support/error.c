/* Traps and error messages. */
#include "support/error.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

typedef struct trap {
    jmp_buf landing;
    atr_error *error;
    struct trap *outer;
} trap;

static _Thread_local trap *innermost;

static bool completes(trap *here, void (*body)(void *), void *context) {
    if (setjmp(here->landing)) return false;
    body(context);
    return true;
}

atr_status atri_try(void (*body)(void *context), void *context, atr_error *error) {
    atr_error unwanted;
    trap here = {.error = error ? error : &unwanted, .outer = innermost};
    innermost = &here;
    bool ok = completes(&here, body, context);
    innermost = here.outer;
    return ok ? ATR_OK : here.error->status;
}

bool atri_trapped(void) { return innermost != NULL; }

void atri_fail(atr_status status, const char *format, ...) {
    atr_error error = {.status = status}; /* an argument may point into the trap's own message */
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(error.message, sizeof error.message, format, arguments);
    va_end(arguments);
    *innermost->error = error;
    longjmp(innermost->landing, 1);
}

atr_status atri_report(atr_error *error, atr_status status, const char *format, ...) {
    if (!error) return status;
    error->status = status;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    return status;
}

bool atri_read_options(void *ours, size_t size, const void *theirs) {
    memset(ours, 0, size);
    if (!theirs) return true;
    size_t their_size = *(const size_t *)theirs;
    memcpy(ours, theirs, their_size < size ? their_size : size);
    for (size_t i = size; i < their_size; i++)
        if (((const char *)theirs)[i]) return false;
    return their_size >= sizeof(size_t);
}
