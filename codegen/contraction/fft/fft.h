/* The schedule of the FFT strategy: what fft.c chooses and emit.c emits. */
#ifndef ATRI_FFT_H
#define ATRI_FFT_H

#include "codegen/contraction/contraction.h"
#include "support/integer.h"

typedef struct atri_fft_schedule {
    atri_contraction c;
    int64_t size; /* a power of 4 */
    int64_t task_transforms, task_vectors;
} atri_fft_schedule;

static inline int64_t atri_fft_filters(const atri_contraction *c) { return c->groups * c->in * c->out; }
static inline int64_t atri_fft_vectors(const atri_fft_schedule *s) {
    return ceil_div(atri_fft_filters(&s->c), s->c.lanes);
}
static inline int64_t atri_fft_tile_outputs(const atri_fft_schedule *s) { return s->size - s->c.axes[0].taps + 1; }
static inline int64_t atri_fft_image_transforms(const atri_fft_schedule *s) {
    return ceil_div(s->c.axes[0].outputs, 2 * atri_fft_tile_outputs(s));
}
static inline int64_t atri_fft_vector_ranges(const atri_fft_schedule *s) {
    return ceil_div(atri_fft_vectors(s), s->task_vectors);
}
static inline bool atri_fft_sums_filters(const atri_contraction *c) {
    return !c->for_filter && c->groups * c->out < atri_fft_filters(c);
}

/* A spectrum has a real and an imaginary vector for each frequency. A gap after each run of them keeps the strided
 * accesses of a pass from falling into one set of L1. */
enum { ATRI_FFT_RUN_BITS = 4, ATRI_FFT_RUN = 1 << ATRI_FFT_RUN_BITS };

static inline int64_t atri_fft_spectrum_size(const atri_fft_schedule *s) {
    return (s->size + s->size / ATRI_FFT_RUN + 1) * 2 * s->c.lanes;
}

/* For y its buffers are x, w, the spectra of w, and y. For w they are x, y and the parts. */
void atri_emit_fft(atri_emitter *e, const void *data);
/* Makes the spectra of w, one vector of filters in each task. */
void atri_emit_fft_filter(atri_emitter *e, const void *data);

#endif
