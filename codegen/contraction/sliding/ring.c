/* The sliding kernel's ring: a copy in scratch of the rows of x that are under the window. It has two uses.
 *
 * A prologue is applied on the way in, once for each element.
 *
 * And a tile reads one line of each of its pixels. If those are a multiple of a large power of two apart, the lines
 * crowd a few sets of L1: few of them are fetched at once, and they are gone before the next block of lanes comes for
 * its part. In the ring, a gap of one line lies between them.
 *
 * Rows that are too long for L2 are taken in *strips* of tiles, each from the task's first row to its last. */
#include "codegen/contraction/sliding/writer.h"
#include "runtime/tasks.h"

/* Those under so many outputs, at most. */
static int64_t inputs_under(const atri_axis *a, int64_t outputs) {
    int64_t span = (outputs - 1) * a->stride + (a->taps - 1) * a->dilation;
    return min64(ceil_div(span, a->lhs_dilation) + 1, a->inputs);
}

static int64_t window_rows(const atri_contraction *c) { return c->rank > 1 ? inputs_under(&c->axes[0], 1) : 1; }

/* The outputs of the narrowest strip, which copies at most a quarter more than its share. */
static int64_t narrowest_strip(const atri_axis *a) {
    return min64(max64(4 * (a->taps - 1) * a->dilation / a->stride, ATRI_SLIDING_WIDTH), a->outputs);
}

static bool has_room(const atri_problem *p, int64_t bytes) {
    const atri_contraction *c = &p->c;
    if (c->rank > 2) return false;
    const atri_axis *row = &c->axes[c->rank - 1];
    return window_rows(c) * inputs_under(row, narrowest_strip(row)) <=
           bytes / (c->pixel * atri_type_bytes(c->given_type));
}

/* The products that an element of x takes part in, on average. */
static double uses_of_x(const atri_contraction *c) {
    return atri_flops(c) / 2 / atri_x_elements(c) * atri_unpadded_products(c);
}

/* Do a tile's lines outnumber the places that L1 has for them? */
static bool overflows_sets(const atri_problem *p, int64_t rows, int64_t phases) {
    const atri_contraction *c = &p->c;
    const atri_axis *row = &c->axes[c->rank - 1];
    int64_t width = min64(ceil_div(row->outputs, phases), ATRI_SLIDING_USUAL_WIDTH);
    int64_t count = rows * ceil_div(inputs_under(row, (width - 1) * phases + 1), phases) + width;
    return count > atri_lines_in_l1(p->target, phases * c->pixel * atri_type_bytes(c->given_type));
}

/* A copy costs about as much as a few products. With a small window it pays only in the worst crowds, and sooner for w,
 * whose tiles are wider. With a larger one, it pays as soon as a tile loses lines that the next block needs. */
bool atri_sliding_spreads_pixels(const atri_problem *p) {
    enum { SHORT_ROW = 12 };
    const double few_uses = 3.9;
    const atri_contraction *c = &p->c;
    if (atri_sliding_bears_crowds(p)) return false;
    if (c->groups == 1 || !has_room(p, ATRI_LAST_CACHE_IN_L2S / 2 * p->target->l2_bytes)) return false;
    const atri_axis *row = &c->axes[c->rank - 1];
    int64_t size = atri_type_bytes(c->given_type), phases = atri_sliding_phases(p);
    int64_t rows = c->rank > 1 ? min64(ceil_div(c->axes[0].taps, c->axes[0].lhs_dilation), c->axes[0].inputs) : 1;
    if (!overflows_sets(p, rows, phases)) return false;
    if (rows == 1 && row->taps <= (c->for_filter ? ATRI_SLIDING_FEW_TAPS : SHORT_ROW)) return false;
    bool is_small = c->in == 1 && row->taps <= ATRI_SLIDING_FEW_TAPS;
    if (uses_of_x(c) < few_uses / (is_small ? 2 : 1)) return false;

    int64_t crowding = gcd64(phases * c->pixel * size, ATRI_PAGE_BYTES),
            worst = ATRI_PAGE_BYTES / (c->for_filter ? 2 : 1);
    if (is_small) return crowding >= worst * row->stride * row->lhs_dilation;
    if (c->in == 1)
        return c->lanes * size >= ATRI_LINE_BYTES ? crowding >= ATRI_PAGE_BYTES / 2 : crowding > ATRI_LINE_PAIR;
    if (2 * max64(c->in, c->out) <= c->lanes) return crowding >= worst / 2; /* each in feature reads the lines again */
    /* Groups take turns at whole rows, or in a ring at a strip. */
    return crowding >= worst || rows * row->inputs * c->pixel * size > p->target->l2_bytes;
}

