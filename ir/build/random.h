/* XLA's rng-bit-generator, as arithmetic on integers that gives the same bits. */
#ifndef ATRI_RANDOM_H
#define ATRI_RANDOM_H

#include "ir/graph.h"

/* The default is Philox, as on XLA's CPUs. */
typedef enum atri_generator { ATRI_DEFAULT_GENERATOR, ATRI_THREEFRY, ATRI_PHILOX } atri_generator;

/* The state is a key and a counter, as u64s. Returns a tuple of the next state and of bits in the shape `wanted`. */
atr_value atri_random_bits(atr_value state, atri_generator generator, const atri_shape *wanted);

#endif
