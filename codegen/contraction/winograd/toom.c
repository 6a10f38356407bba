/* The matrices of Toom-Cook's algorithm: a correlation of r taps gives m outputs from m + r - 1 products.
 *
 * A stride splits an axis into one such correlation for each phase of the taps, and an lhs dilation into one for each
 * phase of the outputs. Their points are simply listed one after the other. A dilation interleaves tiles. */
#include "codegen/contraction/winograd/toom.h"

#include "support/integer.h"

#include <math.h>

/* The finite points, for each count of points. Pairs are adjacent, so that transforms can share their even and odd
 * halves. They are short fractions near those that make atri_noise least: for six, 1 and 2 would double it. */
static const double points[ATRI_MAX_ORDER + 1][ATRI_MAX_ORDER - 1] = {
    [2] = {0},
    [3] = {1, -1},
    [4] = {1, -1, 0},
    [5] = {0.75, -0.75, 0, 1.75},
    [6] = {0.625, -0.625, 1.5, -1.5, 0},
    [7] = {0.3125, -0.3125, 0.875, -0.875, 1.625, -1.625},
    [8] = {0.5, -0.5, 1, -1, 2, -2, 0},
    [9] = {0.25, -0.25, 0.6875, -0.6875, 1.125, -1.125, 2.0625, -2.0625},
    [10] = {0.4375, -0.4375, 0.8125, -0.8125, 1.25, -1.25, 2.1875, -2.1875, 0},
    [11] = {0.1875, -0.1875, 0.625, -0.625, 0.9375, -0.9375, 1.25, -1.25, 2.4375, -2.4375},
    [12] = {0.375, -0.375, 0.75, -0.75, 1, -1, 1.375, -1.375, 2.5, -2.5, 0},
};

/* Every `step`-th, from `first` on. */
typedef struct series {
    int64_t first, step, count;
} series;

static double *entry(atri_matrix *m, int row, series s, int64_t i) { return &m->at[row][s.first + i * s.step]; }

static void add_point(atri_filtering *f, int k, series inputs, series taps, series outputs) {
    int row = f->x.rows++, order = (int)inputs.count, degree = 0;
    const double *at = points[order];
    double polynomial[ATRI_MAX_ORDER + 1] = {1},
                                       value = 1; /* the product of (x - a) over the other points, and it at ours */
    for (int other = 0; other < order - 1; other++) {
        if (other == k) continue;
        for (int i = ++degree; i >= 0; i--) polynomial[i] = (i ? polynomial[i - 1] : 0) - at[other] * polynomial[i];
        if (k < order - 1) value *= at[k] - at[other];
    }
    for (int i = 0; i < order; i++) *entry(&f->x, row, inputs, i) = polynomial[i];
    if (k == order - 1) { /* the point at infinity */
        *entry(&f->w, row, taps, taps.count - 1) = *entry(&f->y, row, outputs, outputs.count - 1) = 1;
        return;
    }
    double power = 1;
    for (int i = 0; i < order; i++) {
        if (i < taps.count) *entry(&f->w, row, taps, i) = power / value;
        if (i < outputs.count) *entry(&f->y, row, outputs, i) = power;
        power *= at[k];
    }
}

static bool add_correlation(atri_filtering *f, series inputs, series taps, series outputs) {
    if (taps.count <= 0) return true;
    inputs.count = taps.count + outputs.count - 1;
    int64_t columns = inputs.first + (inputs.count - 1) * inputs.step + 1;
    bool plain = taps.count == 1 || outputs.count == 1;
    if (f->x.rows + inputs.count > ATRI_MAX_POINTS || columns > ATRI_MAX_POINTS ||
        (!plain && inputs.count > ATRI_MAX_ORDER))
        return false;
    f->x.columns = (int)max64(f->x.columns, columns);
    if (!plain) f->order = (int)max64(f->order, inputs.count);
    for (int k = 0; k < inputs.count; k++) {
        if (!plain) {
            add_point(f, k, inputs, taps, outputs);
            continue;
        }
        int row = f->x.rows++;
        *entry(&f->x, row, inputs, k) = 1;
        *entry(&f->w, row, taps, taps.count > 1 ? k : 0) = *entry(&f->y, row, outputs, outputs.count > 1 ? k : 0) = 1;
    }
    return true;
}

