/* The FFT strategy's code: radix-4 transforms, and the loops that fft.c pictures. */
#include "codegen/contraction/fft/fft.h"
#include "codegen/contraction/guard/guard.h"
#include "codegen/contraction/tile.h"
#include "ir/scalar.h"

#include <math.h>

typedef atri_fft_schedule schedule;

typedef struct complex {
    atri_reg re, im;
} complex;

/* Two runs of a tensor's pixels, `apart` from each other. Only pixels in [0, limit) exist. */
typedef struct signal {
    atri_ptr base;
    int64_t features, length, apart, limit;
    atri_reg first;
} signal;

typedef struct writer {
    atri_emitter *e;
    const schedule *s;
    atri_ptr twiddles;
    const signal *coming; /* what a transform prefetches, or NULL */
} writer;

static atri_ptr place_in(const writer *w, atri_ptr spectrum, atri_reg place) {
    atri_reg gaps = atri_binary(w->e, ATRI_SHR_UNSIGNED, place, atri_index(w->e, ATRI_FFT_RUN_BITS));
    return atri_at(w->e, spectrum, atri_add(w->e, place, gaps), 2 * (int64_t)w->s->c.lanes);
}

static atri_ptr magnitudes_in(const writer *w, atri_ptr spectrum) {
    return place_in(w, spectrum, atri_index(w->e, w->s->size));
}

static complex load(const writer *w, atri_ptr at, int lanes) {
    return (complex){atri_load(w->e, at, lanes), atri_load(w->e, atri_offset(w->e, at, lanes ? lanes : 1), lanes)};
}

static void store(const writer *w, atri_ptr at, complex z) {
    atri_store(w->e, at, z.re);
    atri_store(w->e, atri_offset(w->e, at, w->s->c.lanes), z.im);
}

static complex plus(atri_emitter *e, complex a, complex b) {
    return (complex){atri_add(e, a.re, b.re), atri_add(e, a.im, b.im)};
}
static complex minus(atri_emitter *e, complex a, complex b) {
    return (complex){atri_sub(e, a.re, b.re), atri_sub(e, a.im, b.im)};
}
static complex conjugate(atri_emitter *e, complex a) { return (complex){a.re, atri_neg(e, a.im)}; }

static complex times(atri_emitter *e, complex a, complex b) {
    atri_reg re = atri_fma(e, atri_neg(e, a.im), b.im, atri_mul(e, a.re, b.re));
    return (complex){re, atri_fma(e, a.im, b.re, atri_mul(e, a.re, b.im))};
}

static void butterfly(atri_emitter *e, complex *z, bool inverse) {
    complex a = plus(e, z[0], z[2]), b = minus(e, z[0], z[2]), c = plus(e, z[1], z[3]), d = minus(e, z[1], z[3]);
    z[0] = plus(e, a, c);
    z[2] = minus(e, a, c);
    z[inverse ? 3 : 1] = (complex){atri_add(e, b.re, d.im), atri_sub(e, b.im, d.re)};
    z[inverse ? 1 : 3] = (complex){atri_sub(e, b.re, d.im), atri_add(e, b.im, d.re)};
}

/* Each of the first four passes takes one pixel in four, so that the trip to memory hides behind all of them. */
static void prefetch_coming(const writer *w, atri_reg place, int64_t size) {
    const signal *s = w->coming;
    int level = __builtin_ctzll((uint64_t)size) / 2 - 1;
    if (!s || s->features == 1 || level >= 4) return;
    place = atri_add(w->e, s->first, atri_lesser(w->e, atri_plus(w->e, place, level), atri_index(w->e, s->length - 1)));
    for (int half = 0; half < 2; half++)
        atri_prefetch_to_l2(w->e, atri_at(w->e, s->base, atri_plus(w->e, place, half * s->apart), s->features));
}

/* One radix-4 pass over `size` places from `first` on. */
static void pass(const writer *w, atri_ptr data, atri_reg first, int64_t size, bool inverse) {
    atri_emitter *e = w->e;
    int64_t quarter = size / 4;
    ATRI_RANGE (e, k, quarter) {
        atri_ptr at[4], start = place_in(w, data, atri_add(e, first, k));
        complex z[4], twiddle[4];
        prefetch_coming(w, atri_step_by(e, first, k, 4), size);
        for (int i = 0; i < 4; i++) {
            at[i] = atri_offset(e, start, (i * quarter + i * quarter / ATRI_FFT_RUN) * 2 * w->s->c.lanes);
            z[i] = load(w, at[i], w->s->c.lanes);
            twiddle[i] = load(w, atri_at(e, w->twiddles, k, 2 * (w->s->size / size) * i), 0);
        }
        for (int i = 1; inverse && quarter > 1 && i < 4; i++) z[i] = times(e, z[i], conjugate(e, twiddle[i]));
        butterfly(e, z, inverse);
        for (int i = 1; !inverse && quarter > 1 && i < 4; i++) z[i] = times(e, z[i], twiddle[i]);
        for (int i = 0; i < 4; i++) store(w, at[i], z[i]);
    }
}

