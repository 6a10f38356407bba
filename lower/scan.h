/* Scans, such as a cumulative sum. XLA's ops have only one way to write them: a reduce-window whose window reaches from
 * each element to one end of an axis. Run as it is written, that takes quadratic time. */
#ifndef ATRI_SCAN_OP_H
#define ATRI_SCAN_OP_H

#include "ir/graph.h"

/* result[o, i, j] = init + x[o, 0, j] + ... + x[o, i, j], where + is the body, which is taken to be associative. */
typedef struct atri_scan {
    atr_value node;
    int axis;
    bool backward;
    atr_value init;            /* a constant */
    const atri_function *body; /* with its parameters swapped if the scan runs backward */
} atri_scan;

/* False for any other node, and for a scan so short that its window is as fast. */
bool atri_match_scan(atr_value node, atri_scan *scan);
/* A body of the node's, as the scan applies it. */
const atri_function *atri_scan_body(const atri_scan *scan, const atri_function *body);
/* Between a tensor of the node's dims and one of [o, i, j], in which the scan runs forward along i. */
atr_value atri_to_scan_order(const atri_scan *scan, atr_value x);
atr_value atri_from_scan_order(const atri_scan *scan, atr_value y);
/* x[:, start:limit:stride, :] */
atr_value atri_scan_slice(atr_value x, int64_t start, int64_t limit, int64_t stride);

#endif
