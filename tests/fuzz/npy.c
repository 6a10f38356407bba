/* A libFuzzer target for the .npy reader. Each file is read for a parameter of every type, and what is read must be
 * written as a file that reads back the same. */
#include "cli/npy.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

enum { MAX_BYTES = 1 << 16 };

static void require(bool condition) {
    if (!condition) abort();
}

static void round_trip(const atr_shape *shape, const void *elements) {
    char *bytes = NULL, *again = malloc(shape->bytes);
    size_t size = 0;
    FILE *file = open_memstream(&bytes, &size);
    require(again && file && npy_write(file, shape, elements) && !fclose(file));
    npy_reader reader = {.file = fmemopen(bytes, size, "rb")};
    require(npy_read_header(&reader) && npy_read_elements(&reader, shape, again));
    require(!memcmp(again, elements, shape->bytes) && !fclose(reader.file));
    free(again);
    free(bytes);
}

static void read_as(npy_reader *reader, atr_type type) {
    atr_shape wanted = {type, reader->shape.dims,
                        reader->shape.bytes / atr_type_size(reader->shape.type) * atr_type_size(type)};
    void *elements = malloc(wanted.bytes);
    require(elements);
    if (npy_read_elements(reader, &wanted, elements)) round_trip(&wanted, elements);
    free(elements);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    npy_reader reader = {.file = fmemopen((void *)data, size, "rb")};
    if (!reader.file) return 0;
    if (npy_read_header(&reader) && reader.shape.bytes <= MAX_BYTES) {
        long start = ftell(reader.file);
        for (atr_type type = ATR_PRED; type <= ATR_F64; type++) {
            require(!fseek(reader.file, start, SEEK_SET));
            read_as(&reader, type);
        }
    }
    require(!fclose(reader.file));
    return 0;
}
