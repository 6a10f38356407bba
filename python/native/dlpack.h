/* The layout of what we use of DLPack 1.3, through which a framework lends and adopts tensors without a link to it. */
#ifndef ATRI_DLPACK_H
#define ATRI_DLPACK_H

#include <stdint.h>

enum { DL_MAJOR = 1, DL_MINOR = 3, DL_CPU = 1 };
enum { DL_INT = 0, DL_UINT = 1, DL_FLOAT = 2, DL_BFLOAT = 4, DL_BOOL = 6 };

typedef struct dl_type {
    uint8_t code, bits;
    uint16_t lanes;
} dl_type;

typedef struct dl_tensor {
    char *data;
    int32_t device_type, device_id, rank;
    dl_type type;
    const int64_t *dims, *strides;
    uint64_t byte_offset;
} dl_tensor;

typedef struct dl_managed_tensor {
    uint32_t major, minor;
    void *owner;
    void (*deleter)(struct dl_managed_tensor *self);
    uint64_t flags;
    dl_tensor tensor;
} dl_managed_tensor;

/* What a tensor type's __dlpack_c_exchange_api__ points to. Its functions return 0, or set a Python exception. */
typedef struct dl_exchange {
    uint32_t major, minor;
    void *older, *allocate, *share;
    int (*adopt)(dl_managed_tensor *tensor, void **object);
    int (*lend)(void *object, dl_tensor *tensor);
} dl_exchange;

#endif