/* The input that is nearest to a tap. */
static int64_t input_at(const atri_axis *a, int64_t output, int64_t tap) {
    return clamp64((output * a->stride + tap * a->dilation - a->low) / a->lhs_dilation, 0, a->inputs - 1);
}

/* A band lists all of its rows before it reads any, so no two of them may share a slot. One that starts near the bottom
 * of an image runs on into the next images. */
static int64_t rows_in_ring(const schedule *s) {
    if (s->c.rank == 1) return 1;
    const atri_axis *a = &s->c.axes[0];
    int64_t rows = inputs_under(a, s->band_rows);
    for (int64_t first = max64(a->outputs - s->band_rows + 1, 0); first < a->outputs; first++) {
        int64_t last = first + s->band_rows - 1;
        int64_t bottom = last / a->outputs * a->inputs + input_at(a, last % a->outputs, a->taps - 1);
        rows = max64(rows, bottom - input_at(a, first, 0) + 1);
    }
    return rows;
}

void atri_sliding_take_ring(const atri_problem *p, schedule *s) {
    const atri_contraction *c = &s->c;
    const atri_prologue *prologue = &p->fused.prologue;
    const atri_axis *row = &s->row.axis;
    int64_t size = atri_type_bytes(c->given_type), room = p->target->l2_bytes / 2;
    bool spreads = atri_sliding_spreads_pixels(p);
    bool takes_prologue =
        s->mode == ATRI_LANES_OUT && s->x_item && !prologue->operand && prologue->channels == c->pixel;
    if (takes_prologue && (spreads || has_room(p, room))) s->prologue = *prologue;
    if (!spreads && !s->prologue.body) return;
    while (s->band_rows > 1 && rows_in_ring(s) > room / (row->inputs * c->pixel * size)) s->band_rows--;
    s->ring_rows = rows_in_ring(s);
    if (s->phases * c->pixel * size % (2 * ATRI_LINE_PAIR) == 0) s->gap = ATRI_LINE_BYTES / size;
    int64_t inputs = room / (s->ring_rows * c->pixel * size), halo = inputs_under(row, 1) - 1;
    int64_t outputs = max64((inputs - halo) * row->lhs_dilation / row->stride, narrowest_strip(row));
    s->strip_outputs = inputs < row->inputs ? outputs : row->outputs;
}

int64_t atri_sliding_strip_tiles(const schedule *s) {
    if (!s->ring_rows) return s->task_tiles;
    return balanced(s->task_tiles, ceil_div(s->strip_outputs, atri_sliding_stretch(s)), 1);
}

static int64_t strip_inputs(const schedule *s) {
    return inputs_under(&s->row.axis, atri_sliding_strip_tiles(s) * atri_sliding_stretch(s));
}

static int64_t row_size(const schedule *s) { return atri_sliding_x_offset(s, round_up(strip_inputs(s), s->phases)); }

int64_t atri_sliding_ring_size(const schedule *s) { return s->ring_rows * row_size(s); }

/* Each strip of each task fills the whole ring to start with. Without a prologue, one copy of x is not counted: it is
 * the price of the crowd, which the other strategies pay too. */
double atri_sliding_ring_cycles(const atri_problem *p, const schedule *s) {
    const atri_contraction *c = &s->c;
    if (!s->ring_rows) return 0;
    int64_t rows = c->batch * atri_inputs(c) / s->row.axis.inputs;
    int64_t again = c->rank > 1 ? max64(s->ring_rows - s->band_rows * c->axes[0].stride, 0) : 0;
    rows += ceil_div(atri_sliding_rows(s), s->task_rows) * again;
    rows = min64(rows, atri_sliding_rows(s) * atri_sliding_entries(s));
    int64_t pixels = rows * ceil_div(atri_sliding_tiles(s), atri_sliding_strip_tiles(s)) * strip_inputs(s);
    if (!s->prologue.body) pixels = max64(pixels - c->batch * atri_inputs(c), 0);
    return (double)(pixels * ceil_div(c->pixel, c->lanes)) *
           (p->target->rates->copy + atri_prologue_cycles(&s->prologue));
}

