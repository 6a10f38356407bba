/* Setting the caller's floating-point environment and locale aside. */
#include "support/isolate.h"

#include <fenv.h>
#include <locale.h>

atr_status atri_try_isolated(void (*body)(void *context), void *context, atr_error *error) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain) return atri_report(error, ATR_OUT_OF_MEMORY, "out of memory: cannot make a locale");
    locale_t locale = uselocale(plain);
    fenv_t environment;
    (void)fegetenv(&environment);
    (void)fesetenv(FE_DFL_ENV);
    atr_status status = atri_try(body, context, error);
    (void)fesetenv(&environment);
    uselocale(locale);
    freelocale(plain);
    return status;
}