/* Depth first, so that all but the largest passes stay in L1. */
static void transform(const writer *w, atri_ptr data, atri_reg first, int64_t size, bool inverse) {
    if (!inverse) pass(w, data, first, size, false);
    ATRI_RANGE (w->e, i, size > 4 ? 4 : 0)
        transform(w, data, atri_step_by(w->e, first, i, size / 4), size / 4, inverse);
    if (inverse) pass(w, data, first, size, true);
}

static atri_ptr pixel_of(const writer *w, const signal *from, atri_reg place, int half, atri_ptr outside) {
    atri_reg pixel = atri_plus(w->e, atri_add(w->e, from->first, place), half * from->apart);
    atri_reg real = atri_and(w->e, atri_within(w->e, pixel, from->limit), atri_within(w->e, place, from->length));
    return atri_choose(w->e, real, atri_at(w->e, from->base, pixel, from->features), outside);
}

/* The hardware does not follow a vector from pixel to pixel. */
static void prefetch_pixel(const writer *w, const signal *s, atri_ptr at) {
    enum { PIXELS_AHEAD = 32 };
    if (s->features > w->s->c.lanes) atri_prefetch(w->e, atri_offset(w->e, at, PIXELS_AHEAD * s->features));
}

/* Loads two tiles as the real and imaginary parts of a signal, and transforms it. */
static void analyze(const writer *w, const signal *from, atri_norm norm, int count, atri_ptr spectrum) {
    atri_emitter *e = w->e;
    const atri_contraction *c = &w->s->c;
    atri_ptr zeros = atri_table(e, from->base.type, c->lanes, NULL);
    atri_reg zero = atri_zero(e, c->sum_type, c->lanes);
    atri_var magnitude = atri_variable(e, zero);
    ATRI_RANGE (e, i, w->s->size) {
        atri_reg parts[2];
        for (int half = 0; half < 2; half++) {
            atri_ptr at = pixel_of(w, from, i, half, zeros);
            prefetch_pixel(w, from, at);
            parts[half] = atri_splat_lanes(
                e, atri_load_as(e, at, c->sum_type, from->features > 1 ? c->lanes : 0, count), c->lanes);
        }
        store(w, place_in(w, spectrum, i), (complex){parts[0], parts[1]});
        atri_set(e, magnitude, atri_measure(e, c->sum_type, norm, atri_get(e, magnitude), 2, parts));
    }
    store(w, magnitudes_in(w, spectrum), (complex){atri_magnitude_point(e, c->sum_type, atri_get(e, magnitude)), zero});
    signal next = *from;
    next.base = atri_offset(e, from->base, c->lanes);
    transform(&(writer){e, w->s, w->twiddles, &next}, spectrum, atri_index(e, 0), w->s->size, false);
}

typedef struct work {
    signal x, y, w;
    atri_ptr spectra; /* of w */
} work;

/* Each pass of the three transforms rounds a few times. */
static atri_reg floors_of(const writer *w, atri_reg magnitudes) {
    return atri_noise_floor(w->e, w->s->c.sum_type, magnitudes, 2 * log2((double)w->s->size));
}

/* Element `place` of the first or the second tile, after an inverse transform. */
static atri_reg sample(const writer *w, atri_ptr spectrum, atri_reg place, atri_reg half) {
    atri_reg value = atri_load(w->e, atri_at(w->e, place_in(w, spectrum, place), half, w->s->c.lanes), w->s->c.lanes);
    return atri_mul(w->e, value, atri_like(value, 1 / (double)w->s->size));
}

