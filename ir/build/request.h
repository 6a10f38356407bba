/* How a public builder function is written. It states its arguments as a request, and atri_build checks them and runs
 * the work, under a trap if the caller is a user. */
#ifndef ATRI_REQUEST_H
#define ATRI_REQUEST_H

#include "ir/build/build.h"

typedef struct atri_request {
    atri_op op;
    const char *name; /* for messages; the default is the op's */
    atr_graph *graph; /* the default is the operands' */
    atr_values operands;
    atr_values more[2]; /* operands that follow those; atri_build joins them on */
    atr_dims dims[3];
    atr_type type;
    int64_t numbers[2];
    double real;
    const atri_attrs *attrs;
    const void *data, *options, *window;
    const atr_graph *const *graphs; /* the bodies, as the caller has them */
    atri_bodies bodies;             /* the caller gives their count, and atri_build copies them in */
} atri_request;

typedef atr_value atri_work(const atri_request *request);

/* The work sees a graph and a name, operands that are in that graph, and lists whose counts are in range. */
atr_value atri_build(atri_work *work, atri_request *request);
#define ATRI_BUILD(work, ...) atri_build(work, &(atri_request){__VA_ARGS__})
#define ATRI_GRAPHS(...)                                                                                               \
    .graphs = (const atr_graph *[]){__VA_ARGS__}, .bodies.count = ATR_COUNT(const atr_graph *, __VA_ARGS__)

/* The request's op on its operands and bodies. Either argument may be NULL. */
atr_value atri_requested(const atri_request *request, const atri_attrs *attrs, const atri_shape *shape);
/* The work that just makes that node, with the request's attributes. */
atri_work atri_plain;

/* atri_read_options, but it fails with the name of the request. */
void atri_request_options(const atri_request *request, void *ours, size_t size, const void *theirs);
/* A `precision` from its options, checked. */
int64_t atri_request_precision(const atri_request *request, int64_t given);
/* The request's window, over `count` axes. */
atri_window atri_request_window(const atri_request *request, int count);
/* The request's atr_conv_options, for images of a rank. */
atri_conv atri_request_conv(const atri_request *request, int rank);
/* The shape of an operand that must not be a tuple. */
const atri_shape *atri_request_tensor(const atri_request *request, int operand);

#endif
