/* The evaluator's dots and convolutions. Operands are first widened, into an order that makes the sums plain loops. */
#include "ir/eval/ops.h"

#include "ir/conv.h"

#include <string.h>

/* Which member is used follows the result's type. */
typedef union wide {
    double real;
    uint64_t bits;
} wide;

static bool is_real(const atri_eval_call *call) { return atri_is(atri_type(call->node), ATRI_FLOAT); }

static wide *widened(const atri_eval_call *call, int operand, const atr_dims *order) {
    atr_value x = atri_operand(call->node, operand);
    atr_type type = atri_type(call->node) == ATR_PRED ? ATR_PRED : is_real(call) ? ATR_F64 : ATR_S64;
    const char *elements = atri_eval_transposed(call, operand, order);
    wide *values = ATRI_SCRATCH(call, wide, x->shape->elements);
    for (int64_t i = 0, size = atri_element_size(x); i < x->shape->elements; i++) {
        values[i].bits = 0;
        atri_convert_element(atri_type(x), elements + i * size, type, &values[i]);
    }
    return values;
}

static wide *zeroed_sums(const atri_eval_call *call) {
    int64_t count = call->node->shape->elements;
    return memset(ATRI_SCRATCH(call, wide, count), 0, (size_t)count * sizeof(wide));
}

/* The sums have the result's axes in the given order. */
static void store_sums(const atri_eval_call *call, const wide *sums, const atr_dims *order) {
    const atri_shape *shape = call->node->shape;
    atr_dims dims = atri_dims_pick(&shape->dims, order), strides = atri_dims_strides(&shape->dims);
    strides = atri_dims_pick(&strides, order);
    int64_t size = atri_element_size(call->node);
    ATRI_EACH_INDEX (index, &dims)
        atri_convert_element(is_real(call) ? ATR_F64 : ATR_S64, sums++, shape->type,
                             call->out[0] + atri_index_offset(index, &strides) * size);
}

static inline void add_scaled(bool real, wide *restrict sums, wide scale, const wide *restrict row, int64_t count) {
    if (real)
        for (int64_t i = 0; i < count; i++) sums[i].real += scale.real * row[i].real;
    else
        for (int64_t i = 0; i < count; i++) sums[i].bits += scale.bits * row[i].bits;
}

static int64_t extent(atr_value x, const atr_dims *axes) { return atri_dims_across(&x->shape->dims, axes); }

void atri_eval_dot(const atri_eval_call *call) {
    const atri_dot *dot = &call->node->attrs->dot;
    atr_value lhs = atri_operand(call->node, 0), rhs = atri_operand(call->node, 1);
    atr_dims lhs_free = atri_dims_neither(&dot->lhs_batch, &dot->lhs_contracting, atri_rank(lhs));
    atr_dims rhs_free = atri_dims_neither(&dot->rhs_batch, &dot->rhs_contracting, atri_rank(rhs));
    atr_dims lhs_order = atri_dims_join(atri_dims_join(dot->lhs_batch, lhs_free), dot->lhs_contracting);
    atr_dims rhs_order = atri_dims_join(atri_dims_join(dot->rhs_batch, dot->rhs_contracting), rhs_free);
    int64_t batch = extent(lhs, &dot->lhs_batch), depth = extent(lhs, &dot->lhs_contracting);
    int64_t rows = extent(lhs, &lhs_free), columns = extent(rhs, &rhs_free);

    const wide *a = widened(call, 0, &lhs_order), *b = widened(call, 1, &rhs_order);
    wide *sums = zeroed_sums(call);
    bool real = is_real(call);
    for (int64_t row = 0; row < batch * rows; row++) {
        const wide *matrix = b + row / rows * depth * columns;
        for (int64_t k = 0; k < depth; k++)
            add_scaled(real, sums + row * columns, a[row * depth + k], matrix + k * columns, columns);
    }
    atr_dims order = atri_dims_range(0, atri_rank(call->node));
    store_sums(call, sums, &order);
}

/* A convolution is the sum of the products x[n, source, i] * w[tap, i, o] into y[n, position, o]. Its gradients go
 * through the same triples, and sum the products of the other two into x or into w. */
typedef enum role { X, W, Y } role;

typedef struct layer {
    role unknown;
    bool real;
    wide *data[3];
    int64_t groups, inputs, outputs; /* the last two are of one group */
    int64_t x_group_stride;
} layer;

