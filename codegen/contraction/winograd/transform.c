/* Separable transforms: one pass for each axis, which multiplies vectors of channels by a small constant matrix. */
#include "codegen/contraction/tile.h"
#include "codegen/contraction/winograd/toom.h"
#include "support/integer.h"

#include <math.h>

/* scale * value, where the multiply is put off, since it can often join an add. A NULL value is zero. */
typedef struct scaled {
    atri_reg value;
    double scale;
} scaled;

static atri_reg add_scaled(atri_emitter *e, atri_reg sum, atri_reg value, double scale) {
    if (!value || scale == 0) return sum;
    if (!sum) return scale == 1 ? value : atri_mul(e, value, atri_like(value, scale));
    if (fabs(scale) == 1) return (scale > 0 ? atri_add : atri_sub)(e, sum, value);
    return atri_fma(e, scale > 0 ? value : atri_neg(e, value), atri_like(value, fabs(scale)), sum);
}

/* The sum of weights[i] * values[i]. If `loosely`, it is left scaled by its last weight, which saves a multiply. */
static scaled combine(atri_emitter *e, int count, const double *weights, const atri_reg *values, bool loosely) {
    int first = -1;
    for (int i = 0; i < count; i++)
        if (weights[i] != 0 && (first < 0 || weights[first] != 1)) first = i;
    if (first < 0) return (scaled){0};
    scaled sum = {.scale = loosely ? weights[first] : 1};
    sum.value = add_scaled(e, NULL, values[first], weights[first] / sum.scale);
    for (int i = 0; i < count; i++)
        if (i != first) sum.value = add_scaled(e, sum.value, values[i], weights[i] / sum.scale);
    return sum;
}

/* Do two lines differ only in some signs? Then they are a sum and a difference of two halves. */
static bool are_mirrored(const atri_matrix *m, int line) {
    int terms = 0;
    for (int k = 0; k < m->columns; k++) {
        if (fabs(m->at[line][k]) != fabs(m->at[line + 1][k])) return false;
        terms += m->at[line][k] != 0;
    }
    return terms > 2;
}

static void pair_columns(atri_emitter *e, atri_matrix *m, atri_reg *values) {
    atri_matrix columns = atri_transposed(m);
    for (int k = 0; k + 1 < m->columns; k++) {
        if (!are_mirrored(&columns, k)) continue;
        atri_reg sum = atri_add(e, values[k], values[k + 1]), difference = atri_sub(e, values[k], values[k + 1]);
        values[k] = sum;
        values[k + 1] = difference;
        for (int i = 0; i < m->rows; i++) {
            bool even = m->at[i][k] == m->at[i][k + 1];
            m->at[i][k + 1] = even ? 0 : m->at[i][k];
            if (!even) m->at[i][k] = 0;
        }
        k++;
    }
}

/* Sets the result of row i, and of the next if it mirrors that. Returns how many it set. */
static int multiply_rows(atri_emitter *e, const atri_transform *t, const atri_matrix *m, int i, const atri_reg *values,
                         atri_reg *results) {
    bool pair = i + 1 < m->rows && are_mirrored(m, i);
    double even[ATRI_MAX_POINTS], odd[ATRI_MAX_POINTS];
    for (int k = 0; k < m->columns; k++) {
        even[k] = !pair || m->at[i][k] == m->at[i + 1][k] ? m->at[i][k] : 0;
        odd[k] = m->at[i][k] - even[k];
    }
    scaled a = combine(e, m->columns, even, values, false), b = combine(e, m->columns, odd, values, true);
    for (int k = 0; k <= pair; k++) {
        atri_reg result = add_scaled(e, a.value, b.value, k ? -b.scale : b.scale);
        results[i + k] = result ? result : atri_zero(e, t->temporary.type, t->lanes);
    }
    return 1 + pair;
}

typedef struct line {
    atri_ptr at[ATRI_MAX_POINTS];
    const atri_grid *grid;
    atri_ptr magnitudes; /* if it has an address, what is loaded from the line is measured into it */
    atri_reg weight;     /* in an inverse transform, the line's weight in that measure */
    int first, end;      /* the places that are written to it */
} line;

