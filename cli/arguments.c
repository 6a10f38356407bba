/* A run's buffers, with arguments from files or made up. */
#include "cli.h"
#include "elements.h"
#include "npy.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static void load(int index, const char *path, const atr_shape *shape, void *elements) {
    npy_reader reader = {.file = fopen(path, "rb")};
    if (!reader.file) CLI_FAIL("argument %d (%s): cannot open it: %s", index, path, strerror(errno));
    bool ok = npy_read_header(&reader) && npy_read_elements(&reader, shape, elements);
    (void)fclose(reader.file);
    if (!ok) CLI_FAIL("argument %d (%s): %s", index, path, reader.message);
    if (reader.shape.type != shape->type)
        cli_note("note: argument %d (%s) is converted from %s to %s", index, path, atr_type_name(reader.shape.type),
                 atr_type_name(shape->type));
    if (reader.overflows) cli_note("note: %zu of its values are too large, and became infinite", reader.overflows);
}

/* Floats are in [-1, 1). Integers are small and not negative, since they tend to be labels, indices and counts. */
static void invent(int index, const atr_shape *shape, char *elements) {
    uint64_t state = (uint64_t)index + 1;
    size_t size = atr_type_size(shape->type);
    for (size_t at = 0; at < shape->bytes; at += size) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        if (is_float(shape->type))
            store_float(shape->type, elements + at, (double)(state >> 11) * 0x1p-52 - 1);
        else
            store_integer(shape->type, elements + at, (int64_t)(state >> (shape->type == ATR_PRED ? 63 : 61)));
    }
}

static _Noreturn void refuse_count(const atr_program *program, int given) {
    enum { SHOWN = 8 };
    int count = atr_argument_count(program);
    char shapes[SHOWN * (sizeof(shape_name) + 2)] = "", *end = shapes;
    for (int i = 0; i < count && i < SHOWN; i++) {
        atr_shape shape = atr_argument_shape(program, i);
        end = stpcpy(stpcpy(end, i ? ", " : " ("), name_shape(&shape).text);
    }
    const char *close = count > SHOWN ? "...)" : ")";
    CLI_FAIL("expected %d argument%s%s%s, given %d", count, count == 1 ? "" : "s", shapes, count ? close : "", given);
}

const void **cli_arguments(const cli_request *request, const atr_program *program, bool may_invent) {
    int count = atr_argument_count(program);
    bool invented = may_invent && !request->argument_count;
    if (!invented && request->argument_count != count) refuse_count(program, request->argument_count);
    const void **arguments = (const void **)cli_allocate((size_t)count * sizeof(void *));
    for (int i = 0; i < count; i++) {
        atr_shape shape = atr_argument_shape(program, i);
        void *elements = cli_allocate(shape.bytes);
        if (invented)
            invent(i, &shape, elements);
        else
            load(i, request->arguments[i], &shape, elements);
        arguments[i] = elements;
    }
    return arguments;
}

static atr_prepared *prepared;

static void free_prepared(void) { atr_prepared_free(prepared); }

cli_call cli_prepare(const cli_request *request, const atr_program *program, bool may_invent) {
    int count = atr_result_count(program);
    cli_call call = {program, cli_arguments(request, program, may_invent)};
    call.results = (void **)cli_allocate((size_t)count * sizeof(void *));
    for (int i = 0; i < count; i++) call.results[i] = NULL;
    for (int i = 0; i < request->options.pair_count; i++)
        call.results[request->options.pairs[i].result] = (void *)call.arguments[request->options.pairs[i].parameter];
    for (int i = 0; i < count; i++)
        if (!call.results[i]) call.results[i] = cli_allocate(atr_result_shape(program, i).bytes);
    atr_error error;
    double start = cli_seconds();
    call.prepared = prepared = atr_prepare(program, call.arguments, NULL, &error);
    if (!prepared) CLI_FAIL("%s", error.message);
    call.prepare_seconds = cli_seconds() - start;
    (void)atexit(free_prepared);
    call.workspace = cli_allocate(atr_workspace_size(program, ATR_RUN(.prepared = prepared)));
    return call;
}

void cli_run(const cli_call *call) {
    const atr_run_options *options = ATR_RUN(.profile = call->seconds, .prepared = call->prepared);
    atr_error error;
    if (call->profile ? atr_profile_run(call->profile, call->program, call->arguments, call->results, call->workspace,
                                        options, &error)
                      : atr_run(call->program, call->arguments, call->results, call->workspace, options, &error))
        CLI_FAIL("%s", error.message);
}
