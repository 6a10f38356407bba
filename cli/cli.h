/* The parts of the `atrous` program. It uses the public API alone, and ends at its first failure. */
#ifndef CLI_H
#define CLI_H

#include "atrous.h"

enum { EXIT_USAGE = 2 };

typedef enum cli_command { CLI_RUN, CLI_DUMP, CLI_BENCH, CLI_GRAD, CLI_CHECK, CLI_AOT, CLI_COMMANDS } cli_command;

/* All that the command line and the environment ask for. */
typedef struct cli_request {
    cli_command command;
    const char *module, *entry;
    char **arguments;
    int argument_count;
    atr_options options;
    const char *out, *trace;
    atr_stage stage;
    int of, *wrt, wrt_count;
    double min_time;
    bool json, profile;
} cli_request;

void cli_read_flags(cli_request *request, int argc, char **argv);

/* Each prints "atrous: " and a line to standard error. */
void cli_note(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define CLI_FAIL(...) (cli_note(__VA_ARGS__), cli_exit(1))
/* Frees all memory, and makes sure that standard output was written. */
_Noreturn void cli_exit(int status);

/* If standard error is a terminal, a long compile with these options shows its progress there, until it is ended. */
void cli_show_progress(atr_options *options);
void cli_end_progress(void);

/* Memory that lasts until cli_exit. It starts on a cache line, and a large block asks for huge pages. */
void *cli_allocate(size_t bytes);
double cli_seconds(void);

/* A program with all that a run of it needs. */
typedef struct cli_call {
    const atr_program *program;
    const void **arguments;
    void **results, *workspace;
    const atr_prepared *prepared;
    double prepare_seconds;
    atr_profile *profile; /* if not NULL, runs are recorded there, */
    double *seconds;      /* and each kernel's time is added here */
} cli_call;

/* Reads the request's argument files. If `may_invent` and there are none, makes the values up. */
const void **cli_arguments(const cli_request *request, const atr_program *program, bool may_invent);
cli_call cli_prepare(const cli_request *request, const atr_program *program, bool may_invent);
void cli_run(const cli_call *call);

void cli_summarize(const cli_call *call);
/* Writes all results into the folder, or none. */
void cli_save(const cli_call *call, const char *folder);

void cli_bench(const cli_request *request, const atr_program *program, double compile_seconds);

#endif
