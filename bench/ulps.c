/* Measures the error of each transcendental function against the C library's long double, and holds it to a bound.
 *
 *     ulps [SAMPLES [CPU]]
 *
 * It prints the table of docs/reference/numerics.md. */
#include <atrous.h>

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BATCH = 4096 };

static long double logistic(long double x) { return 1 / (1 + expl(-x)); }
static long double rsqrt_long(long double x) { return 1 / sqrtl(x); }

/* One step of Newton's method from a result that is nearly right. */
static long double erf_inv_near(long double x, long double y) {
    if (!(fabsl(x) < 1)) return fabsl(x) == 1 ? x * INFINITY : NAN;
    if (isnan(y)) return 0; /* or else the NaN would be its own reference */
    long double miss = fabsl(x) < 0.5 ? x - erfl(y) : copysignl(1, x) * (erfcl(fabsl(y)) - (1 - fabsl(x)));
    return y + miss * expl(y * y) / M_2_SQRTPIl;
}

static const struct function {
    const char *name;
    double bounds[2]; /* for f32 and f64 */
    atr_value (*unary)(atr_value);
    long double (*exact)(long double);
    atr_value (*binary)(atr_value, atr_value);
    long double (*exact_binary)(long double, long double);
} functions[] = {
    {"exp", {3, 2}, atr_exp, expl},
    {"expm1", {2.5, 2.5}, atr_expm1, expm1l},
    {"logistic", {4, 3}, atr_logistic, logistic},
    {"tanh", {3, 3}, atr_tanh, tanhl},
    {"erf", {3.5, 3.5}, atr_erf, erfl},
    {"erfc", {72, 10}, atr_erfc, erfcl},
    {"erf-inv", {8, 10}, atr_erf_inv},
    {"log", {1.5, 1.5}, atr_log, logl},
    {"log1p", {2, 2}, atr_log1p, log1pl},
    {"rsqrt", {1.5, 1.5}, atr_rsqrt, rsqrt_long},
    {"cbrt", {1.5, 1.5}, atr_cbrt, cbrtl},
    {"sin", {2, 3}, atr_sin, sinl},
    {"cos", {2, 3}, atr_cos, cosl},
    {"tan", {4, 5}, atr_tan, tanl},
    {"atan2", {2.5, 2.5}, .binary = atr_atan2, .exact_binary = atan2l},
    {"pow", {0.51, 2}, .binary = atr_pow, .exact_binary = powl},
};

static unsigned short seed[3];

static double sample(bool wide, int kind) {
    double unit = erand48(seed) + 0x1p-48 * erand48(seed), sign = erand48(seed) < 0.5 ? -1 : 1;
    int lowest = wide ? -1074 : -149, highest = wide ? 1024 : 128;
    switch (kind % 4) {
    case 0: return sign * ldexp(1 + unit, lowest + (int)(erand48(seed) * (highest - lowest))); /* any float */
    case 1: return sign * ldexp(1 + unit, (int)(erand48(seed) * 16) - 6);
    case 2: return sign * (1 - ldexp(unit, -(int)(erand48(seed) * (wide ? 53 : 24)))); /* near 1 */
    default: return sign * 6 * unit;
    }
}

static double error_in_ulps(bool wide, double got, long double exact) {
    double rounded = wide ? (double)exact : (float)exact;
    if (isnan(rounded) || isnan(got)) return isnan(rounded) && isnan(got) ? 0 : INFINITY;
    if (got == rounded && isinf(got)) return 0;
    int exponent = exact == 0 ? INT16_MIN : ilogbl(exact), least = wide ? DBL_MIN_EXP - 1 : FLT_MIN_EXP - 1;
    return (double)ldexpl(fabsl(got - exact), (wide ? 52 : 23) - (exponent > least ? exponent : least));
}

/* Its arguments and its result are f64, whatever the type that it computes in. */
static atr_program *compile(const struct function *f, atr_type type, const char *cpu) {
    atr_graph *graph = atr_graph_new();
    atr_value x = atr_convert(atr_parameter(graph, ATR_F64, ATR_DIMS(BATCH)), type);
    atr_value y = atr_convert(atr_parameter(graph, ATR_F64, ATR_DIMS(BATCH)), type);
    atr_return(graph, ATR_VALUES(atr_convert(f->unary ? f->unary(x) : f->binary(x, y), ATR_F64)));
    atr_error error;
    atr_program *program = atr_compile(graph, ATR_OPTIONS(.cpu = cpu, .threads = 1), &error);
    atr_graph_free(graph);
    if (!program) (void)fprintf(stderr, "%s\n", error.message);
    return program;
}

static double worst_of_batch(const struct function *f, bool wide, const atr_program *program, void *workspace) {
    static double x[BATCH], y[BATCH], results[BATCH];
    for (int i = 0; i < BATCH; i++) {
        x[i] = sample(wide, i);
        y[i] = sample(wide, i / 4);
        /* Most powers of two random numbers are 0 or infinite. These are spread over the range. */
        if (f->binary == atr_pow && i / 16 % 2) y[i] = (2 * erand48(seed) - 1) * (wide ? 745 : 104) / log(fabs(x[i]));
        if (!wide) x[i] = (float)x[i], y[i] = (float)y[i];
    }
    if (atr_run(program, (const void *[]){x, y}, (void *[]){results}, workspace, NULL, NULL)) return INFINITY;
    double worst = 0;
    for (int i = 0; i < BATCH; i++) {
        long double exact = f->binary  ? f->exact_binary(x[i], y[i])
                            : f->exact ? f->exact(x[i])
                                       : erf_inv_near(x[i], results[i]);
        worst = fmax(worst, error_in_ulps(wide, results[i], exact));
    }
    return worst;
}

static double worst_error(const struct function *f, bool wide, long samples, const char *cpu) {
    atr_program *program = compile(f, wide ? ATR_F64 : ATR_F32, cpu);
    if (!program) return INFINITY;
    void *workspace = malloc(atr_workspace_size(program, NULL) + 1);
    double worst = 0;
    memset(seed, 0, sizeof seed);
    for (long done = 0; done < samples; done += BATCH) worst = fmax(worst, worst_of_batch(f, wide, program, workspace));
    free(workspace);
    atr_program_free(program);
    return worst;
}

int main(int argc, char **argv) {
    long samples = argc > 1 ? strtol(argv[1], NULL, 10) : 1000000;
    bool holds = samples > 0;
    printf("| function | f32 | f64 |\n|---|---|---|\n");
    for (size_t i = 0; i < sizeof functions / sizeof functions[0]; i++) {
        printf("| %s |", functions[i].name);
        for (int wide = 0; wide < 2; wide++) {
            double worst = worst_error(&functions[i], wide, samples, argc > 2 ? argv[2] : NULL);
            bool within = worst <= functions[i].bounds[wide];
            printf(" %.2f%s |", worst, within ? "" : " (over its bound)");
            holds = holds && within;
        }
        printf("\n");
    }
    return holds ? EXIT_SUCCESS : EXIT_FAILURE;
}