static atri_ptr run_at(atri_emitter *e, const line *l, int place, atri_reg channel) {
    atri_ptr at = atri_at(e, l->at[place], channel, 1);
    if (l->grid->ahead) atri_prefetch(e, atri_offset(e, at, l->grid->ahead));
    return at;
}

/* Adds a line's values to the measure so far. Only an inverse transform has a weight. */
static atri_reg measured(atri_emitter *e, const atri_transform *t, const atri_matrix *m, atri_reg weight,
                         atri_reg before, const atri_reg *values) {
    if (!weight) return atri_measure(e, t->temporary.type, t->norm, before, m->columns, values);
    atri_matrix points = atri_transposed(m);
    atri_reg sum = NULL;
    for (int k = 0; k < m->columns; k++)
        sum = add_scaled(e, sum, atri_abs(e, values[k]), atri_largest_in_row(&points, k));
    return atri_fma(e, sum, weight, before);
}

static bool is_needed(const atri_matrix *m, const line *to, int column) {
    for (int i = to->first; i < to->end; i++)
        if (m->at[i][column] != 0) return true;
    return false;
}

static void apply(atri_emitter *e, const atri_transform *t, atri_matrix m, const line *from, const line *to,
                  atri_reg channel, int count) {
    atr_type type = t->temporary.type;
    atri_reg values[ATRI_MAX_POINTS], results[ATRI_MAX_POINTS];
    for (int k = 0; k < m.columns; k++)
        values[k] =
            from->magnitudes.address || is_needed(&m, to, k)
                ? atri_load_as(e, run_at(e, from, k, channel), type, t->lanes, from->grid->padded ? t->lanes : count)
                : atri_zero(e, type, t->lanes);
    if (from->magnitudes.address) {
        atri_ptr at = atri_at(e, from->magnitudes, channel, 1);
        atri_store(e, at, measured(e, t, &m, from->weight, atri_load(e, at, t->lanes), values));
    }
    if (m.rows < m.columns) pair_columns(e, &m, values);
    for (int i = 0, known = 0; i < m.rows; i++) {
        if (i == known) known += multiply_rows(e, t, &m, i, values, results);
        if (i >= to->first && i < to->end)
            atri_store_as(e, run_at(e, to, i, channel), type, results[i], to->grid->padded ? t->lanes : count);
    }
}

/* A grid, with the places on some of its axes fixed. */
typedef struct cursor {
    const atri_grid *grid;
    atri_ptr magnitudes;
    atri_reg weight;
    int share;                      /* that the first pass writes */
    atri_reg offset;                /* from the grid's base, in bytes; it is negative outside the image */
    atri_reg line[ATRI_MAX_POINTS]; /* the further offsets of the places that a pass takes at once */
} cursor;

static atri_reg in_ring(atri_emitter *e, const atri_grid *grid, int axis, atri_reg place) {
    if (!grid->axes[axis].turn) return place;
    int64_t size = grid->axes[axis].limit;
    place = atri_add(e, place, grid->axes[axis].turn);
    return atri_select(e, atri_within(e, place, size), place, atri_plus(e, place, -size));
}

static atri_reg offset_of(atri_emitter *e, const atri_grid *grid, int axis, atri_reg place) {
    const int64_t outside = INT64_MIN / 4; /* it outweighs any other axis, and three of them do not overflow */
    int64_t stride = grid->axes[axis].stride * atri_type_bytes(grid->base.type);
    if (!grid->axes[axis].origin) return atri_times(e, in_ring(e, grid, axis, place), stride);
    place = atri_step_by(e, grid->axes[axis].origin, place, grid->axes[axis].spacing);
    return atri_select(e, atri_within(e, place, grid->axes[axis].limit), atri_times(e, place, stride),
                       atri_index(e, outside));
}

/* For lines of `count` places along an axis. Their offsets are found here, outside the loops over the other axes. */
static cursor along(atri_emitter *e, cursor c, int axis, int count) {
    c.offset = atri_index(e, 0);
    for (int i = 0; i < count; i++) c.line[i] = offset_of(e, c.grid, axis, atri_index(e, i));
    return c;
}

static cursor move(atri_emitter *e, cursor c, int axis, atri_reg place) {
    c.offset = atri_add(e, c.offset, offset_of(e, c.grid, axis, place));
    return c;
}