/* For one image, position and tap. */
static void add_products(const layer *l, wide *x, wide *w, wide *y) {
    int64_t outputs = l->outputs, row_stride = l->groups * outputs;
    for (int64_t g = 0; g < l->groups; g++, x += l->x_group_stride, w += outputs, y += outputs)
        for (int64_t i = 0; i < l->inputs; i++) {
            wide *row = w + i * row_stride;
            if (l->unknown == Y) {
                add_scaled(l->real, y, x[i], row, outputs);
            } else if (l->unknown == W) {
                add_scaled(l->real, row, x[i], y, outputs);
            } else {
                double sum = 0;
                for (int64_t o = 0; o < outputs; o++) sum += row[o].real * y[o].real;
                x[i].real += sum;
            }
        }
}

static role unknown_of(atri_op op) {
    if (op == ATRI_CONV_INPUT || op == ATRI_DEPTHWISE_INPUT) return X;
    return op == ATRI_CONV_FILTER || op == ATRI_DEPTHWISE_FILTER ? W : Y;
}

static atr_dims spatial_axes(const atri_layout *layout, int64_t count) {
    atr_dims axes = {0};
    for (int i = 0; i < count; i++) atri_dims_push(&axes, layout->spatial[i]);
    return axes;
}

/* Puts the tensors in the orders above, and returns the order of the unknown one. */
static atr_dims arrange(const atri_eval_call *call, const atri_labels *labels, layer *l, atr_value tensors[3]) {
    const atri_layout *layouts[] = {&labels->lhs, &labels->rhs, &labels->out};
    atr_dims orders[3];
    for (int r = X, operand = 0; r <= Y; r++) {
        const atri_layout *layout = layouts[r];
        atr_dims spatial = spatial_axes(layout, labels->spatial_count);
        orders[r] = r == W
                        ? atri_dims_join(spatial, ATR_DIMS(layout->feature, layout->batch))
                        : atri_dims_join(atri_dims_join(ATR_DIMS(layout->batch), spatial), ATR_DIMS(layout->feature));
        tensors[r] = r == (int)l->unknown ? call->node : atri_operand(call->node, operand);
        l->data[r] = r == (int)l->unknown ? zeroed_sums(call) : widened(call, operand++, &orders[r]);
    }
    return orders[l->unknown];
}

static atr_dims spatial_dims(atr_value x, const atri_layout *layout, int64_t count) {
    atr_dims axes = spatial_axes(layout, count);
    return atri_dims_pick(&x->shape->dims, &axes);
}

static void convolve(const atri_convolution *c, bool depthwise, layer *l, const atr_value tensors[3]) {
    const atri_labels *labels = &c->labels;
    atr_dims sources = spatial_dims(tensors[X], &labels->lhs, labels->spatial_count);
    atr_dims taps = spatial_dims(tensors[W], &labels->rhs, labels->spatial_count);
    atr_dims positions = spatial_dims(tensors[Y], &labels->out, labels->spatial_count);
    int64_t x_features = atri_dim(tensors[X], labels->lhs.feature), x_image = atri_dims_product(&sources) * x_features;
    int64_t y_features = atri_dim(tensors[Y], labels->out.feature), batch = atri_dim(tensors[Y], labels->out.batch);
    /* A depthwise filter [tap, c, m] has the bytes of [tap, 1, c * m] with a group for each c. */
    int64_t feature_groups = depthwise ? x_features : c->feature_groups;
    l->groups = feature_groups * c->batch_groups;
    l->inputs = x_features / feature_groups;
    l->outputs = y_features / l->groups;
    l->x_group_stride = c->batch_groups > 1 ? batch * x_image : l->inputs;

    wide *y = l->data[Y];
    for (int64_t n = 0; n < batch; n++)
        ATRI_EACH_INDEX (position, &positions) {
            wide *w = l->data[W];
            ATRI_EACH_INDEX (tap, &taps) {
                int64_t source = atri_window_source(&c->window, &sources, position, tap);
                if (source >= 0) add_products(l, l->data[X] + n * x_image + source * x_features, w, y);
                w += l->inputs * y_features;
            }
            y += y_features;
        }
}

void atri_eval_convolution(const atri_eval_call *call) {
    atr_value node = call->node, tensors[3];
    atri_convolution c = node->op == ATRI_CONVOLUTION ? node->attrs->convolution : atri_forward_convolution(node);
    layer l = {.unknown = unknown_of(node->op), .real = is_real(call)};
    atr_dims order = arrange(call, &c.labels, &l, tensors);
    if (atri_operand(node, 0)->shape->elements && atri_operand(node, 1)->shape->elements)
        convolve(&c, atri_is_depthwise(node->op), &l, tensors);
    store_sums(call, l.data[l.unknown], &order);
}
