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

static void measure(atri_emitter *e, const atri_transform *t, const atri_matrix *m, const line *from, atri_reg channel,
                    const atri_reg *values) {
    atri_ptr at = atri_at(e, from->magnitudes, channel, 1);
    atri_reg before = atri_load(e, at, t->lanes), sum = NULL;
    if (!from->weight) {
        atri_store(e, at, atri_measure(e, at.type, t->norm, before, m->columns, values));
        return;
    }
    atri_matrix points = atri_transposed(m);
    for (int k = 0; k < m->columns; k++)
        sum = add_scaled(e, sum, atri_abs(e, values[k]), atri_largest_in_row(&points, k));
    atri_store(e, at, atri_fma(e, sum, from->weight, before));
}

static bool is_needed(const atri_matrix *m, const line *to, int column) {
    for (int i = to->first; i < to->end; i++)
        if (m->at[i][column] != 0) return true;
    return false;
}

static void apply(atri_emitter *e, const atri_transform *t, atri_matrix m, const line *from, const line *to,
                  atri_reg channel, int count) {
    atr_type type = t->temporary.type;
    atri_reg values[ATRI_MAX_POINTS], results[2];
    for (int k = 0; k < m.columns; k++)
        values[k] =
            from->magnitudes.address || is_needed(&m, to, k)
                ? atri_load_as(e, run_at(e, from, k, channel), type, t->lanes, from->grid->padded ? t->lanes : count)
                : atri_zero(e, type, t->lanes);
    if (from->magnitudes.address) measure(e, t, &m, from, channel, values);
    if (m.rows < m.columns) pair_columns(e, &m, values);
    for (int i = 0; i < m.rows;) {
        bool pair = i + 1 < m.rows && are_mirrored(&m, i);
        double even[ATRI_MAX_POINTS], odd[ATRI_MAX_POINTS];
        for (int k = 0; k < m.columns; k++) {
            even[k] = !pair || m.at[i][k] == m.at[i + 1][k] ? m.at[i][k] : 0;
            odd[k] = m.at[i][k] - even[k];
        }
        scaled a = combine(e, m.columns, even, values, false), b = combine(e, m.columns, odd, values, true);
        for (int k = 0; k <= pair; k++) results[k] = add_scaled(e, a.value, b.value, k ? -b.scale : b.scale);
        for (int k = 0; k <= pair; k++, i++)
            if (i >= to->first && i < to->end)
                atri_store_as(e, run_at(e, to, i, channel), type,
                              results[k] ? results[k] : atri_zero(e, type, t->lanes),
                              to->grid->padded ? t->lanes : count);
    }
}

/* A grid, with the places on some of its axes fixed. */
typedef struct cursor {
    const atri_grid *grid;
    atri_ptr at, magnitudes;
    atri_reg weight, inside;
    int share; /* that the first pass writes */
} cursor;

static cursor move(atri_emitter *e, cursor c, int axis, atri_reg place) {
    atri_reg origin = c.grid->axes[axis].origin;
    if (origin) {
        place = atri_step_by(e, origin, place, c.grid->axes[axis].spacing);
        atri_reg inside = atri_within(e, place, c.grid->axes[axis].limit);
        c.inside = c.inside ? atri_and(e, c.inside, inside) : inside;
    }
    c.at = atri_at(e, c.at, place, c.grid->axes[axis].stride);
    return c;
}

static line line_of(atri_emitter *e, cursor c, int axis, int count) {
    line l = {.grid = c.grid, .magnitudes = c.magnitudes, .weight = c.weight, .end = count};
    for (int i = 0; i < count; i++) {
        cursor place = move(e, c, axis, atri_index(e, i));
        l.at[i] = place.inside ? atri_choose(e, place.inside, place.at, c.grid->outside) : place.at;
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

/* The pass along `axis`, in loops over the other axes from `loop` on. The axes before it are already transformed. */
static void pass(atri_emitter *e, const atri_transform *t, int axis, int loop, cursor from, cursor to,
                 int64_t channels) {
    if (loop == axis) loop++;
    if (loop < t->rank) {
        int64_t count = loop < axis ? t->matrices[loop].rows : t->matrices[loop].columns;
        bool is_shared = !loop && t->share_slabs;
        atri_reg first = is_shared ? atri_times(e, t->share, t->share_slabs) : atri_index(e, 0);
        ATRI_FOR (e, i, first, is_shared ? atri_block_end(e, first, t->share_slabs, count) : atri_index(e, count), 1) {
            cursor next = move(e, from, loop, i);
            if (next.weight) next.weight = atri_mul(e, next.weight, weight_of(e, t, loop, i));
            pass(e, t, axis, loop + 1, next, move(e, to, loop, i), channels);
        }
        return;
    }
    const atri_matrix *m = &t->matrices[axis];
    line sources = line_of(e, from, axis, m->columns), targets = line_of(e, to, axis, m->rows);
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
    line sources = line_of(e, from, loop, count), targets = line_of(e, to, loop, count);
    for (int i = 0; i < count; i++) {
        atri_ptr source = i % 4 ? sources.at[i] : run_at(e, &sources, i, atri_index(e, 0)); /* pixels share lines */
        atri_store(e, targets.at[i], atri_load_as(e, source, to.at.type, t->lanes, channels));
    }
}

void atri_copy_tile(atri_emitter *e, const atri_transform *t, const atri_grid *from, const atri_grid *to,
                    int channels) {
    copy_lines(e, t, 0, (cursor){from, from->base}, (cursor){to, to->base}, channels);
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

static void all_passes(atri_emitter *e, const atri_transform *t, cursor from, const atri_grid *to, int64_t channels) {
    atri_grid between = {t->temporary, .padded = true}; /* a middle pass works in place */
    int64_t size = round_up(channels, t->lanes);
    for (int i = t->rank - 1; i >= 0; i--) {
        between.axes[i].stride = size;
        size *= max64(t->matrices[i].rows, t->matrices[i].columns);
        if (size * (int64_t)atr_type_size(t->temporary.type) % 1024 == 0)
            size += t->lanes; /* avoids aliasing in L1's sets */
    }
    for (int axis = 0; axis < t->rank; axis++) {
        const atri_grid *next = axis == t->rank - 1 ? to : &between;
        if (axis)
            pass(e, t, axis, 0, from, (cursor){next, next->base}, channels);
        else
            first_pass(e, t, from, (cursor){next, next->base}, channels);
        from = (cursor){next, next->base};
    }
}

void atri_emit_transform(atri_emitter *e, const atri_transform *t, const atri_grid *from, const atri_grid *to,
                         int64_t channels) {
    atri_ptr magnitudes = atri_offset(e, to->base, t->matrices[0].rows * to->axes[0].stride);
    atri_reg measures = has_share(e, t, last_share(t));
    ATRI_IF (e, measures) atri_clear(e, magnitudes, channels);
    all_passes(e, t, (cursor){from, from->base, magnitudes}, to, channels);
    ATRI_IF (e, measures) {
        ATRI_FOR (e, channel, atri_index(e, 0), atri_index(e, channels), t->lanes) {
            atri_ptr at = atri_at(e, magnitudes, channel, 1);
            atri_store(e, at, atri_magnitude_point(e, at.type, atri_load(e, at, t->lanes)));
        }
    }
}

void atri_emit_inverse_transform(atri_emitter *e, const atri_transform *t, const atri_grid *from, const atri_grid *to,
                                 int64_t channels, atri_ptr sizes) {
    atri_clear(e, sizes, channels);
    all_passes(e, t, (cursor){from, from->base, sizes, atri_like(atri_zero(e, sizes.type, 0), 1)}, to, channels);
}