static line line_of(atri_emitter *e, cursor c, int count) {
    line l = {.grid = c.grid, .magnitudes = c.magnitudes, .weight = c.weight, .end = count};
    atri_ptr base = {c.grid->base.address, ATR_U8};
    bool is_bounded = c.grid->axes[0].origin;
    for (int i = 0; i < count; i++) {
        atri_reg offset = atri_add(e, c.offset, c.line[i]);
        l.at[i] = is_bounded ? atri_at(e, base, offset, 1) : atri_at(e, atri_at(e, base, c.offset, 1), c.line[i], 1);
        l.at[i].type = c.grid->base.type;
        if (is_bounded) l.at[i] = atri_choose(e, atri_compare_to(e, offset, ATR_GE, 0), l.at[i], c.grid->outside);
    }
    return l;
}

/* The largest factor by which a point's value enters a result. */
static atri_reg weight_of(atri_emitter *e, const atri_transform *t, int axis, atri_reg point) {
    atri_matrix points = atri_transposed(&t->matrices[axis]);
    double weights[ATRI_MAX_POINTS];
    for (int k = 0; k < points.rows; k++) weights[k] = atri_largest_in_row(&points, k);
    atri_reg weight = atri_load(e, atri_at(e, atri_table(e, ATR_F64, points.rows, weights), point, 1), 0);
    return atri_cast(e, weight, ATR_F64, t->temporary.type);
}

/* On the last axis, the first place that the temporary does not have yet. */
static atri_reg first_new_place(atri_emitter *e, const atri_transform *t) {
    return t->overlap ? atri_select(e, t->follows, atri_index(e, t->overlap), atri_index(e, 0)) : atri_index(e, 0);
}

/* With an overlap, each place of the ring has magnitudes of its own. */
static atri_ptr magnitudes_at(atri_emitter *e, const atri_transform *t, const atri_grid *ring, atri_ptr all,
                              atri_reg place) {
    int last = t->rank - 1;
    return t->overlap && all.address ? atri_at(e, all, in_ring(e, ring, last, place), ring->axes[last].stride) : all;
}

/* The pass along `axis`, in loops over the other axes from `loop` on. The axes before it are already transformed. */
static void pass(atri_emitter *e, const atri_transform *t, int axis, int loop, cursor from, cursor to,
                 int64_t channels) {
    if (loop == axis) loop++;
    if (loop < t->rank) {
        int64_t count = loop < axis ? t->matrices[loop].rows : t->matrices[loop].columns;
        bool is_shared = !loop && t->share_slabs;
        atri_reg first = is_shared ? atri_times(e, t->share, t->share_slabs) : atri_index(e, 0);
        if (t->overlap && loop == t->rank - 1) first = first_new_place(e, t);
        ATRI_FOR (e, i, first, is_shared ? atri_block_end(e, first, t->share_slabs, count) : atri_index(e, count), 1) {
            cursor next = move(e, from, loop, i);
            if (loop == t->rank - 1) next.magnitudes = magnitudes_at(e, t, to.grid, next.magnitudes, i);
            if (next.weight) next.weight = atri_mul(e, next.weight, weight_of(e, t, loop, i));
            pass(e, t, axis, loop + 1, next, move(e, to, loop, i), channels);
        }
        return;
    }
    const atri_matrix *m = &t->matrices[axis];
    line sources = line_of(e, from, m->columns), targets = line_of(e, to, m->rows);
    if (!axis && t->share_slabs) {
        targets.first = to.share * t->share_slabs;
        targets.end = (int)min64(targets.first + t->share_slabs, m->rows);
    }
    int64_t whole = from.grid->padded && to.grid->padded ? channels : channels / t->lanes * t->lanes;
    ATRI_FOR (e, channel, atri_index(e, 0), atri_index(e, whole), t->lanes)
        apply(e, t, *m, &sources, &targets, channel, t->lanes);
    if (whole < channels) apply(e, t, *m, &sources, &targets, atri_index(e, whole), (int)(channels - whole));
}

