/* The op table, and each op's fields. */
#include "ir/attrs.h"

#include "support/error.h"

#include <string.h>

#define FIELD(text, type, member, ...)                                                                                 \
    {.name = (text), .kind = ATRI_FIELD_##type, .offset = offsetof(atri_attrs, member), __VA_ARGS__}
#define BODY(text, place) {.name = (text), .kind = ATRI_FIELD_BODY, .offset = (place)}
#define REQUIRED .optional = false
#define OPTIONAL .optional = true
#define PRECISION(member) FIELD("operand_precision", ENUM, member, OPTIONAL, .words = precisions)
#define FIELDS(list, ...) static const atri_field list##_fields[] = {__VA_ARGS__, {0}}

static const char *const directions[] = {"EQ", "NE", "LT", "LE", "GT", "GE", NULL};
static const char *const orders[] = {"FLOAT", "TOTALORDER", NULL};
static const char *const precisions[] = {"{default,default}", "{highest,highest}", NULL};
static const char *const truths[] = {"false", "true", NULL};
const char *const atri_data_formats[] = {"NWC", "NHWC", "NDHWC", "NCW", "NCHW", "NCDHW", NULL};

static const atri_field none_fields[] = {{0}};
FIELDS(number, FIELD("number", NUMBER, index, REQUIRED));
FIELDS(literal, FIELD("literal", LITERAL, literal, REQUIRED));
FIELDS(iota, FIELD("iota_dimension", INT, index, REQUIRED));
FIELDS(index, FIELD("index", INT, index, REQUIRED));
FIELDS(axes, FIELD("dimensions", DIMS, axes, REQUIRED));
FIELDS(sizes, FIELD("dynamic_slice_sizes", DIMS, sizes, REQUIRED));
FIELDS(slice, FIELD("slice", SLICE, slice, REQUIRED));
FIELDS(pad, FIELD("padding", PAD, pad, OPTIONAL));
FIELDS(compare, FIELD("direction", ENUM, compare.direction, .words = directions),
       FIELD("type", ENUM, compare.total_order, OPTIONAL, .words = orders));
FIELDS(precision, FIELD("exponent_bits", INT, precision.exponent_bits, REQUIRED),
       FIELD("mantissa_bits", INT, precision.mantissa_bits, REQUIRED));
FIELDS(gather, FIELD("offset_dims", DIMS, indexing.window, REQUIRED),
       FIELD("collapsed_slice_dims", DIMS, indexing.collapsed, REQUIRED),
       FIELD("start_index_map", DIMS, indexing.index_map, REQUIRED),
       FIELD("operand_batching_dims", DIMS, indexing.operand_batching, OPTIONAL),
       FIELD("start_indices_batching_dims", DIMS, indexing.index_batching, OPTIONAL),
       FIELD("index_vector_dim", INT, indexing.index_vector_dim, REQUIRED),
       FIELD("slice_sizes", DIMS, indexing.slice_sizes, REQUIRED));
FIELDS(scatter, FIELD("update_window_dims", DIMS, indexing.window, REQUIRED),
       FIELD("inserted_window_dims", DIMS, indexing.collapsed, REQUIRED),
       FIELD("scatter_dims_to_operand_dims", DIMS, indexing.index_map, REQUIRED),
       FIELD("input_batching_dims", DIMS, indexing.operand_batching, OPTIONAL),
       FIELD("scatter_indices_batching_dims", DIMS, indexing.index_batching, OPTIONAL),
       FIELD("index_vector_dim", INT, indexing.index_vector_dim, REQUIRED), BODY("to_apply", 0));
FIELDS(convolution, FIELD("window", WINDOW, convolution.window, OPTIONAL),
       FIELD("dim_labels", LABELS, convolution.labels, REQUIRED),
       FIELD("feature_group_count", INT, convolution.feature_groups, OPTIONAL, .fallback = 1),
       FIELD("batch_group_count", INT, convolution.batch_groups, OPTIONAL, .fallback = 1),
       PRECISION(convolution.precision));
FIELDS(dot, FIELD("lhs_batch_dims", DIMS, dot.lhs_batch, OPTIONAL),
       FIELD("lhs_contracting_dims", DIMS, dot.lhs_contracting, OPTIONAL),
       FIELD("rhs_batch_dims", DIMS, dot.rhs_batch, OPTIONAL),
       FIELD("rhs_contracting_dims", DIMS, dot.rhs_contracting, OPTIONAL), PRECISION(dot.precision));
FIELDS(reduce, FIELD("dimensions", DIMS, axes, REQUIRED), BODY("to_apply", 0));
FIELDS(reduce_window, FIELD("window", WINDOW, window, OPTIONAL), BODY("to_apply", 0));
FIELDS(select_scatter, FIELD("window", WINDOW, window, OPTIONAL), BODY("select", 0), BODY("scatter", 1));
FIELDS(sort, FIELD("dimensions", DIMS, axes, REQUIRED), BODY("to_apply", 0));
FIELDS(top_k, FIELD("k", INT, top_k.k, REQUIRED),
       FIELD("largest", ENUM, top_k.largest, OPTIONAL, .fallback = 1, .words = truths));
FIELDS(call, BODY("to_apply", 0));
FIELDS(loop, BODY("condition", 0), BODY("body", 1));
FIELDS(branches, {.name = "branch_computations", .kind = ATRI_FIELD_BRANCHES});
FIELDS(kernel, FIELD("kernel", POINTER, kernel, REQUIRED));

#define CONV_FIELDS                                                                                                    \
    FIELD("strides", DIMS, conv.strides, OPTIONAL), FIELD("dilations", DIMS, conv.dilations, OPTIONAL),                \
        FIELD("padding", CONV_PADDING, conv.padding, REQUIRED),                                                        \
        FIELD("data_format", ENUM, conv.format, OPTIONAL, .fallback = -1, .words = atri_data_formats),                 \
        PRECISION(conv.precision)
FIELDS(depthwise, CONV_FIELDS);
FIELDS(conv, CONV_FIELDS, FIELD("groups", INT, conv.groups, OPTIONAL, .fallback = 1));

const atri_op_info atri_ops[ATRI_OP_COUNT] = {
#define OP(name, hlo, stablehlo, arity, class, types, fields)                                                          \
    {(hlo) != NULL ? (hlo) : #name, hlo, stablehlo, arity, ATRI_##class, ATRI_##types, fields##_fields},
#include "ir/ops.def"
#undef OP
};

static size_t copy_lists(atr_dims *to, const atr_dims *from, size_t lists) {
    for (size_t i = 0; i < lists; i++) {
        ATRI_REQUIRE(from[i].count >= 0 && from[i].count <= ATR_MAX_RANK,
                     "expected a list of 0 to %d integers, given a count of %d", ATR_MAX_RANK, from[i].count);
        to[i].count = from[i].count;
        memcpy(to[i].at, from[i].at, (size_t)from[i].count * sizeof(int64_t));
    }
    return lists * sizeof(atr_dims);
}

static size_t copy_window(atri_window *to, const atri_window *from) {
    ATRI_ASSERT(from->count >= 0 && from->count <= ATR_MAX_RANK);
    memcpy(to, from, offsetof(atri_window, at) + (size_t)from->count * sizeof(atri_window_axis));
    return sizeof *to;
}

static size_t copy_labels(atri_labels *to, const atri_labels *from) {
    *to = *from;
    for (int64_t i = from->spatial_count; i < ATRI_MAX_SPATIAL; i++)
        to->lhs.spatial[i] = to->rhs.spatial[i] = to->out.spatial[i] = 0;
    return sizeof *to;
}

static size_t copy_conv_padding(atri_conv_padding *to, const atri_conv_padding *from) {
    to->kind = from->kind;
    copy_lists(&to->low, &from->low, 1);
    copy_lists(&to->high, &from->high, 1);
    return sizeof *to;
}

/* Returns the field's size. */
static size_t copy_field(atri_field_kind kind, void *to, const void *from) {
    switch (kind) {
    case ATRI_FIELD_NUMBER:
    case ATRI_FIELD_INT:
    case ATRI_FIELD_ENUM:
    case ATRI_FIELD_LITERAL:
    case ATRI_FIELD_POINTER: memcpy(to, from, sizeof(int64_t)); return sizeof(int64_t);
    case ATRI_FIELD_DIMS: return copy_lists(to, from, 1);
    case ATRI_FIELD_SLICE:
    case ATRI_FIELD_PAD: return copy_lists(to, from, 3);
    case ATRI_FIELD_WINDOW: return copy_window(to, from);
    case ATRI_FIELD_LABELS: return copy_labels(to, from);
    case ATRI_FIELD_CONV_PADDING: return copy_conv_padding(to, from);
    case ATRI_FIELD_BODY:
    case ATRI_FIELD_BRANCHES: break;
    }
    return 0;
}

size_t atri_attrs_copy(atri_op op, atri_attrs *to, const atri_attrs *from) {
    size_t used = 0;
    for (const atri_field *field = atri_ops[op].fields; field->name; field++) {
        if (field->kind == ATRI_FIELD_BODY || field->kind == ATRI_FIELD_BRANCHES) continue;
        size_t at = field->offset, end = at + copy_field(field->kind, (char *)to + at, (const char *)from + at);
        if (end > used) used = end;
    }
    if (op == ATRI_PARAMETER) {
        to->parameter = from->parameter;
        return sizeof to->parameter;
    }
    /* Scatter has no slice_sizes and a depthwise op no groups. Room is kept for those, so that a pass may read the
     * whole struct. */
    if (op == ATRI_SCATTER) return sizeof to->indexing;
    return used && atri_ops[op].class == ATRI_FRONTEND ? sizeof to->conv : used;
}
