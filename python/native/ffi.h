/* The layout of what we use of XLA's foreign function interface, version 0.3, so that building needs no jaxlib.
 * tests/python/xla/test_ffi.py holds it to jaxlib's header. */
#ifndef ATRI_FFI_H
#define ATRI_FFI_H

#include <stddef.h>
#include <stdint.h>

enum { FFI_MAJOR = 0, FFI_MINOR = 3 };
enum { FFI_INSTANTIATE = 0, FFI_EXECUTE = 3 }; /* the stages of a call: once for an executable, and for each run */
enum { FFI_METADATA = 1, FFI_STRING = 4, FFI_INTERNAL_ERROR = 13 };

typedef struct ffi_error ffi_error;

/* Most structs open with this. */
typedef struct ffi_head {
    size_t size;
    struct ffi_query *extension;
} ffi_head;

typedef struct ffi_version {
    ffi_head head;
    int major, minor;
} ffi_version;

typedef struct ffi_metadata {
    size_t size;
    ffi_version version;
    uint32_t traits;
    int64_t state_type;
} ffi_metadata;

/* An extension of the kind FFI_METADATA makes a call a question about the handler. */
typedef struct ffi_query {
    size_t size;
    int kind;
    struct ffi_query *next;
    ffi_metadata *answer;
} ffi_query;

typedef struct ffi_type {
    ffi_head head;
    void (*destroy)(void *state);
} ffi_type;

typedef struct ffi_failure {
    ffi_head head;
    const char *message;
    int code;
} ffi_failure;

typedef struct ffi_state {
    ffi_head head;
    void *context;
    int stage;
    int64_t *type;
    void *state;
} ffi_state;

typedef struct ffi_api {
    ffi_head head;
    ffi_version version;
    const void *internal;
    ffi_error *(*fail)(ffi_failure *);
    void *unused[6];
    ffi_error *(*set_state)(ffi_state *), *(*get_state)(ffi_state *);
} ffi_api;

typedef struct ffi_buffer {
    ffi_head head;
    int type;
    void *data;
} ffi_buffer;

typedef struct ffi_buffers {
    ffi_head head;
    int64_t count;
    int *kinds;
    ffi_buffer **at;
} ffi_buffers;

typedef struct ffi_string {
    const char *bytes;
    size_t size;
} ffi_string;

typedef struct ffi_attributes {
    ffi_head head;
    int64_t count;
    int *kinds;
    ffi_string **names;
    void **at;
} ffi_attributes;

typedef struct ffi_call {
    ffi_head head;
    const ffi_api *api;
    void *context;
    int stage;
    ffi_buffers arguments, results;
    ffi_attributes attributes;
} ffi_call;

#endif
