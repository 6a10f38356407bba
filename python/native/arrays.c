/* Calling a program on numpy arrays, through the buffer protocol. */
#include "python/native/native.h"

/* Gets the array's buffer if the program can use it where it is. */
static bool view(PyObject *array, PyObject *dtype, atr_shape shape, int flags, Py_buffer *buffer) {
    static PyObject *name;
    if (!name) name = PyUnicode_InternFromString("dtype");
    PyObject *its_dtype = name ? PyObject_GetAttr(array, name) : NULL;
    bool typed = its_dtype && PyObject_RichCompareBool(its_dtype, dtype, Py_EQ) == 1;
    Py_XDECREF(its_dtype);
    if (!typed || PyObject_GetBuffer(array, buffer, flags | PyBUF_C_CONTIGUOUS)) {
        PyErr_Clear();
        return false;
    }
    bool fits = buffer->ndim == shape.dims.count && (uintptr_t)buffer->buf % atr_type_size(shape.type) == 0;
    for (int i = 0; fits && i < buffer->ndim; i++) fits = buffer->shape[i] == shape.dims.at[i];
    if (!fits) PyBuffer_Release(buffer);
    return fits;
}

PyObject *atri_call_on_arrays(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *capsule, *dtypes, *arrays;
    if (!PyArg_ParseTuple(args, "OO!O!", &capsule, &PyTuple_Type, &dtypes, &PyTuple_Type, &arrays)) return NULL;
    const atr_program *program = atri_program_in(capsule);
    if (!program) return NULL;
    int inputs = atr_argument_count(program), count = inputs + atr_result_count(program), ready = 0;
    if (PyTuple_Size(dtypes) != count || PyTuple_Size(arrays) != count) Py_RETURN_FALSE;

    Py_buffer *views = PyMem_Malloc((size_t)count * (sizeof(Py_buffer) + sizeof(void *)));
    if (!views) return PyErr_NoMemory();
    void **addresses = (void **)(views + count);
    for (; ready < count; ready++) {
        bool written = ready >= inputs;
        atr_shape shape = written ? atr_result_shape(program, ready - inputs) : atr_argument_shape(program, ready);
        if (!view(PyTuple_GetItem(arrays, ready), PyTuple_GetItem(dtypes, ready), shape, written ? PyBUF_WRITABLE : 0,
                  &views[ready]))
            break;
        addresses[ready] = views[ready].buf;
    }
    bool failed = ready == count && !atri_call(program, addresses, NULL);
    for (int i = 0; i < ready; i++) PyBuffer_Release(&views[i]);
    PyMem_Free(views);
    return failed ? NULL : PyBool_FromLong(ready == count);
}
