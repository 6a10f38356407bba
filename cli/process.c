/* Messages, memory, the clock and the way out. */
#include "cli.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum { CACHE_LINE = 64, HUGE_PAGE = 2 << 20 };

/* Each block's first cache line points to the block before. */
static void *blocks;

void cli_note(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    cli_end_progress();
    (void)fputs("atrous: ", stderr);
    (void)vfprintf(stderr, format, arguments);
    (void)fputc('\n', stderr);
    va_end(arguments);
}

void cli_exit(int status) {
    cli_end_progress();
    if (fflush(stdout) || ferror(stdout)) {
        cli_note("cannot write to standard output: %s", strerror(errno));
        status = 1;
    }
    while (blocks) {
        void *block = blocks;
        blocks = *(void **)block;
        free(block);
    }
    exit(status);
}

void *cli_allocate(size_t bytes) {
    void *block;
    bool large = bytes >= HUGE_PAGE;
    if (bytes > PTRDIFF_MAX || posix_memalign(&block, large ? HUGE_PAGE : CACHE_LINE, CACHE_LINE + bytes))
        CLI_FAIL("out of memory: cannot allocate %zu bytes", bytes);
    if (large) (void)madvise(block, CACHE_LINE + bytes, MADV_HUGEPAGE);
    *(void **)block = blocks;
    blocks = block;
    return (char *)block + CACHE_LINE;
}

double cli_seconds(void) {
    struct timespec now;
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}
