/* How a sliding schedule suits the caches. A depthwise layer does little arithmetic for each byte, and a tile reads its
 * pixels with a stride, so most of its speed is decided here. */
#include "codegen/contraction/sliding/sliding.h"
#include "runtime/tasks.h"

typedef atri_sliding_schedule schedule;

enum { QUAD = 4 /* lines */, SHORT_FOR_QUADS = 1024 /* the bytes of a pixel */ };

static int64_t x_and_y_bytes(const atri_contraction *c) {
    return (c->batch * atri_inputs(c) * c->pixel + atri_pixels(c) * c->groups * c->out) *
           atri_type_bytes(c->given_type);
}

static bool fits_l2(const atri_problem *p) { return x_and_y_bytes(&p->c) < 2 * p->target->l2_bytes; }

static bool fits_last_cache(const atri_problem *p) {
    return x_and_y_bytes(&p->c) < 2 * ATRI_LAST_CACHE_IN_L2S * p->target->l2_bytes;
}

static bool has_half_lines(const atri_problem *p) {
    return 2 * p->target->vector_bytes == ATRI_LINE_BYTES && p->c.given_type == p->c.sum_type;
}

/* A *patch* is a narrow tile of whole lines, in phases and in a band, so its outputs share inputs along both axes. It
 * suits a small window on long pixels, under a dilation at which phases alone do not pay yet. For w it gains
 * nothing. */
static bool takes_patches(const atri_problem *p) {
    enum { SHORT_PIXEL = 1024 };
    const atri_contraction *c = &p->c;
    if (!has_half_lines(p) || fits_l2(p) || p->fused.prologue.body) return false;
    if (c->for_filter || c->rank != 2 || c->in * c->out > 1) return false;
    for (const atri_axis *a = c->axes; a < c->axes + c->rank; a++) {
        if (a->taps != ATRI_SLIDING_FEW_TAPS || a->stride * a->lhs_dilation > 1) return false;
        if (a->dilation == 1 || 2 * a->dilation >= ATRI_SLIDING_USUAL_WIDTH) return false;
        if (min64(a->inputs, a->outputs) < ATRI_SLIDING_FEW_TAPS * a->dilation) return false;
    }
    int64_t pixel = c->pixel * atri_type_bytes(c->given_type);
    return pixel > SHORT_PIXEL && c->axes[1].dilation * pixel % (ATRI_PAGE_BYTES / 2);
}

/* Neighbouring outputs share few inputs under a dilation, and none once that is as wide as a tile. Phases save those
 * loads, but spread a tile over the row, which costs more where pixels are short. */
int64_t atri_sliding_phases(const atri_problem *p) {
    enum { SHORT_PIXEL = 512 };
    const atri_contraction *c = &p->c;
    int64_t pixel = c->pixel * atri_type_bytes(c->given_type);
    if (c->in > 1 || c->groups == 1 || c->out > c->lanes) return 1;
    const atri_axis *a = &c->axes[c->rank - 1];
    if (takes_patches(p)) return a->dilation;
    bool pays =
        pixel > SHORT_PIXEL ? 2 * a->dilation >= ATRI_SLIDING_USUAL_WIDTH : a->dilation > ATRI_SLIDING_USUAL_WIDTH;
    /* A phase needs two outputs and inputs, or a little less where it also thins a crowd. */
    pays &= 2 * min64(a->inputs, a->outputs) >= (pixel % (ATRI_PAGE_BYTES / 2) ? 4 : 3) * a->dilation;
    return pays && a->taps > 1 && a->stride * a->lhs_dilation == 1 ? a->dilation : 1;
}

/* Where a vector is half of a cache line, the next block counts on finding the other half in L1. It does not if the
 * pixels are a large power of two apart, since their lines then share a set or two. So a block takes two registers,
 * though its tile is then half as wide. With few taps that costs little, and also suits tensors in memory. */
static bool takes_whole_lines(const atri_problem *p) {
    const atri_contraction *c = &p->c;
    if (!has_half_lines(p)) return false;
    if (takes_patches(p)) return true;
    int64_t size = atri_type_bytes(c->given_type), pixel = c->pixel * size;
    if (c->in > 1 || c->out > 1 || pixel % ATRI_LINE_BYTES || atri_sliding_spreads_pixels(p)) return false;
    const atri_axis *row = &c->axes[c->rank - 1];
    pixel *= atri_sliding_phases(p);
    if (row->taps > ATRI_SLIDING_FEW_TAPS)
        return pixel % (ATRI_PAGE_BYTES / 2) == 0 && (!c->for_filter || row->stride > 1);
    double bytes = (atri_x_elements(c) + atri_y_elements(c)) * (double)size;
    return pixel % (ATRI_PAGE_BYTES / 4) == 0 || bytes > (double)atri_far_bytes(p->target);
}

