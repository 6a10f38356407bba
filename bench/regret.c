/* The cost model's regret: on seeded random layers, the time of its choice over that of the best forced strategy.
 *
 *     regret [COUNT [SEED]]        reports it
 *     regret fit [COUNT [SEED]]    scales each rate of codegen/rates.def in turn, and keeps what makes faster choices
 *
 * A shared machine's speed drifts by more than strategies differ. So each schedule is timed in turn with the layer's
 * first, and its time is the median of those ratios. */
#include "api/compile.h"
#include "api/pipeline.h"
#include "ir/dims.h"
#include "runtime/machine.h"
#include "support/integer.h"

#include <inttypes.h>
#include <math.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { MOST_BYTES = 32 << 20, WORKSPACE_BYTES = 512 << 20, MOST_SCHEDULES = 256 };

typedef struct layer {
    atr_graph *graph;
    const char *name;
    atr_program *reference;
    int known;
    struct {
        uint64_t digest;
        double time; /* over the reference's */
    } schedules[MOST_SCHEDULES];
} layer;

static atri_arena arena;
static void *buffers[4]; /* two arguments, the result and the workspace */

/* ---- Layers ---- */

static int64_t draw(uint64_t *state, int64_t count) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (int64_t)(*state >> 33) % count;
}

#define ONE_OF(...) ((const int64_t[]){__VA_ARGS__})[draw(state, ATR_COUNT(int64_t, __VA_ARGS__))]

static int64_t features(uint64_t *state) { return ONE_OF(16, 24, 32, 40, 56) << draw(state, 5); }

static atr_dims image(int64_t batch, int rank, int64_t size, int64_t channels, bool channels_first) {
    atr_dims dims = atri_dims_fill(rank + 2, size);
    dims.at[0] = batch;
    dims.at[channels_first ? 1 : rank + 1] = channels;
    return dims;
}

/* False if the layer is too small to time, or too large to time quickly. */
static bool draw_layer(uint64_t *state, layer *l) {
    static const char *const passes[] = {"forward", "input gradient", "filter gradient"};
    enum { DENSE, POINTWISE, STRIDED, THIN, DILATED, DEPTHWISE, GROUPED, KINDS };
    int64_t kind = draw(state, KINDS), pass = draw(state, 3), batch = ONE_OF(1, 2, 4, 8, 16);
    int rank = (int)ONE_OF(2, 2, 2, 2, 2, 2, 1, 3);
    int64_t size = rank == 1 ? 256 << draw(state, 6) : ONE_OF(7, 8, 10, 13) << draw(state, rank == 2 ? 5 : 3);
    int64_t in = kind == THIN ? ONE_OF(1, 3, 4) : features(state), out = kind >= DEPTHWISE ? in : features(state);
    int64_t kernel = kind == POINTWISE ? 1 : kind == STRIDED ? ONE_OF(1, 2, 3, 3, 4) : ONE_OF(3, 3, 3, 3, 5, 7);
    int64_t stride = kind == STRIDED ? 2 : kind == THIN || kind >= DEPTHWISE ? ONE_OF(1, 1, 2) : 1;
    int64_t dilation = kind == DILATED ? ONE_OF(2, 4) : 1;
    int64_t groups = kind == DEPTHWISE ? in : kind == GROUPED ? in / gcd64(in, ONE_OF(4, 8, 16, 32)) : 1;
    atr_conv_options *options = &(atr_conv_options){sizeof *options, .padding = ATR_SAME, .groups = groups,
                                                    .channels_first = draw(state, 5) == 0};
    for (int i = 0; i < rank; i++) {
        options->strides[i] = stride;
        options->dilations[i] = dilation;
    }
    int64_t outputs = ceil_div(size, stride), group_in = in / groups;
    double pixels = (double)batch * pow((double)outputs, rank),
           filter = pow((double)kernel, rank) * (double)(group_in * out);
    double bytes = 4 * ((double)(batch * in) * pow((double)size, rank) + pixels * (double)out + filter);
    double flops = 2 * pixels * filter;
    if (bytes > MOST_BYTES || flops > 2.5e9 || flops + 20 * bytes < 5e7) return false;

    atr_graph *graph = l->graph = atr_graph_new();
    atr_dims x = image(batch, rank, size, in, options->channels_first), w = atri_dims_fill(rank + 2, kernel);
    atr_dims y = image(batch, rank, outputs, out, options->channels_first);
    w.at[rank] = group_in;
    w.at[rank + 1] = out;
    atr_value a = atr_parameter(graph, ATR_F32, pass == 1 ? w : x), b = atr_parameter(graph, ATR_F32, pass ? y : w);
    atr_return(graph, ATR_VALUES(pass == 0   ? atr_conv(a, b, options)
                                 : pass == 1 ? atr_conv_backprop_input(a, b, x, options)
                                             : atr_conv_backprop_filter(a, b, w, options)));
    l->name = atri_format(&arena,
                          "%s, batch %" PRId64 ", %" PRId64 "^%d pixels, %" PRId64 " to %" PRId64 " in %" PRId64
                          " groups, kernel %" PRId64 ", stride %" PRId64 ", dilation %" PRId64 "%s",
                          passes[pass], batch, size, rank, in, out, groups, kernel, stride, dilation,
                          options->channels_first ? ", channels-first" : "");
    return true;
}