/* ---- In the kernel ---- */

void atri_start_ring(writer *w, atri_reg first_tile) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    atri_reg input =
        atri_step_by(e, atri_index(e, atri_first_input(&s->row.axis, 0)), first_tile, atri_sliding_advance(s));
    w->first_input = atri_greater(e, input, atri_index(e, 0));
    w->ring_tags = atri_stack(e, ATR_S64, s->ring_rows);
    ATRI_RANGE (e, i, s->ring_rows) atri_store(e, atri_at(e, w->ring_tags, i, 1), atri_index(e, -1));
}

/* Where an input lies in a row with gaps. */
static atri_reg place_of(const writer *w, atri_reg input) {
    const schedule *s = w->s;
    atri_reg gaps = atri_plus(w->e, input, -atri_first_input(&s->row.axis, 0));
    atri_take_digit(w->e, &gaps, s->phases);
    return atri_step_by(w->e, atri_times(w->e, input, s->row.x), gaps, s->gap);
}

/* Takes in the task's features of the strip's part of one row. The rows come in order, so this is x's stream from
 * memory. A plain copy is so regular that it needs no prefetches. */
static void fill_row(const writer *w, atri_ptr from, atri_ptr to) {
    enum { DISTANCE = 4096 };
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    int64_t element = atri_type_bytes(from.type), pixels = s->prologue.body ? ATRI_PROLOGUE_PIXELS : 1;
    int64_t lanes = s->prologue.body ? s->c.lanes : ATRI_LINE_BYTES / element;
    int64_t whole = s->c.pixel / lanes * lanes, size = s->block_items * s->x_item;
    atri_reg start = atri_step_by(e, atri_times(e, w->first_block, size), w->first_group, s->c.in);
    atri_reg stop = s->x_item ? atri_times(e, w->end_block, size)
                              : atri_plus(e, start, s->task_groups ? s->task_groups * s->c.in : whole);
    atri_reg bounds[2][2] = {{atri_and(e, start, atri_index(e, -lanes)), atri_lesser(e, stop, atri_index(e, whole))},
                             {atri_index(e, whole), atri_index(e, s->c.pixel)}};
    atri_reg end = atri_lesser(e, atri_plus(e, w->first_input, strip_inputs(s)), atri_index(e, s->row.axis.inputs));
    ATRI_FOR (e, first, w->first_input, end, pixels) {
        atri_reg next = atri_plus(e, first, pixels);
        for (int last = 0; last < 1 + (whole < s->c.pixel); last++) {
            ATRI_FOR (e, channel, bounds[last][0], bounds[last][1], lanes) {
                int count = (int)(last ? s->c.pixel - whole : lanes);
                atri_loader loader = atri_loader_for(e, &s->prologue, channel, (int)lanes, count);
                ATRI_FOR (e, pixel, first, pixels > 1 ? atri_lesser(e, next, end) : next, 1) {
                    atri_ptr at = atri_at(e, atri_at(e, from, channel, 1), pixel, s->c.pixel);
                    if (loader.body)
                        atri_prefetch(e, atri_offset(e, at, round_up(DISTANCE / element, pixels * s->c.pixel)));
                    atri_store_first(e, atri_at(e, atri_at(e, to, channel, 1), place_of(w, pixel), 1),
                                     atri_load_operand(e, loader, at, from.type), count);
                }
            }
        }
    }
}

atri_reg atri_load_into_ring(const writer *w, atri_reg offset) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    atri_reg row = offset, feature = atri_take_digit(e, &row, s->row.axis.inputs * s->c.pixel);
    atri_reg slot = atri_binary(e, ATRI_MODULO_UNSIGNED, row, atri_index(e, s->ring_rows));
    atri_reg place = atri_sub(e, atri_times(e, slot, row_size(s)), place_of(w, w->first_input));
    atri_ptr tag = atri_at(e, w->ring_tags, slot, 1),
             from = atri_at(e, atri_buffer(e, 0, s->c.given_type), row, s->row.axis.inputs * s->c.pixel);
    ATRI_IF (e, atri_compare(e, atri_load(e, tag, 0), ATR_NE, row)) {
        atri_store(e, tag, row);
        fill_row(w, from, atri_at(e, atri_scratch(e, atri_sliding_ring_offset(s), from.type), place, 1));
    }
    return atri_add(e, place, feature);
}
