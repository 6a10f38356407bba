/* Runs the program that PROGRAM() gives, reading its arguments from standard input and writing its results to standard
 * output, all as raw bytes. It has only the runtime, and checks WORKSPACE_BYTES against it. */
#include <atrous.h>

#include <stdio.h>
#include <stdlib.h>

#ifndef PROGRAM /* a test defines these from a generated header */
#define PROGRAM() NULL
#define WORKSPACE_BYTES(threads) 0
#endif

enum { MOST_BUFFERS = 64, THREADS = 3 };

static void *arguments[MOST_BUFFERS], *results[MOST_BUFFERS], *workspace;

int main(void) {
    const atr_program *program = PROGRAM();
    for (int i = 0; i < atr_argument_count(program); i++) {
        size_t bytes = atr_argument_shape(program, i).bytes;
        arguments[i] = malloc(bytes);
        if (fread(arguments[i], 1, bytes, stdin) != bytes) return 2;
    }
    for (int i = 0; i < atr_result_count(program); i++) results[i] = malloc(atr_result_shape(program, i).bytes);
    const atr_run_options *options = ATR_RUN(.parallel_for = atr_pool_for, .context = atr_pool_new(THREADS));
    if (atr_workspace_size(program, options) != WORKSPACE_BYTES(THREADS)) return 3;
    workspace = malloc(atr_workspace_size(program, options));
    atr_error error;
    if (atr_run(program, (const void *const *)arguments, results, workspace, options, &error)) {
        (void)fputs(error.message, stderr);
        return 1;
    }
    for (int i = 0; i < atr_result_count(program); i++)
        (void)fwrite(results[i], 1, atr_result_shape(program, i).bytes, stdout);
    return 0;
}