/* ---- Timing ---- */

static _Noreturn void fail(const atr_error *error) {
    (void)fprintf(stderr, "%s\n", error->message);
    exit(1);
}

/* The second of two runs, which finds the caches as its own run left them. */
static double seconds_of(const atr_program *program) {
    atr_error error;
    int64_t start = 0;
    if (atr_workspace_size(program, NULL) > WORKSPACE_BYTES) return INFINITY;
    for (int i = 0; i < 2; i++) {
        start = atri_nanoseconds();
        if (atr_run(program, (const void *const *)buffers, &buffers[2], buffers[3], NULL, &error)) fail(&error);
    }
    return 1e-9 * (double)(atri_nanoseconds() - start);
}

static int ascending(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

/* A clear loser gets few rounds. A winner gets the most, since the best of several noisy times flatters. */
static double relative_time(const atr_program *program, const atr_program *reference) {
    enum { MOST_ROUNDS = 27 };
    double ratios[MOST_ROUNDS], median = 0;
    for (int done = 0, rounds = 3; rounds <= MOST_ROUNDS && median < (rounds < MOST_ROUNDS ? 1.5 : 0.97); rounds *= 3) {
        for (; done < rounds; done++) ratios[done] = seconds_of(program) / seconds_of(reference);
        qsort(ratios, (size_t)rounds, sizeof *ratios, ascending);
        median = ratios[rounds / 2];
    }
    return median;
}

typedef struct question {
    const atri_target *target;
    uint64_t digest; /* of the schedule, without its estimates */
} question;

static void digest_schedule(atri_pipeline *pipeline, void *context) {
    question *q = context;
    atri_text dump = {.arena = &pipeline->arena};
    pipeline->target = q->target;
    atri_final_schedule(pipeline, &dump);
    for (char *rest = dump.chars, *line; (line = strsep(&rest, "\n"));)
        if (!strstr(line, "estimated")) q->digest = atri_hash(q->digest, line, strlen(line));
}

/* `strategy` may be NULL. Each schedule is timed once. */
static double time_of(layer *l, const atri_target *target, const char *strategy) {
    const atr_options *options = ATR_OPTIONS(.strategy = strategy);
    question q = {target};
    atr_error error;
    if (atri_serve(l->graph, options, digest_schedule, &q, &error)) fail(&error);
    for (int i = 0; i < l->known; i++)
        if (l->schedules[i].digest == q.digest) return l->schedules[i].time;
    atr_program *program = atri_compile(l->graph, options, target, &error);
    if (!program) fail(&error);
    double time = l->reference ? relative_time(program, l->reference) : 1;
    if (l->reference)
        atr_program_free(program);
    else
        l->reference = program;
    if (l->known == MOST_SCHEDULES) return time;
    l->schedules[l->known].digest = q.digest;
    return l->schedules[l->known++].time = time;
}

/* ---- The two commands ---- */

static void report(layer *layers, int count, const atri_target *target) {
    double sum = 0, worst = 1;
    for (layer *l = layers; l < layers + count; l++) {
        double chosen = time_of(l, target, NULL), best = chosen;
        const char *winner = NULL;
        for (int i = 0; atr_strategy_name(i); i++) {
            double time = time_of(l, target, atr_strategy_name(i));
            if (time < best) winner = atr_strategy_name(i);
            best = fmin(best, time);
        }
        if (chosen > 1.15 * best) printf("%.2f to %-8s  %s\n", chosen / best, winner, l->name);
        sum += chosen / best;
        worst = fmax(worst, chosen / best);
    }
    printf("regret on %d layers: mean %.3f, worst %.2f\n", count, sum / count, worst);
}

/* Scales one rate if that saves more than the noise of the timings would. `times` are those of the choices so far. */
static bool try_scaling(layer *layers, int count, const atri_target *target, double *rate, double factor,
                        double *times) {
    const double noise = 0.05, least_gain = 0.1; /* in natural logarithms: of one timing, and of all layers together */
    double before = *rate, gain = 0, changed = 0, *after = ATRI_NEW(&arena, double, count);
    *rate *= factor;
    for (int i = 0; i < count && gain > -2; i++) {
        after[i] = time_of(&layers[i], target, NULL);
        gain += log(times[i] / after[i]);
        changed += after[i] != times[i];
    }
    bool is_better = gain > least_gain + noise * sqrt(changed);
    if (is_better) memcpy(times, after, (size_t)count * sizeof *times);
    if (!is_better) *rate = before;
    return is_better;
}

static void fit(layer *layers, int count, atri_target *target) {
    enum { SWEEPS = 2 };
    static const struct {
        const char *name;
        size_t offset;
    } fields[] = {
#define RATE(name, value, on_xeon) {#name, offsetof(atri_rates, name)},
#include "codegen/rates.def"
#undef RATE
    };
    atri_rates *rates = atri_copy(&arena, target->rates, sizeof *rates);
    target->rates = rates;
    double *times = ATRI_NEW(&arena, double, count);
    for (int i = 0; i < count; i++) times[i] = time_of(&layers[i], target, NULL);
    for (int k = 0; k < SWEEPS * ATRI_LENGTH(fields); k++) {
        const char *name = fields[k % ATRI_LENGTH(fields)].name;
        double *rate = (double *)(void *)((char *)rates + fields[k % ATRI_LENGTH(fields)].offset);
        if (rate == &rates->other_tile)
            continue; /* other tiles are mostly for fixed filters, and no layer here has one */
        double before = *rate, step = k < ATRI_LENGTH(fields) ? 2 : 1.4, sum = 0;
        for (int i = 0; atr_strategy_name(i); i++)
            if (!strcmp(name, atr_strategy_name(i))) step = pow(step, 0.15); /* it scales a whole estimate */
        while (try_scaling(layers, count, target, rate, step, times)) continue;
        if (*rate == before)
            while (try_scaling(layers, count, target, rate, 1 / step, times)) continue;
        for (int i = 0; i < count; i++) sum += log(times[i]);
        if (*rate != before)
            printf("%s: %.3g, from %.3g; the choices now take %.3f\n", name, *rate, before, exp(sum / count));
    }
}

int main(int argc, char **argv) {
    bool fits = argc > 1 && !strcmp(argv[1], "fit");
    int count = argc > 1 + fits ? (int)clamp64(strtol(argv[1 + fits], NULL, 10), 1, 10000) : 300;
    uint64_t state = argc > 2 + fits ? strtoull(argv[2 + fits], NULL, 10) : 1U + fits;
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    for (int i = 0; i < ATRI_LENGTH(buffers); i++) {
        size_t bytes = i < 3 ? MOST_BYTES : WORKSPACE_BYTES;
        float *values = buffers[i] = aligned_alloc(2 << 20, bytes);
        if (!values) return 1;
        madvise(values, bytes, MADV_HUGEPAGE);
        for (size_t k = 0; k < MOST_BYTES / sizeof *values; k++)
            values[k] = (float)draw(&state, 1 << 20) / (1 << 19) - 1;
    }
    layer *layers = ATRI_NEW(&arena, layer, count);
    for (int i = 0; i < count; i++)
        while (!draw_layer(&state, &layers[i])) continue;
    atri_target target = *atri_find_target(&arena, NULL, NULL);
    if (fits) fit(layers, count, &target);
    if (!fits) report(layers, count, &target);
    return 0;
}