/* Is it a depthwise layer with a small window, whose vectors are whole lines of x itself? */
static bool is_small_on_lines(const atri_problem *p) {
    const atri_contraction *c = &p->c;
    if (p->target->vector_bytes != ATRI_LINE_BYTES || c->given_type != c->sum_type) return false;
    if (c->rank < 2 || c->in * c->out > 1 || c->groups < (int64_t)QUAD * c->lanes || p->fused.prologue.body)
        return false;
    return c->axes[c->rank - 1].taps <= ATRI_SLIDING_FEW_TAPS && atri_density(c) == 1;
}

/* Row by row, a filter gradient loads x once for each row of taps, and its sums once for each tile. Long pixels bring
 * those from L2, and where pixels are not whole lines a load takes two. A stack saves that, but it is much code, so it
 * is only for narrow maps. */
static bool takes_stacks(const atri_problem *p) {
    const atri_contraction *c = &p->c;
    if (!c->for_filter || c->rank != 2 || !is_small_on_lines(p)) return false;
    for (const atri_axis *a = c->axes; a < c->axes + c->rank; a++)
        if (a->taps != ATRI_SLIDING_FEW_TAPS || a->stride * a->dilation * a->lhs_dilation > 1) return false;
    int64_t pixel = c->pixel * atri_type_bytes(c->given_type);
    return c->axes[1].outputs <= ATRI_SLIDING_STACK_WIDTH && (pixel > SHORT_FOR_QUADS || pixel % ATRI_LINE_BYTES);
}

/* In a crowd, a block may be a *pair* of an odd and an even line, which Zen 5's L2 serves faster. Its sums leave
 * registers for a stack of only two rows. */
static bool stacks_pairs(const atri_problem *p) {
    return takes_stacks(p) && p->c.pixel * atri_type_bytes(p->c.given_type) % (ATRI_PAGE_BYTES / 8) == 0;
}

/* A stack is the whole tile, with all taps at once. */
static void choose_stack(const atri_problem *p, schedule *s) {
    enum { USUAL_ROWS = 4, FOR_PAIRS = 2 };
    const atri_contraction *c = &s->c;
    s->width = s->row.axis.outputs;
    s->chunk = s->row.axis.taps;
    s->together = atri_sliding_entries(s);
    s->chains = s->band_rows = 1;
    s->stack_rows = c->axes[0].outputs <= ATRI_SLIDING_STACK ? c->axes[0].outputs : USUAL_ROWS;
    if (stacks_pairs(p)) s->stack_rows = min64(c->axes[0].outputs, FOR_PAIRS);
    int64_t lines = 2 * (s->stack_rows + 1) * s->row.axis.outputs;
    s->stack_fits_l1 = lines <= atri_lines_in_l1(p->target, c->pixel * atri_type_bytes(c->given_type));
}

/* A block may be a *quad* of neighbouring lines. In a crowd, a tile's misses then fall in four sets of L1, and on odd
 * and even lines alike, which Zen 5's L2 serves twice as fast. From memory, a short pixel is read nearly in order. But
 * each tap takes four registers, so only a small window gains. */
static bool takes_quads(const atri_problem *p) {
    const atri_contraction *c = &p->c;
    if (!is_small_on_lines(p) || takes_stacks(p) || atri_sliding_phases(p) > 1) return false;
    if (c->rank > 2 && !c->for_filter) return false;
    const atri_axis *row = &c->axes[c->rank - 1];
    int64_t pixel = c->pixel * atri_type_bytes(c->given_type);
    bool is_far = 4 * c->batch * atri_inputs(c) * pixel > 3 * p->target->l2_bytes * ATRI_LAST_CACHE_IN_L2S;
    if (is_far && pixel <= SHORT_FOR_QUADS) return true;
    return pixel % (ATRI_PAGE_BYTES / 8) == 0 && pixel * row->stride * row->dilation % (ATRI_PAGE_BYTES / 4) == 0;
}

bool atri_sliding_bears_crowds(const atri_problem *p) { return takes_quads(p) || takes_stacks(p); }

