/* Channels-first images, which the kernel transposes itself, a *band* at a time.
 *
 * The transforms need a pixel's channels side by side. So the pixels that a few lines of tiles read are transposed
 * into scratch just before the first of those tiles, and those that they write are transposed out after the last.
 * A band is cut on the last axis but one, and has whole rows. So each channel has one run of it, or in three
 * dimensions one for each place that a tile has on the first axis. */
#include "codegen/contraction/winograd/writer.h"
#include "codegen/loops/access.h"

static int cut_axis(const atri_contraction *c) { return (int)max64(c->rank - 2, 0); }

/* ---- Sizes ---- */

static int64_t tile_places(const schedule *s, const atri_filtering *f, int axis, bool of_x) {
    return (of_x ? f->x.columns : f->y.columns) * atri_winograd_merged_places(s, axis, of_x);
}

static atri_band_size size_of(const schedule *s, const atri_filtering *const *axes, int64_t lines, bool of_x) {
    int cut = cut_axis(&s->c);
    const atri_filtering *f = axes[cut];
    int64_t advance = atri_winograd_advance(s, cut, of_x) * atri_winograd_merged_places(s, cut, of_x);
    int64_t rows = ((lines - 1) * advance + tile_places(s, f, cut, of_x)) * f->spacing;
    const atri_axis *given = &s->given.axes[cut];
    rows = min64(rows, of_x ? given->inputs : given->outputs);
    int64_t row = cut + 1 == s->c.rank ? 1 : of_x ? given[1].inputs : given[1].outputs;
    return (atri_band_size){cut ? tile_places(s, axes[0], 0, of_x) : 1, rows * row};
}

atri_bands atri_plan_bands(const schedule *s, const atri_filtering *const *axes) {
    enum { SHORTEST_RUN = 512 }; /* bytes, over which the hardware's prefetchers get going */
    int cut = cut_axis(&s->c);
    int64_t interleaved = min64(axes[cut]->spacing, s->given.axes[cut].outputs);
    int64_t row_tiles = cut + 1 < s->c.rank ? axes[cut + 1]->tiles : 1, all_lines = axes[cut]->tiles / interleaved;
    int64_t line_bytes = size_of(s, axes, 1, false).pixels * atri_type_bytes(s->c.sum_type);
    int64_t lines = balanced(all_lines, ceil_div(SHORTEST_RUN, line_bytes), 1);
    return (atri_bands){interleaved * row_tiles, lines * interleaved * row_tiles, axes[cut]->tiles * row_tiles,
                        size_of(s, axes, lines, true), size_of(s, axes, lines, false)};
}

/* The elements of a pixel in scratch. */
static int64_t pixel_size(const schedule *s, bool of_x) {
    return round_up(s->task_groups * (of_x ? min64(s->block_in, s->given.in) : min64(s->block_out, s->given.out)),
                    s->c.lanes);
}

/* In three dimensions, the scratch's stride on the first axis. A tile's places, which each have a run, are a dilation
 * apart. */
static int64_t run_stride(const schedule *s, bool of_x) {
    int64_t run = (of_x ? s->bands.x : s->bands.y).pixels * pixel_size(s, of_x);
    return atri_padded_row(ceil_div(run, s->c.axes[0].dilation), s->c.sum_type);
}

int64_t atri_band_elements(const schedule *s, bool of_x) {
    return (of_x ? s->bands.x : s->bands.y).runs * run_stride(s, of_x) * s->c.axes[0].dilation;
}

/* ---- Finding a band ---- */

typedef struct band {
    atri_reg first, end; /* its tiles, of those that the task has */
    atri_grid image;     /* of the first tile, with the origins of its lowest phase */
    atri_reg first_row;
    atri_ptr scratch;
} band;

/* y's merged phases are in reverse order, so its last feature has the first row. */
static atri_grid lowest_phase(const writer *w, bool of_x, atri_reg tile) {
    return atri_image_grid(w, of_x, w->zeros, tile, atri_index(w->e, of_x ? 0 : w->s->c.out - 1));
}

static band band_of(const writer *w, const block *b, bool of_x, atri_reg tile) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    atri_reg sheet = tile, number = atri_take_digit(e, &sheet, s->bands.sheet_tiles);
    atri_reg first = atri_sub(e, tile, atri_take_digit(e, &number, s->bands.tiles));
    atri_reg length = atri_block_size(e, atri_times(e, number, s->bands.tiles), s->bands.tiles, s->bands.sheet_tiles);
    atri_reg task = atri_times(e, b->part, s->task_tiles);
    band it = {atri_greater(e, first, task),
               atri_lesser(e, atri_add(e, first, length), atri_plus(e, task, s->task_tiles))};
    it.image = lowest_phase(w, of_x, it.first);
    it.first_row = atri_greater(e, it.image.axes[cut_axis(&s->c)].origin, atri_index(e, 0));
    it.scratch = atri_scratch(e, of_x ? w->at.x_bands : w->at.y_bands, s->c.sum_type);
    /* Blocks of features take turns on the same tiles, so each keeps a band of its own. */
    if (atri_winograd_task_blocks(s, of_x) > 1)
        it.scratch =
            atri_at(e, it.scratch, atri_div(e, of_x ? b->in : b->out, atri_index(e, of_x ? s->block_in : s->block_out)),
                    atri_band_elements(s, of_x));
    return it;
}