static void copy_lines(atri_emitter *e, const atri_transform *t, int loop, cursor from, cursor to, int channels) {
    int count = t->matrices[loop].columns;
    if (loop < t->rank - 1) {
        ATRI_RANGE (e, i, count) copy_lines(e, t, loop + 1, move(e, from, loop, i), move(e, to, loop, i), channels);
        return;
    }
    line sources = line_of(e, from, count), targets = line_of(e, to, count);
    for (int i = 0; i < count; i++) {
        atri_ptr source = i % 4 ? sources.at[i] : run_at(e, &sources, i, atri_index(e, 0)); /* pixels share lines */
        atri_store(e, targets.at[i], atri_load_as(e, source, to.grid->base.type, t->lanes, channels));
    }
}

void atri_copy_tile(atri_emitter *e, const atri_transform *t, const atri_grid *from, const atri_grid *to,
                    int channels) {
    int last = t->rank - 1, count = t->matrices[last].columns;
    copy_lines(e, t, 0, along(e, (cursor){from}, last, count), along(e, (cursor){to}, last, count), channels);
}

static int last_share(const atri_transform *t) {
    return t->share_slabs ? (t->matrices[0].rows - 1) / t->share_slabs : 0;
}

static atri_reg has_share(atri_emitter *e, const atri_transform *t, int share) {
    return atri_compare(e, t->share_slabs ? t->share : atri_index(e, 0), ATR_EQ, atri_index(e, share));
}

/* Each share has code of its own, which loads only what its slabs need. */
static void first_pass(atri_emitter *e, const atri_transform *t, cursor from, cursor to, int64_t channels) {
    for (to.share = last_share(t); to.share >= 0; to.share--) {
        ATRI_IF (e, has_share(e, t, to.share)) pass(e, t, 0, 0, from, to, channels);
        from.magnitudes.address = NULL;
    }
}

/* What lies between two passes. A middle pass works in place. A ring's magnitudes come before it. */
static atri_grid temporary_grid(atri_emitter *e, const atri_transform *t, int64_t channels) {
    int last = t->rank - 1, places = t->matrices[last].columns;
    int64_t size = round_up(channels, t->lanes);
    atri_grid grid = {atri_offset(e, t->temporary, t->overlap ? places * size : 0), .padded = true};
    for (int i = last; i >= 0; i--) {
        grid.axes[i].stride = size;
        size *= max64(t->matrices[i].rows, t->matrices[i].columns);
        if (size * (int64_t)atr_type_size(t->temporary.type) % 1024 == 0)
            size += t->lanes; /* avoids aliasing in L1's sets */
    }
    if (!t->overlap) return grid;
    atri_reg passed = atri_times(e, t->number, places - t->overlap);
    grid.axes[last].turn = atri_take_digit(e, &passed, places);
    grid.axes[last].limit = places;
    return grid;
}

static void all_passes(atri_emitter *e, const atri_transform *t, cursor from, const atri_grid *between,
                       const atri_grid *to, int64_t channels) {
    for (int axis = 0; axis < t->rank; axis++) {
        const atri_grid *next = axis == t->rank - 1 ? to : between;
        cursor sources = along(e, from, axis, t->matrices[axis].columns);
        cursor targets = along(e, (cursor){next}, axis, t->matrices[axis].rows);
        if (axis)
            pass(e, t, axis, 0, sources, targets, channels);
        else
            first_pass(e, t, sources, targets, channels);
        from = (cursor){next};
    }
}

/* ---- In registers: both passes are unrolled, and need no temporary. ---- */

static void multiply_line(atri_emitter *e, const atri_transform *t, int axis, atri_reg *values, atri_reg *results) {
    atri_matrix m = t->matrices[axis];
    if (m.rows < m.columns) pair_columns(e, &m, values);
    for (int i = 0; i < m.rows;) i += multiply_rows(e, t, &m, i, values, results);
}

/* For one vector of channels. Returns the measure of what it loaded. */
static atri_reg transform_vector(atri_emitter *e, const atri_transform *t, const line *from, const line *to,
                                 bool is_inverse, atri_reg channel, int count) {
    atr_type type = t->temporary.type;
    const atri_matrix *down = &t->matrices[0], *across = &t->matrices[1];
    atri_matrix points = atri_transposed(across);
    atri_reg between[ATRI_MAX_POINTS][ATRI_MAX_POINTS], values[ATRI_MAX_POINTS], results[ATRI_MAX_POINTS];
    atri_reg measure = atri_zero(e, type, t->lanes);
    for (int k = 0; k < across->columns; k++) {
        for (int i = 0; i < down->columns; i++)
            values[i] =
                atri_load_as(e, run_at(e, &from[k], i, channel), type, t->lanes, from->grid->padded ? t->lanes : count);
        atri_reg weight = is_inverse ? atri_like(measure, atri_largest_in_row(&points, k)) : NULL;
        measure = measured(e, t, down, weight, measure, values);
        multiply_line(e, t, 0, values, between[k]);
    }
    for (int i = 0; i < down->rows; i++) {
        for (int k = 0; k < across->columns; k++) values[k] = between[k][i];
        multiply_line(e, t, 1, values, results);
        for (int k = 0; k < across->rows; k++)
            atri_store_as(e, run_at(e, &to[i], k, channel), type, results[k], to->grid->padded ? t->lanes : count);
    }
    return measure;
}