bool atri_filtering_for(const atri_axis *axis, int outputs, atri_filtering *f) {
    int64_t stride = axis->stride, lhs_dilation = axis->lhs_dilation, taps = axis->taps;
    if ((stride > 1) + (lhs_dilation > 1) + (axis->dilation > 1) > 1 || outputs % lhs_dilation ||
        taps > ATRI_MAX_POINTS)
        return false;
    *f = (atri_filtering){.spacing = axis->dilation};
    f->first_input = ceil_div(-axis->low, lhs_dilation);
    f->tiles = ceil_div(ceil_div(axis->outputs, f->spacing), outputs) * min64(f->spacing, axis->outputs);
    for (int64_t phase = 0; lhs_dilation == 1 && phase < min64(stride, taps); phase++) {
        series some_taps = {phase, stride, ceil_div(taps - phase, stride)};
        if (!add_correlation(f, (series){phase, stride}, some_taps, (series){0, 1, outputs})) return false;
    }
    for (int64_t phase = 0; lhs_dilation > 1 && phase < lhs_dilation; phase++) {
        int64_t tap = floor_mod(axis->low - phase, lhs_dilation),
                input = (phase + tap - axis->low) / lhs_dilation - f->first_input;
        series some_taps = {tap, lhs_dilation, ceil_div(taps - tap, lhs_dilation)};
        if (!add_correlation(f, (series){input, 1}, some_taps, (series){phase, lhs_dilation, outputs / lhs_dilation}))
            return false;
    }
    f->w.rows = f->y.rows = f->x.rows;
    f->w.columns = (int)taps;
    f->y.columns = outputs;
    f->terms = (int)ceil_div(taps, lhs_dilation);
    return true;
}

atri_matrix atri_transposed(const atri_matrix *matrix) {
    atri_matrix transposed = {matrix->columns, matrix->rows};
    for (int i = 0; i < matrix->rows; i++)
        for (int k = 0; k < matrix->columns; k++) transposed.at[k][i] = matrix->at[i][k];
    return transposed;
}

double atri_largest_in_row(const atri_matrix *matrix, int row) {
    double largest = 0;
    for (int k = 0; k < matrix->columns; k++) largest = fmax(largest, fabs(matrix->at[row][k]));
    return largest;
}

/* The errors at different points are independent, so their squares add up. */
double atri_error_growth(const atri_filtering *f) {
    double growth = 0;
    for (int point = 0; point < f->x.rows; point++) {
        double x = 0;
        for (int k = 0; k < f->x.columns; k++) x += fabs(f->x.at[point][k]);
        growth = hypot(growth, x * atri_largest_in_row(&f->w, point) * atri_largest_in_row(&f->y, point));
    }
    return growth;
}

static double squared_norm(const atri_matrix *matrix, int row) {
    double sum = 0;
    for (int k = 0; k < matrix->columns; k++) sum += matrix->at[row][k] * matrix->at[row][k];
    return sum;
}

/* A point's product errs in proportion to the norms of its operands' rows, and a result weighs those errors. */
double atri_noise(const atri_filtering *f) {
    double worst = 0;
    for (int output = 0; output < f->y.columns; output++) {
        double variance = 0;
        for (int p = 0; p < f->x.rows; p++)
            variance += squared_norm(&f->x, p) * squared_norm(&f->w, p) * f->y.at[p][output] * f->y.at[p][output];
        worst = fmax(worst, variance);
    }
    return sqrt(worst / f->terms);
}
