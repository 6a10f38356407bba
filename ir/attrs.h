/* Ops and their attributes. One description of each op's fields drives reading, printing, hashing and equality. */
#ifndef ATRI_ATTRS_H
#define ATRI_ATTRS_H

#include "atrous.h"

typedef enum atri_op {
#define OP(name, ...) ATRI_##name,
#include "ir/ops.def"
#undef OP
} atri_op;

enum {
    ATRI_OP_COUNT = ATRI_KERNEL + 1,
    ATRI_MAX_SPATIAL = 10, /* HLO's dim_labels has one digit for each */
};

typedef enum atri_class {
    ATRI_LEAF,
    ATRI_ELEMENTWISE, /* all operands have the result's dims, but for a bitcast between widths */
    ATRI_MOVEMENT,
    ATRI_CONTRACTION,
    ATRI_AGGREGATE, /* combines or orders many elements: reductions, scatters and sorts */
    ATRI_CONTROL,
    ATRI_FRONTEND,
} atri_class;

/* Sets of element types, with bit `1 << type` for each. */
enum {
    ATRI_SIGNED = 1 << ATR_S8 | 1 << ATR_S16 | 1 << ATR_S32 | 1 << ATR_S64,
    ATRI_UNSIGNED = 1 << ATR_U8 | 1 << ATR_U16 | 1 << ATR_U32 | 1 << ATR_U64,
    ATRI_HALF = 1 << ATR_F16 | 1 << ATR_BF16,
    ATRI_FLOAT = ATRI_HALF | 1 << ATR_F32 | 1 << ATR_F64,
    ATRI_INTEGER = ATRI_SIGNED | ATRI_UNSIGNED,
    ATRI_BITS = ATRI_INTEGER | 1 << ATR_PRED,
    ATRI_NUMBER = ATRI_INTEGER | ATRI_FLOAT,
    ATRI_ANY = ATRI_BITS | ATRI_FLOAT,
};

static inline bool atri_is(atr_type type, int set) { return (unsigned)type <= ATR_TUPLE && (set >> type & 1); }

/* Attributes are made of int64_t and lists, so that a field table can describe them. */

typedef struct atri_window_axis {
    int64_t size, stride, low, high, lhs_dilation, rhs_dilation, reversed;
} atri_window_axis;

typedef struct atri_window {
    int64_t count;
    atri_window_axis at[ATR_MAX_RANK];
} atri_window;

/* Where one operand of a convolution keeps its axes. For the rhs, `batch` is the output feature and `feature` is the
 * input feature. So the two `feature` axes of lhs and rhs are contracted, and their `batch` axes are not. */
typedef struct atri_layout {
    int64_t batch, feature, spatial[ATRI_MAX_SPATIAL];
} atri_layout;

typedef struct atri_labels {
    int64_t spatial_count;
    atri_layout lhs, rhs, out;
} atri_labels;

typedef struct atri_convolution {
    atri_window window;
    atri_labels labels;
    int64_t feature_groups, batch_groups;
    int64_t precision; /* ATR_HIGHEST, or 0 */
} atri_convolution;

typedef enum atri_data_format { ATRI_NWC, ATRI_NHWC, ATRI_NDHWC, ATRI_NCW, ATRI_NCHW, ATRI_NCDHW } atri_data_format;
extern const char *const atri_data_formats[]; /* their names */

typedef struct atri_conv_padding {
    int64_t kind;       /* an atr_padding */
    atr_dims low, high; /* empty unless explicit */
} atri_conv_padding;

/* Of the six frontend ops. In a node, each list has one entry for each spatial axis. */
typedef struct atri_conv {
    atr_dims strides, dilations;
    atri_conv_padding padding;
    int64_t format; /* an atri_data_format */
    int64_t precision;
    int64_t groups; /* 0 in a depthwise op */
} atri_conv;

typedef struct atri_dot {
    atr_dims lhs_batch, lhs_contracting, rhs_batch, rhs_contracting;
    int64_t precision;
} atri_dot;

typedef struct atri_slice {
    atr_dims starts, limits, strides;
} atri_slice;

typedef struct atri_pad {
    atr_dims low, high, interior;
} atri_pad;

/* Of gather and scatter; atr_indexing explains the names. */
typedef struct atri_indexing {
    atr_dims window, collapsed, index_map, operand_batching, index_batching;
    int64_t index_vector_dim;
    atr_dims slice_sizes; /* gather alone */
} atri_indexing;

/* A node stores only the member that its op uses. */
typedef union atri_attrs {
    int64_t index;       /* parameter, get-tuple-element; iota's axis */
    const void *literal; /* constant: the elements, row-major */
    atr_dims axes;       /* broadcast, transpose, reverse, reduce; concatenate and sort have one */
    atr_dims sizes;      /* dynamic-slice */
    struct {
        int64_t index, is_fixed; /* only the options fix a parameter, so that has no text */
        int64_t function;        /* if not 0, it keeps the ops of one function apart from the same ops of another */
    } parameter;
    struct {
        int64_t direction, total_order;
    } compare;
    struct {
        int64_t exponent_bits, mantissa_bits;
    } precision;
    struct {
        int64_t k, largest;
    } top_k;
    atri_slice slice;
    atri_pad pad;
    atri_indexing indexing;
    atri_window window; /* reduce-window, select-and-scatter */
    atri_convolution convolution;
    atri_dot dot;
    atri_conv conv;
    const struct atri_kernel *kernel;
} atri_attrs;

typedef enum atri_field_kind {
    ATRI_FIELD_NUMBER,  /* int64_t, written where the operands go */
    ATRI_FIELD_LITERAL, /* likewise */
    ATRI_FIELD_INT,     /* int64_t */
    ATRI_FIELD_ENUM,    /* int64_t, written as one of `words` */
    ATRI_FIELD_DIMS,
    ATRI_FIELD_SLICE,
    ATRI_FIELD_PAD,
    ATRI_FIELD_WINDOW,
    ATRI_FIELD_LABELS,
    ATRI_FIELD_CONV_PADDING,
    ATRI_FIELD_BODY,     /* `offset` is its place among the node's bodies */
    ATRI_FIELD_BRANCHES, /* all of the node's bodies */
    ATRI_FIELD_POINTER,
} atri_field_kind;

typedef struct atri_field {
    const char *name; /* in HLO text */
    atri_field_kind kind;
    size_t offset; /* in atri_attrs */
    bool optional;
    int64_t fallback;         /* of an optional INT or ENUM */
    const char *const *words; /* ends with NULL */
} atri_field;

typedef struct atri_op_info {
    const char *name; /* for messages: the HLO name where there is one */
    const char *hlo, *stablehlo;
    int arity;
    atri_class class;
    int types;
    const atri_field *fields; /* ends with a NULL name */
} atri_op_info;

extern const atri_op_info atri_ops[ATRI_OP_COUNT];

/* Copies the fields that `op` has into zeroed `to`, leaving all else zero. Returns how many bytes of `to` it uses. */
size_t atri_attrs_copy(atri_op op, atri_attrs *to, const atri_attrs *from);

#endif
