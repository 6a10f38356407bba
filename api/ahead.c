/* Compiling ahead of time: an object file, and the header that declares and describes it. */
#include "api/pipeline.h"
#include "codegen/llvm/code.h"
#include "runtime/program.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

/* The last part of a path, as a C identifier that is not one of ours. Bytes beyond ASCII keep names apart, in hex. */
static const char *identifier(atri_arena *arena, const char *path) {
    const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    ATRI_REQUIRE(*name, "'%s' has no name for the object at its end", path);
    atri_text text = {.arena = arena};
    if (isdigit((unsigned char)*name) || !strcmp(name, "atr")) atri_printf(&text, "model_");
    for (const unsigned char *c = (const unsigned char *)name; *c; c++) {
        if (*c > 127)
            atri_printf(&text, "x%02x", *c);
        else
            atri_printf(&text, "%c", isalnum(*c) ? *c : '_');
    }
    return text.chars;
}

/* A user's name, as a string literal that can neither end a comment nor join two lines. */
static void put_quoted(atri_text *text, const char *name) {
    atri_printf(text, " \"");
    for (const unsigned char *c = (const unsigned char *)name; *c; c++) {
        if (iscntrl(*c) || strchr("\"\\*?", *c))
            atri_printf(text, "\\%03o", *c);
        else
            atri_append(text, c, 1);
    }
    atri_printf(text, "\"");
}

static void put_port(atri_text *text, const char *prefix, const char *kind, int index, const atri_port *port,
                     const char *name) {
    atri_printf(text, "#define %s_%s_%d_BYTES %" PRId64 " /* %s[", prefix, kind, index, port->bytes,
                atr_type_name((atr_type)port->type));
    for (int i = 0; i < port->rank; i++) atri_printf(text, "%s%" PRId64, i ? "," : "", port->dims[i]);
    atri_printf(text, "]");
    if (name) put_quoted(text, name);
    if (port->pair >= 0) atri_printf(text, ", which may be argument %" PRId64 "'s buffer", port->pair);
    atri_printf(text, " */\n");
}

static void put_ports(atri_text *text, const char *prefix, const atri_function *function, const atri_plan *plan) {
    atri_printf(text, "#define %s_ARGUMENTS %" PRId64 "\n", prefix, plan->arguments.count);
    int index = 0;
    ATRI_EACH (parameter, function->parameters)
        for (int end = index + (*parameter)->shape->leaves; index < end; index++)
            put_port(text, prefix, "ARGUMENT", index, ATRI_SECTION(plan, atri_port, arguments) + index,
                     (*parameter)->name);
    atri_printf(text, "\n#define %s_RESULTS %" PRId64 "\n", prefix, plan->results.count);
    for (int i = 0; i < plan->results.count; i++)
        put_port(text, prefix, "RESULT", i, ATRI_SECTION(plan, atri_port, results) + i, NULL);
}

static atri_bytes header(atri_pipeline *pipeline, const char *name, const atri_plan *plan) {
    char *prefix = atri_format(&pipeline->arena, "%s", name);
    for (char *c = prefix; *c; c++) *c = (char)toupper((unsigned char)*c);
    atri_text text = {.arena = &pipeline->arena};
    atri_printf(&text, "/* The module");
    if (pipeline->name) put_quoted(&text, pipeline->name);
    atri_printf(&text, ", compiled by atrous %s for %s on %s.\n", atr_version(), pipeline->target->cpu,
                pipeline->target->triple);
    atri_printf(&text, " * Link its object with atrous-runtime, and give %s_program() to atr_run. */\n", name);
    atri_printf(&text, "#ifndef %s_PROGRAM_H\n#define %s_PROGRAM_H\n\n#include <atrous.h>\n\n", prefix, prefix);
    put_ports(&text, prefix, pipeline->parsed, plan);
    size_t fixed = atri_workspace_size(plan, 0);
    atri_printf(&text, "\n/* What atr_workspace_size gives. A run without a parallel_for has one thread. */\n");
    atri_printf(&text, "#define %s_WORKSPACE_BYTES(threads) (%zuu + (size_t)(threads) * %zuu)\n\n", prefix, fixed,
                atri_workspace_size(plan, 1) - fixed);
    atri_printf(&text, "#ifdef __cplusplus\nextern \"C\"\n#endif\n");
    atri_printf(&text, "const atr_program *%s_program(void);\n\n#endif\n", name);
    return (atri_bytes){text.chars, text.size};
}

static void write_object(atri_pipeline *pipeline, void *context) {
    const char *path = context;
    atri_arena *arena = &pipeline->arena;
    ATRI_REQUIRE(path, "the path is NULL");
    ATRI_REQUIRE(pipeline->options.engine == ATR_JIT, "the evaluator cannot be compiled ahead of time");
    const char *name = identifier(arena, path);
    atri_schedule schedule = atri_final_schedule(pipeline, NULL);
    const char *paths[] = {atri_format(arena, "%s.o", path), atri_format(arena, "%s.h", path)};
    atri_bytes contents[] = {
        atri_program_object(arena, &schedule, pipeline->target, atri_format(arena, "%s_program", name)),
        header(pipeline, name, schedule.plan),
    };
    atri_write_files(arena, 2, paths, contents);
}

atr_status atr_write_object(const atr_graph *graph, const char *path, const atr_options *options, atr_error *error) {
    return atri_serve(graph, options, write_object, (void *)path, error);
}
