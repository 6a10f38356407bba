/* The coefficients of the cost models. A cycle is the time of two vector FMAs. */
#ifndef ATRI_RATES_H
#define ATRI_RATES_H

typedef struct atri_rates {
    double block;      /* cycles to find a block of a matrix product */
    double accumulate; /* cycles to add a vector to a sum in cache */
    double copy;       /* cycles to pack a vector from L2 */
    double transpose;  /* likewise, across a square */
    double l2;         /* the cost of a trip to L2, as a share of one to memory */
    double exposed;    /* the share of the lesser of arithmetic and prefetched traffic that the greater does not hide */
} atri_rates;

static const atri_rates atri_fitted = {
    .block = 60, .accumulate = 1.2, .copy = 3, .transpose = 6, .l2 = 0.02, .exposed = 0.15};

#endif
