/* The coefficients of the cost models. A cycle is the time of two vector FMAs. */
#ifndef ATRI_RATES_H
#define ATRI_RATES_H

enum { ATRI_FMA_LATENCY = 4 };

typedef struct atri_rates {
    double block;          /* cycles to find a block of a matrix product */
    double accumulate;     /* cycles to add a vector to a sum in cache */
    double copy;           /* cycles to pack a vector from L2 */
    double transpose;      /* likewise, across a square */
    double loop;           /* cycles to go round a loop that holds a tile */
    double load;           /* cycles that a load takes from the arithmetic around it */
    double unaligned_load; /* the loads that one which straddles two cache lines counts as */
    double code;           /* the slowdown for each instruction of a kernel, as it outgrows the cache of decoded ones */
    double l2;             /* the cost of a trip to L2, as a share of one to memory */
    double exposed; /* the share of the lesser of arithmetic and prefetched traffic that the greater does not hide */
} atri_rates;

static const atri_rates atri_fitted = {.block = 60,
                                       .accumulate = 1.2,
                                       .copy = 3,
                                       .transpose = 6,
                                       .loop = 3,
                                       .load = 0.15,
                                       .unaligned_load = 1.8,
                                       .code = 2e-5,
                                       .l2 = 0.02,
                                       .exposed = 0.15};

#endif
