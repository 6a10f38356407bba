/* atrous._native, the one binding that numpy, PyTorch and JAX share. It uses only the public API of atrous, and only
 * the stable ABI of Python. python/atrous/_native.pyi describes its functions. */
#ifndef ATRI_NATIVE_H
#define ATRI_NATIVE_H

#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x030b0000
#include <Python.h>

#include "atrous.h"

#include <stdlib.h>
#include <string.h>

/* ---- module.c ---- */

/* Raises the exception for the error's status, and returns NULL. */
PyObject *atri_raise(const atr_error *error);
/* The program in a capsule that `compile` made, or NULL with an exception. */
const atr_program *atri_program_in(PyObject *capsule);

/* What such a capsule holds. Whoever keeps it may outlive the capsule, and needs no GIL to release it. */
typedef struct atri_code {
    atr_program *program;
    _Atomic int users;
} atri_code;

atri_code *atri_keep_code(PyObject *capsule);
void atri_release_code(void *code);

/* Runs in a borrowed workspace. `buffers` has the arguments and then the results. */
atr_status atri_run_in_workspace(const atr_program *program, void *const *buffers, const atr_run_options *options,
                                 atr_error *error);
/* The same from Python: it lets go of the GIL meanwhile, and raises any error. */
bool atri_call(const atr_program *program, void *const *buffers, const atr_run_options *options);

/* ---- arrays.c, tensors.c and xla.c: the three ways to call a program ---- */

PyObject *atri_call_on_arrays(PyObject *module, PyObject *args);
PyObject *atri_bind_tensors(PyObject *module, PyObject *args);
PyObject *atri_call_on_tensors(PyObject *module, PyObject *args);
PyObject *atri_xla_handler(PyObject *module, PyObject *loader);

/* ---- memory.c. Any thread may call these, with or without the GIL. ---- */

typedef struct atri_block {
    char *bytes; /* on a cache line */
    size_t size;
    _Atomic int users;
    struct atri_block *next;
} atri_block;

void atri_start_memory(void);
/* A block with one user, or NULL. When its last user releases it, it is kept for the next request of about its size. */
atri_block *atri_take_block(size_t size);
void atri_release_block(atri_block *block);
/* All programs share the workspaces, of which there is one for each call that has been running at one time. */
atri_block *atri_take_workspace(size_t size);
void atri_release_workspace(atri_block *workspace);

#endif
