/* The FFT strategy, for long kernels on one axis, where each filter links one in feature to one out feature.
 * It is the overlap-save method: a signal is cut into overlapping tiles, and correlated in the frequency domain.
 *
 *     for y:  W = fft(w), in a kernel of its own
 *             for each two tiles, for vector of filters:  y1 + i y2 = ifft(fft(x1 + i x2) * conj(W))
 *     for w:  for each two tiles, for vector of filters:  W += fft(x1 + i x2) * conj(fft(y1 + i y2))
 *             part[task] = real part of ifft(W)
 *
 * Since the filter is real, two tiles share one complex transform. The lanes run over the filters: an x with a single
 * feature is splat across them, and a y with a single feature is their sum.
 * A forward transform leaves its frequencies in digit-reversed order, and the inverse takes them so.
 * After the last frequency come the magnitudes for guard.h, which then checks y or the sum of the parts. */
#include "codegen/contraction/fft/fft.h"

#include "codegen/contraction/divide.h"
#include "codegen/contraction/guard/guard.h"
#include "support/text.h"

#include <inttypes.h>
#include <math.h>

typedef atri_fft_schedule schedule;

static int64_t parts(const schedule *s) {
    return ceil_div(s->c.batch * atri_fft_image_transforms(s), s->task_transforms);
}

static double cycles_of(const atri_problem *p, const void *data) {
    const schedule *s = data;
    const atri_contraction *c = &s->c;
    const atri_rates *rate = p->target->rates;
    bool beyond_l2 = 3 * atri_fft_spectrum_size(s) * (int64_t)atr_type_size(c->sum_type) > p->target->l2_bytes;
    double size = (double)s->size, count = (double)atri_fft_vectors(s), ranges = (double)atri_fft_vector_ranges(s);
    double transform = size * (rate->fft * log2(size) + rate->fft_point) * (beyond_l2 ? rate->large_filter : 1);
    double two_tiles = transform * (count + (c->groups > 1 ? count : ranges)) + rate->fft_product * size * count;
    double cycles = two_tiles * (double)(c->batch * atri_fft_image_transforms(s)) + atri_with_traffic(p, 0);
    return atri_in_tasks(p, cycles, (double)parts(s) * ranges) +
           transform * count * (c->for_filter ? (double)parts(s) : 1);
}

static double plan(const atri_problem *p, void *result) {
    schedule *best = result;
    enum { SMALLEST = 64, LARGEST = 1 << 16 };
    const atri_contraction *c = &p->c;
    const atri_axis *axis = &c->axes[0];
    if (c->rank != 1 || axis->stride * axis->dilation > 1 || axis->lhs_dilation > 1 ||
        !atri_is(c->sum_type, ATRI_FLOAT))
        return INFINITY;
    if ((c->groups > 1) + (c->in > 1) + (c->out > 1) > 1) return INFINITY;
    double least = INFINITY;
    for (schedule s = {*c, SMALLEST}; s.size <= LARGEST; s.size *= 4) {
        if (s.size <= axis->taps) continue;
        s.task_vectors = atri_fft_vectors(&s);
        int64_t transforms = c->batch * atri_fft_image_transforms(&s);
        for (s.task_transforms = 1; s.task_transforms < 2 * transforms; s.task_transforms *= 2) {
            double cycles = cycles_of(p, &s);
            if (cycles < least) *best = s;
            least = fmin(least, cycles);
        }
    }
    return least;
}

/* A loop that a sum runs over stays as it is: for w the transforms, and for a y with one feature the vectors. */
static void search_cuts(const atri_problem *p, atri_cut_search *search) {
    schedule *s = search->candidate;
    atri_cut cuts[] = {{atri_fft_vectors(s), 1, &s->task_vectors},
                       {p->c.batch * atri_fft_image_transforms(s), 1, &s->task_transforms}};
    bool both = !p->c.for_filter && !atri_fft_sums_filters(&p->c);
    atri_try_cuts(search, p->c.for_filter ? parts(s) : 1, 1 + both, cuts + atri_fft_sums_filters(&p->c));
}

static void describe(const atri_problem *p, atri_kernel *kernel) {
    const schedule *s = kernel->schedule;
    kernel->tasks = parts(s) * atri_fft_vector_ranges(s);
    kernel->scratch_bytes = (2 + (s->c.for_filter ? s->task_vectors : 0)) * atri_fft_spectrum_size(s) *
                            (int64_t)atr_type_size(s->c.sum_type);
    kernel->why =
        atri_format(&p->x->graph->arena, "transforms of %" PRId64 " points, each for two tiles of %" PRId64 " outputs",
                    s->size, atri_fft_tile_outputs(s));
}

static atr_value build(const atri_problem *p, atri_kernel kernel) {
    const schedule s = *(const schedule *)kernel.schedule;
    const atri_contraction *c = &s.c;
    atr_graph *graph = p->x->graph;
    atri_divide(p, &kernel, &(atri_divider){cycles_of, search_cuts, describe});
    if (c->for_filter) {
        atr_dims dims = ATR_DIMS(parts(&s), (c->axes[0].taps + 1) * atri_fft_filters(c));
        atr_value made = atri_contraction_node(p, kernel, ATR_VALUES(p->x, p->other), c->sum_type, dims);
        return atri_guard_filter(p, kernel.strategy, atri_sum_with_floors(c, made));
    }
    const double point_cycles = 20; /* roughly, to transform one point of a vector of filters */
    atri_kernel filter = {"fft",
                          ATRI_SIDE_KERNEL,
                          .why = "the filter's transform",
                          .emit = atri_emit_fft_filter,
                          .schedule = &s,
                          .schedule_size = sizeof s,
                          .tasks = atri_fft_vectors(&s),
                          .cycles = point_cycles * (double)(s.size * atri_fft_vectors(&s))};
    atr_value spectra =
        atri_kernel_node(&filter, ATR_VALUES(p->other),
                         atri_array(graph, c->sum_type, ATR_DIMS(atri_fft_vectors(&s), atri_fft_spectrum_size(&s))));
    return atri_contraction_node(p, kernel, ATR_VALUES(p->x, p->other, spectra), c->result_type,
                                 ATR_DIMS(atri_pixels(c), c->groups * c->out));
}

const atri_strategy atri_fft = {
    .name = "fft",
    .exact = false,
    .schedule_size = sizeof(schedule),
    .plan = plan,
    .build = build,
    .emit = atri_emit_fft,
    .skips_padding = true,
};