static void synthesize_y(const writer *w, atri_ptr spectrum, const work *on, int count) {
    atri_emitter *e = w->e;
    const atri_contraction *c = &w->s->c;
    const signal *y = &on->y;
    int summed_lanes = atri_fft_sums_filters(c) ? c->lanes : 1;
    transform(&(writer){e, w->s, w->twiddles, y}, spectrum, atri_index(e, 0), w->s->size, true);
    atri_guarded pixel = {.floors = magnitudes_in(w, spectrum),
                          .channels = count,
                          .x = on->x.base,
                          .other = on->w.base,
                          .x_varies = c->groups > 1,
                          .other_varies = true};
    atri_guarded copy = pixel; /* loading from y would wait for its line */
    copy.values = atri_stack(e, y->base.type, c->lanes);
    atri_reg no = atri_bits(e, ATR_PRED, 0, 0);
    atri_var blank = atri_variable(e, no);
    atri_store(e, pixel.floors, floors_of(w, atri_add_lanes(e, atri_load(e, pixel.floors, c->lanes), summed_lanes)));
    ATRI_RANGE (e, half, 2) {
        atri_reg first = atri_step_by(e, y->first, half, y->apart);
        ATRI_FOR (e, output, first, atri_lesser(e, atri_plus(e, first, y->length), atri_index(e, y->limit)), 1) {
            atri_reg value = atri_add_lanes(e, sample(w, spectrum, atri_sub(e, output, first), half), summed_lanes);
            pixel.places[0] = output;
            pixel.values = atri_at(e, y->base, output, y->features);
            prefetch_pixel(w, y, pixel.values);
            atri_store_as(e, pixel.values, c->sum_type, value, count);
            atri_store_as(e, copy.values, c->sum_type, value, c->lanes);
            atri_reg after_blank = atri_get(e, blank);
            atri_set(e, blank, no);
            ATRI_IF (e, atri_has_suspects(e, c, &copy)) atri_set(e, blank, atri_correct(e, c, &pixel, after_blank));
        }
    }
}

static void synthesize_filter(const writer *w, const work *on, int count) {
    atri_emitter *e = w->e;
    atri_reg zero = atri_index(e, 0), magnitudes = atri_load(e, magnitudes_in(w, on->spectra), w->s->c.lanes);
    transform(w, on->spectra, zero, w->s->size, true);
    ATRI_RANGE (e, tap, on->w.length)
        atri_store_first(e, atri_at(e, on->w.base, tap, on->w.features), sample(w, on->spectra, tap, zero), count);
    atri_store_first(e, atri_offset(e, on->w.base, on->w.length * on->w.features), floors_of(w, magnitudes), count);
}

/* to = a * conj(b), or with `add`, to += that. */
static void correlate(const writer *w, atri_ptr a, atri_ptr b, atri_ptr to, bool add) {
    atri_emitter *e = w->e;
    int lanes = w->s->c.lanes;
    ATRI_RANGE (e, i, w->s->size + 1) {
        complex z = times(e, load(w, place_in(w, a, i), lanes), conjugate(e, load(w, place_in(w, b, i), lanes)));
        store(w, place_in(w, to, i), add ? plus(e, z, load(w, place_in(w, to, i), lanes)) : z);
    }
}

static writer start(atri_emitter *e, const schedule *s) {
    char *table = atri_alloc(e->arena, 2 * (size_t)s->size, atr_type_size(s->c.sum_type));
    for (int64_t i = 0; i < 2 * s->size; i++) {
        double angle = -2 * M_PI * floor((double)i / 2) / (double)s->size;
        atri_write_double(s->c.sum_type, table + (size_t)i * atr_type_size(s->c.sum_type),
                          i % 2 ? sin(angle) : cos(angle));
    }
    return (writer){e, s, atri_table(e, s->c.sum_type, 2 * s->size, table)};
}

/* Spectrum 0 is that of x, and 1 that of y. For w, those of the task's filters follow. */
static atri_ptr in_scratch(const writer *w, int number) {
    return atri_offset(w->e, atri_scratch(w->e, 0, w->s->c.sum_type), number * atri_fft_spectrum_size(w->s));
}

typedef void vector_action(const writer *w, const work *on, int count);

/* Applies the action to a range of the vectors of filters: first the whole ones, and then a partial last one. */
static void on_vectors(const writer *w, const work *all, atri_reg begin, atri_reg end, vector_action *action) {
    atri_emitter *e = w->e;
    int64_t lanes = w->s->c.lanes, whole = atri_fft_filters(&w->s->c) / lanes;
    for (int64_t last = 0; last <= atri_fft_vectors(w->s) - whole; last++) {
        atri_reg boundary = atri_index(e, whole);
        ATRI_FOR (e, v, last ? atri_greater(e, begin, boundary) : begin, last ? end : atri_lesser(e, end, boundary),
                  1) {
            work on = *all;
            signal *signals[] = {&on.x, &on.y, &on.w};
            for (int i = 0; i < 3; i++)
                if (signals[i]->features > 1) signals[i]->base = atri_at(e, signals[i]->base, v, lanes);
            on.spectra = atri_at(e, on.spectra, v, atri_fft_spectrum_size(w->s));
            action(w, &on, (int)(last ? atri_fft_filters(&w->s->c) % lanes : lanes));
        }
    }
}