int atri_sliding_choose_span(const atri_problem *p) {
    if (takes_quads(p)) return QUAD;
    return takes_whole_lines(p) || stacks_pairs(p) ? 2 : 1;
}

/* Is all of x and y in L2? Or are pixels long and in a fast last-level cache, where the hardware prefetcher keeps up?
 * Alone, a layer with shorter pixels also gains there by not prefetching, but in a network it loses. */
static bool is_near(const atri_problem *p, const schedule *s) {
    enum { LONG_PIXEL = 2048, FAST = 5 };
    const atri_contraction *c = &s->c;
    bool is_followed =
        s->x_item && c->pixel * atri_type_bytes(c->given_type) >= LONG_PIXEL && p->target->bytes_per_cycle >= FAST;
    return is_followed ? fits_last_cache(p) : fits_l2(p);
}

/* Filling a ring prefetches for itself, which is enough unless x comes from memory. After a plain copy, a small window
 * has too little arithmetic to hide that. */
static bool prefetches_for_ring(const atri_problem *p, const schedule *s) {
    return s->c.rank == 2 && s->x_item && !fits_last_cache(p) &&
           (s->prologue.body || s->row.axis.taps > ATRI_SLIDING_FEW_TAPS);
}

/* How many rows of x a tile prefetches: those that the output row above did not bring into cache. */
static int64_t prefetched_entries(const atri_problem *p, const schedule *s) {
    enum { ROW_SHARE = 8 };
    const atri_contraction *c = &s->c;
    int64_t size = (int64_t)atr_type_size(c->given_type), l2 = p->target->l2_bytes;
    bool has_short_rows = c->rank > 1 && atri_x_strides(c).at[c->rank - 2] * size < l2 / ROW_SHARE;
    if (!s->x_item && !(atri_sliding_takes_turns(s) && has_short_rows)) return 0;
    if (s->ring_rows) return prefetches_for_ring(p, s) ? min64(c->axes[0].stride, 2) : 0;
    if (s->band_rows > 1) return min64(c->axes[c->rank - 2].stride, 2);
    if (is_near(p, s)) return 0;
    if (c->rank == 1) return 1;
    const atri_axis *down = &c->axes[c->rank - 2];
    bool kept = (down->taps - 1) * down->dilation < l2 / 2 / (atri_x_strides(c).at[c->rank - 2] * size);
    return down->stride > 1 || !(kept || c->for_filter) ? min64(down->taps, 2) : 1;
}

static void choose_prefetches(const atri_problem *p, schedule *s) {
    const atri_contraction *c = &s->c;
    bool is_thin = !s->x_item && c->groups == 1,
         is_large = atri_y_elements(c) * (double)atr_type_size(c->given_type) > (double)p->target->l2_bytes;
    s->prefetched_entries = prefetched_entries(p, s);
    s->prefetches_y =
        s->prefetched_entries || s->prologue.body || (s->ring_rows && !is_near(p, s)) || (is_thin && is_large);
}

/* Where a block is half of a line, bands must keep each line in L1 for a second round. That pays if a tile's whole
 * pixels would take much of L1 anyway, and come from the last cache: memory is slow at the order in which bands fetch
 * them. With a prologue or a large window, they gain nothing in a network. */
static bool suits_half_lines(const atri_problem *p, const schedule *s) {
    enum { MOST_TAPS = 25 };
    const atri_contraction *c = &s->c;
    if (p->fused.prologue.body || atri_taps(c) > MOST_TAPS) return false;
    const atri_axis *down = &c->axes[c->rank - 2], *along = &s->row.axis;
    int64_t pixel = c->pixel * atri_type_bytes(c->given_type);
    int64_t inputs = down->taps * (ATRI_SLIDING_USUAL_WIDTH + (along->taps - 1) * along->dilation);
    return down->stride == 1 && pixel % (ATRI_PAGE_BYTES / 2) && 2 * inputs * pixel >= p->target->l1_bytes &&
           !fits_l2(p) && fits_last_cache(p);
}

/* Bands pay in a depthwise layer if the rows under the window outgrow L1. With the lines that they prefetch, so many
 * rows fill up to half of it. */
