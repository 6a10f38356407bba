/* Reads Fashion-MNIST's gzipped IDX files: a header of big-endian 32-bit words, then one byte for each element. */
#include "fashion_mnist.h"

#include <arpa/inet.h>
#include <limits.h>
#include <stdio.h>
#include <zlib.h>

static bool read_idx(const char *folder, const char *part, const char *kind, int rank, int count, void *data) {
    enum { UNSIGNED_BYTES = 0x800 };
    const int expected[] = {UNSIGNED_BYTES + rank, count, SIDE, SIDE}, bytes = rank == 1 ? count : count * SIDE * SIDE;
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/%s-%s-idx%d-ubyte.gz", folder, part, kind, rank);
    gzFile file = gzopen(path, "rb");
    if (!file) {
        perror(path);
        (void)fprintf(stderr, "Debian has the images in its package dataset-fashion-mnist.\n");
        return false;
    }
    bool ok = true;
    for (int i = 0; ok && i <= rank; i++) {
        uint32_t word;
        ok = gzread(file, &word, sizeof word) == sizeof word && ntohl(word) == (uint32_t)expected[i];
    }
    ok = ok && gzread(file, data, (unsigned)bytes) == bytes;
    gzclose(file);
    if (!ok)
        (void)fprintf(stderr, "%s: expected %d %s of Fashion-MNIST, given a cut or different file\n", path, count,
                      kind);
    return ok;
}

bool read_fashion_mnist(const char *folder, const char *part, int count, image *images, uint8_t *labels) {
    return read_idx(folder, part, "images", 3, count, images) && read_idx(folder, part, "labels", 1, count, labels);
}
