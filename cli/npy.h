/* NumPy's .npy files, of versions 1 to 3. A function that returns false has put the cause in `message`. */
#ifndef CLI_NPY_H
#define CLI_NPY_H

#include "atrous.h"

#include <stdio.h>

typedef struct npy_reader {
    FILE *file;
    atr_shape shape;
    bool big_endian, fortran_order;
    size_t overflows; /* finite floats that a conversion made infinite */
    char message[1024];
} npy_reader;

bool npy_read_header(npy_reader *reader);

/* Reads the elements as a row-major tensor of the wanted shape. Of other types, it converts only NumPy's defaults:
 * float64 for any float, and int64 for any integer. */
bool npy_read_elements(npy_reader *reader, const atr_shape *wanted, void *elements);

/* False, with errno set, if a write fails. */
bool npy_write(FILE *file, const atr_shape *shape, const void *elements);

#endif
