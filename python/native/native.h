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

/* A program, perhaps with its fixed arguments prepared. Whoever keeps it may outlive its capsule, and needs no GIL to
 * release it. */
typedef struct atri_code {
    atr_program *program;
    atr_prepared *prepared;
    struct atri_code *unprepared; /* which then owns the program */
    _Atomic int users;
} atri_code;

/* It takes over what the code owns, even if it fails. */
PyObject *atri_new_capsule(atri_code code);
/* NULL, with an exception, for any other object. */
const atri_code *atri_code_in(PyObject *capsule);
atri_code *atri_keep_code(PyObject *capsule);
void atri_release_code(void *code);

/* Runs in a borrowed workspace. `buffers` has the arguments and then the results. */
atr_status atri_run_in_workspace(const atri_code *code, void *const *buffers, const atr_run_options *given,
                                 atr_error *error);
/* The same from Python: it lets go of the GIL meanwhile, and raises any error. */
bool atri_call(const atri_code *code, void *const *buffers, const atr_run_options *options);
/* Likewise prepares the fixed arguments, and returns a new capsule. */
PyObject *atri_prepare_code(PyObject *capsule, void *const *buffers, const atr_run_options *options);
/* Does a call, or else a preparation, use the buffer that has this number? */
bool atri_uses_buffer(const atri_code *code, bool preparing, int number);

/* ---- compile.c ---- */

PyObject *atri_compile_text(PyObject *module, PyObject *args);
PyObject *atri_check_text(PyObject *module, PyObject *args);

/* ---- profile.c ---- */

/* atr_run, or atr_profile_run while a profile is being recorded. It needs no GIL. */
atr_status atri_run_recorded(const atr_program *program, void *const *buffers, void *workspace,
                             const atr_run_options *options, atr_error *error);
PyObject *atri_start_profile(PyObject *module, PyObject *none);
PyObject *atri_stop_profile(PyObject *module, PyObject *none);
PyObject *atri_print_profile(PyObject *module, PyObject *args);

/* ---- arrays.c, tensors.c and xla.c: the three ways to call a program ---- */

PyObject *atri_call_on_arrays(PyObject *module, PyObject *args);
PyObject *atri_prepare_arrays(PyObject *module, PyObject *args);
PyObject *atri_bind_tensors(PyObject *module, PyObject *args);
PyObject *atri_call_on_tensors(PyObject *module, PyObject *args);
PyObject *atri_prepare_tensors(PyObject *module, PyObject *args);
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
/* All programs share the workspaces. There are as many as the most calls that have run at once. */
atri_block *atri_take_workspace(size_t size);
void atri_release_workspace(atri_block *workspace);

#endif