static void transform_in_registers(atri_emitter *e, const atri_transform *t, const atri_grid *from, const atri_grid *to,
                                   bool is_inverse, int64_t channels, atri_ptr measures) {
    const atri_matrix *down = &t->matrices[0], *across = &t->matrices[1];
    cursor sources = along(e, (cursor){from}, 0, down->columns), targets = along(e, (cursor){to}, 1, across->rows);
    line columns[ATRI_MAX_POINTS], rows[ATRI_MAX_POINTS];
    for (int k = 0; k < across->columns; k++)
        columns[k] = line_of(e, move(e, sources, 1, atri_index(e, k)), down->columns);
    for (int i = 0; i < down->rows; i++) rows[i] = line_of(e, move(e, targets, 0, atri_index(e, i)), across->rows);
    int64_t whole = channels / t->lanes * t->lanes;
    for (int last = 0; last < 2; last++) {
        ATRI_FOR (e, channel, atri_index(e, last ? whole : 0), atri_index(e, last ? channels : whole), t->lanes) {
            atri_reg measure =
                transform_vector(e, t, columns, rows, is_inverse, channel, (int)(last ? channels - whole : t->lanes));
            atri_store(e, atri_at(e, measures, channel, 1),
                       is_inverse ? measure : atri_magnitude_point(e, measures.type, measure));
        }
    }
}

void atri_emit_transform(atri_emitter *e, const atri_transform *t, const atri_grid *from, const atri_grid *to,
                         int64_t channels) {
    atri_grid between = temporary_grid(e, t, channels);
    atri_ptr point = atri_offset(e, to->base, t->matrices[0].rows * to->axes[0].stride);
    if (t->in_registers) {
        transform_in_registers(e, t, from, to, false, channels, point);
        return;
    }
    atri_ptr magnitudes = t->overlap ? t->temporary : point;
    int places = t->overlap ? t->matrices[t->rank - 1].columns : 1;
    atri_reg measures = has_share(e, t, last_share(t));
    ATRI_IF (e, measures) {
        ATRI_FOR (e, place, first_new_place(e, t), atri_index(e, places), 1)
            atri_clear(e, magnitudes_at(e, t, &between, magnitudes, place), channels);
    }
    all_passes(e, t, (cursor){from, magnitudes}, &between, to, channels);
    ATRI_IF (e, measures) {
        ATRI_FOR (e, channel, atri_index(e, 0), atri_index(e, channels), t->lanes) {
            atri_reg all[ATRI_MAX_POINTS];
            for (int i = 0; i < places; i++)
                all[i] = atri_load(
                    e, atri_at(e, atri_offset(e, magnitudes, i * round_up(channels, t->lanes)), channel, 1), t->lanes);
            atri_reg whole = places > 1 ? atri_measure(e, point.type, t->norm, all[0], places - 1, all + 1) : all[0];
            atri_store(e, atri_at(e, point, channel, 1), atri_magnitude_point(e, point.type, whole));
        }
    }
}

void atri_emit_inverse_transform(atri_emitter *e, const atri_transform *t, const atri_grid *from, const atri_grid *to,
                                 int64_t channels, atri_ptr sizes) {
    if (t->in_registers) {
        transform_in_registers(e, t, from, to, true, channels, sizes);
        return;
    }
    atri_grid between = temporary_grid(e, t, channels);
    atri_clear(e, sizes, channels);
    all_passes(e, t, (cursor){from, sizes, atri_like(atri_zero(e, sizes.type, 0), 1)}, &between, to, channels);
}