static int64_t band_rows(const atri_problem *p, const schedule *s) {
    enum { FOR_LINES = 4, FOR_HALF_LINES = 3, FOR_QUADS = 2, IN_A_CROWD = 2 };
    const atri_contraction *c = &s->c;
    int64_t size = atri_type_bytes(c->given_type), pixel = c->pixel * size, block = s->block_items * size;
    if (takes_patches(p)) return FOR_HALF_LINES;
    if (c->rank < 2 || s->phases > 1 || s->mode != ATRI_LANES_OUT || s->x_item != 1 || takes_whole_lines(p)) return 1;
    const atri_axis *down = &c->axes[c->rank - 2];
    if (down->taps <= down->stride || atri_density(c) < 1 || pixel <= ATRI_LINE_PAIR) return 1;
    if ((down->taps + 1) * s->row.axis.inputs * pixel <= p->target->l1_bytes) return 1;
    if (takes_quads(p)) return pixel > SHORT_FOR_QUADS && fits_last_cache(p) ? FOR_QUADS : 1;
    if (block == ATRI_LINE_BYTES) return FOR_LINES;
    if (2 * block != ATRI_LINE_BYTES || !suits_half_lines(p, s)) return 1;
    return pixel % (ATRI_PAGE_BYTES / 8) ? FOR_HALF_LINES : IN_A_CROWD;
}

void atri_sliding_suit_caches(const atri_problem *p, schedule *s) {
    s->phases = atri_sliding_phases(p);
    if (takes_stacks(p)) {
        choose_stack(p, s);
        return;
    }
    s->band_rows = band_rows(p, s);
    atri_sliding_take_ring(p, s);
    if (s->band_rows > 1 && !s->ring_rows) { /* under a dilation, the rows that share inputs are that far apart */
        const atri_axis *down = &s->c.axes[s->c.rank - 2];
        s->band_step = down->dilation / gcd64(down->dilation, down->stride);
    }
    /* In phases alone, each pixel is a stream, which the next phase continues. */
    if (s->phases == 1 || s->band_rows > 1) choose_prefetches(p, s);
}

/* Under a stride, neighbouring outputs share few inputs, so width gains little. The tile is then narrowed until its
 * inputs, and those that it prefetches, fit in L1. With held entries it can be half of that. */
static int64_t widest_with_stride(const atri_problem *p, const schedule *s) {
    int64_t narrowest = s->held ? 2 : 4;
    int64_t pixel = s->row.x * (int64_t)atr_type_size(s->c.given_type);
    bool is_far = s->ring_rows ? !!s->prologue.body : s->prefetched_entries;
    if (s->band_rows > 1 || !is_far || !s->x_item || s->row.axis.stride == 1) return ATRI_SLIDING_WIDTH;
    int64_t width = p->target->l1_bytes / 2 / pixel / atri_sliding_entries(s) / s->row.axis.stride;
    return width >= narrowest ? clamp64(width * narrowest / 4, narrowest, ATRI_SLIDING_WIDTH) : ATRI_SLIDING_WIDTH;
}

/* The lines that a depthwise tile reads and writes must leave room in the sets of L1 that they share. Those in a ring
 * do not count. Phases leave prefetching to the hardware, which follows only so many pixels. But below some width, a
 * tile's ends cost more than either. */
static int64_t widest_in_crowd(const atri_problem *p, const schedule *s) {
    enum { NARROWEST = 7, MOST_STREAMS = 50 };
    const atri_axis *a = &s->row.axis;
    bool is_small =
        a->taps <= ATRI_SLIDING_FEW_TAPS && (a->dilation == s->phases || (s->band_step > 1 && s->c.for_filter));
    if (s->x_item != 1 || !(s->ring_rows || is_small)) return ATRI_SLIDING_WIDTH;
    int64_t lines = atri_lines_in_l1(p->target, s->phases * s->row.y * atri_type_bytes(s->c.given_type));
    if (s->ring_rows) return max64(lines, NARROWEST);
    int64_t room = lines * 5 / 8, rows = atri_sliding_entries(s) + s->band_rows - 1;
    if (s->phases > 1) room = min64(room, MOST_STREAMS);
    return max64((room - rows * (a->taps - 1)) / (rows * a->stride + s->band_rows), NARROWEST);
}

int64_t atri_sliding_widest(const atri_problem *p, const schedule *s) {
    enum { PATCH = 4, PATCH_FROM_MEMORY = 3 };
    if (takes_patches(p)) return fits_last_cache(p) ? PATCH : PATCH_FROM_MEMORY;
    return min64(min64(widest_with_stride(p, s), widest_in_crowd(p, s)), ATRI_SLIDING_WIDTH);
}