static void analyze_filter(const writer *w, const work *on, int count) {
    analyze(w, &on->w, ATRI_TOTAL, count, on->spectra);
}

static void filter_two_tiles(const writer *w, const work *on, int count) {
    bool sums = atri_fft_sums_filters(&w->s->c);
    if (on->x.features > 1) analyze(w, &on->x, ATRI_LARGEST, count, in_scratch(w, 0));
    if (w->s->c.for_filter) {
        if (on->y.features > 1) analyze(w, &on->y, ATRI_TOTAL, count, in_scratch(w, 1));
        correlate(w, in_scratch(w, 0), in_scratch(w, 1), on->spectra, true);
        return;
    }
    correlate(w, in_scratch(w, 0), on->spectra, in_scratch(w, 1), sums);
    if (!sums) synthesize_y(w, in_scratch(w, 1), on, count);
}

static signal filter_signal(atri_emitter *e, const schedule *s, atri_ptr base) {
    int64_t taps = s->c.axes[0].taps;
    return (signal){base, atri_fft_filters(&s->c), taps, taps, taps, atri_index(e, 0)};
}

void atri_emit_fft_filter(atri_emitter *e, const void *data) {
    const schedule *s = data;
    writer w = start(e, s);
    work all = {.w = filter_signal(e, s, atri_buffer(e, 0, s->c.given_type)),
                .spectra = atri_buffer(e, 1, s->c.sum_type)};
    on_vectors(&w, &all, e->task, atri_plus(e, e->task, 1), analyze_filter);
}

void atri_emit_fft(atri_emitter *e, const void *data) {
    const schedule *s = data;
    const atri_contraction *c = &s->c;
    const atri_axis *axis = &c->axes[0];
    writer w = start(e, s);
    int64_t outputs = atri_fft_tile_outputs(s), features = c->groups * c->out;
    atri_reg range = e->task,
             begin = atri_times(e, atri_take_digit(e, &range, atri_fft_vector_ranges(s)), s->task_vectors);
    atri_reg end = atri_block_end(e, begin, s->task_vectors, atri_fft_vectors(s)),
             first = atri_times(e, range, s->task_transforms);
    atri_ptr y = c->for_filter ? atri_buffer(e, 1, c->given_type) : atri_buffer(e, 3, c->result_type);
    work all = {.spectra = c->for_filter ? atri_at(e, in_scratch(&w, 2), begin, -atri_fft_spectrum_size(s))
                                         : atri_buffer(e, 2, c->sum_type)};
    if (!c->for_filter) all.w = filter_signal(e, s, atri_buffer(e, 1, c->given_type));
    if (c->for_filter) atri_clear(e, in_scratch(&w, 2), s->task_vectors * atri_fft_spectrum_size(s));
    bool sums = atri_fft_sums_filters(c);
    ATRI_FOR (e, number, first, atri_block_end(e, first, s->task_transforms, c->batch * atri_fft_image_transforms(s)),
              1) {
        atri_reg image = number,
                 pixel = atri_times(e, atri_take_digit(e, &image, atri_fft_image_transforms(s)), 2 * outputs);
        atri_ptr x = atri_at(e, atri_buffer(e, 0, c->given_type), image, axis->inputs * c->pixel);
        all.x = (signal){x, c->pixel, s->size, outputs, axis->inputs, atri_plus(e, pixel, -axis->low)};
        all.y =
            (signal){atri_at(e, y, image, axis->outputs * features), features, outputs, outputs, axis->outputs, pixel};
        if (c->pixel == 1) analyze(&w, &all.x, ATRI_LARGEST, 1, in_scratch(&w, 0));
        if (c->for_filter && features == 1) analyze(&w, &all.y, ATRI_TOTAL, 1, in_scratch(&w, 1));
        if (sums) atri_clear(e, in_scratch(&w, 1), atri_fft_spectrum_size(s));
        on_vectors(&w, &all, begin, end, filter_two_tiles);
        if (sums) synthesize_y(&w, in_scratch(&w, 1), &all, 1);
    }
    if (!c->for_filter) return;
    atri_ptr part = atri_at(e, atri_buffer(e, 2, c->sum_type), range, (axis->taps + 1) * atri_fft_filters(c));
    on_vectors(&w, &(work){.w = filter_signal(e, s, part), .spectra = all.spectra}, begin, end, synthesize_filter);
}