atri_grid atri_tile_grid(const writer *w, const block *b, bool of_x, atri_reg tile, atri_reg feature) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    atri_grid grid = atri_image_grid(w, of_x, image_buffer(e, s, of_x), tile, feature);
    if (!atri_is_planar(&s->c, of_x)) return grid;
    band it = band_of(w, b, of_x, tile);
    int cut = cut_axis(&s->c);
    for (int i = cut; i < s->c.rank; i++) grid.axes[i].stride *= pixel_size(s, of_x);
    grid.base = atri_at(e, it.scratch, it.first_row, -grid.axes[cut].stride);
    if (cut) {
        grid.axes[0].stride = run_stride(s, of_x);
        grid.base = atri_at(e, grid.base, it.image.axes[0].origin, -grid.axes[0].stride);
    }
    grid.outside.type = s->c.sum_type;
    grid.ahead = 0;
    grid.padded = true;
    return grid;
}

/* ---- Transposing ---- */

/* One run of pixels, in both layouts. */
typedef struct run {
    atri_ptr planes, pixels;
    int64_t plane_size, pixel_size;
    atri_reg length;
    bool is_read; /* from the planes */
} run;

/* So many channels of as many pixels as a vector has lanes. */
static void transpose_square(atri_emitter *e, const run *r, int lanes, int channels, atri_reg first) {
    atri_ptr planes = atri_at(e, r->planes, first, 1), pixels = atri_at(e, r->pixels, first, r->pixel_size);
    atr_type type = pixels.type;
    atri_reg vectors[ATRI_MAX_LANES];
    for (int i = 0; i < lanes; i++)
        vectors[i] = !r->is_read    ? atri_load(e, atri_offset(e, pixels, i * r->pixel_size), lanes)
                     : i < channels ? atri_load_as(e, atri_offset(e, planes, i * r->plane_size), type, lanes, lanes)
                                    : atri_zero(e, type, lanes);
    atri_transpose_vectors(e, vectors, lanes, (int)atr_type_size(type));
    for (int i = 0; i < (r->is_read ? lanes : channels); i++)
        atri_store_as(
            e, r->is_read ? atri_offset(e, pixels, i * r->pixel_size) : atri_offset(e, planes, i * r->plane_size), type,
            vectors[i], lanes);
}

static void transpose_pixel(atri_emitter *e, const run *r, int lanes, int channels, atri_reg number) {
    atri_ptr planes = atri_at(e, r->planes, number, 1), pixel = atri_at(e, r->pixels, number, r->pixel_size);
    if (r->is_read)
        atri_store_as(e, pixel, planes.type, atri_load_strided(e, planes, r->plane_size, lanes, channels), lanes);
    else
        atri_store_strided(e, planes, r->plane_size, atri_load_as(e, pixel, planes.type, lanes, lanes), channels);
}

static void transpose_channels(atri_emitter *e, run r, int lanes, atri_reg first, int channels) {
    r.planes = atri_at(e, r.planes, first, r.plane_size);
    r.pixels = atri_at(e, r.pixels, first, 1);
    atri_reg squares = r.length, whole = atri_sub(e, r.length, atri_take_digit(e, &squares, lanes));
    ATRI_FOR (e, i, atri_index(e, 0), whole, lanes) transpose_square(e, &r, lanes, channels, i);
    ATRI_FOR (e, i, whole, r.length, 1) transpose_pixel(e, &r, lanes, channels, i);
}

static void transpose_run(atri_emitter *e, run r, int lanes, int64_t channels) {
    int64_t whole = channels / lanes * lanes;
    ATRI_FOR (e, first, atri_index(e, 0), atri_index(e, whole), lanes) transpose_channels(e, r, lanes, first, lanes);
    if (whole < channels) transpose_channels(e, r, lanes, atri_index(e, whole), (int)(channels - whole));
}

void atri_move_band(const writer *w, const block *b, bool of_x, atri_reg tile) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    if (!atri_is_planar(&s->c, of_x)) return;
    int cut = cut_axis(&s->c);
    bool is_read = of_x || s->c.for_filter;
    band it = band_of(w, b, of_x, tile);
    atri_reg last = atri_plus(e, it.end, -1);
    ATRI_IF (e, atri_compare(e, tile, ATR_EQ, is_read ? it.first : last)) {
        int64_t reach = (tile_places(s, &w->axes[cut], cut, of_x) - 1) * w->axes[cut].spacing + 1;
        int64_t row = it.image.axes[cut].stride;
        atri_reg end = atri_lesser(e, atri_plus(e, lowest_phase(w, of_x, last).axes[cut].origin, reach),
                                   atri_index(e, it.image.axes[cut].limit));
        atri_ptr planes = atri_image_grid(w, of_x, image_buffer(e, s, of_x), tile, of_x ? b->in : b->out).base;
        run r = {atri_at(e, planes, it.first_row, row),
                 it.scratch,
                 of_x ? atri_x_feature_stride(&s->given) : atri_y_feature_stride(&s->given),
                 pixel_size(s, of_x),
                 atri_times(e, atri_greater(e, atri_sub(e, end, it.first_row), atri_index(e, 0)), row),
                 is_read};
        ATRI_RANGE (e, i, (of_x ? s->bands.x : s->bands.y).runs) {
            run one = r;
            if (cut) {
                atri_reg place = atri_step_by(e, it.image.axes[0].origin, i, w->axes[0].spacing);
                one.planes = atri_at(e, r.planes, place, it.image.axes[0].stride);
                one.pixels = atri_at(e, r.pixels, i, w->axes[0].spacing * run_stride(s, of_x));
                one.length = atri_select(e, atri_within(e, place, it.image.axes[0].limit), r.length, atri_index(e, 0));
            }
            transpose_run(e, one, s->c.lanes, s->task_groups * min64(b->channels, of_x ? s->given.in : s->given.out));
        }
    }
}
