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

/* There is an array for each buffer that the call or the preparation uses, in order. Gives False, with nothing done, if
 * one cannot be used as it is. */
static PyObject *on_arrays(PyObject *args, bool preparing) {
    PyObject *capsule, *dtypes, *arrays;
    if (!PyArg_ParseTuple(args, "OO!O!", &capsule, &PyTuple_Type, &dtypes, &PyTuple_Type, &arrays)) return NULL;
    const atri_code *code = atri_code_in(capsule);
    if (!code) return NULL;
    const atr_program *program = code->program;
    int inputs = atr_argument_count(program), count = inputs + atr_result_count(program), ready = 0;
    if (PyTuple_Size(dtypes) != PyTuple_Size(arrays)) Py_RETURN_FALSE;

    Py_buffer *views = PyMem_Malloc((size_t)count * (sizeof(Py_buffer) + sizeof(void *)));
    if (!views) return PyErr_NoMemory();
    void **addresses = (void **)(views + count);
    bool fits = true;
    for (int i = 0; fits && i < count; i++) {
        if (!atri_uses_buffer(code, preparing, i)) continue;
        atr_shape shape = i < inputs ? atr_argument_shape(program, i) : atr_result_shape(program, i - inputs);
        fits = ready < PyTuple_Size(arrays) && view(PyTuple_GetItem(arrays, ready), PyTuple_GetItem(dtypes, ready),
                                                    shape, i < inputs ? 0 : PyBUF_WRITABLE, &views[ready]);
        if (fits) addresses[i] = views[ready++].buf;
    }
    PyObject *answer = !fits       ? Py_NewRef(Py_False)
                       : preparing ? atri_prepare_code(capsule, addresses, NULL)
                                   : (atri_call(code, addresses, NULL) ? Py_NewRef(Py_True) : NULL);
    for (int i = 0; i < ready; i++) PyBuffer_Release(&views[i]);
    PyMem_Free(views);
    return answer;
}

PyObject *atri_call_on_arrays(PyObject *module, PyObject *args) {
    (void)module;
    return on_arrays(args, false);
}

PyObject *atri_prepare_arrays(PyObject *module, PyObject *args) {
    (void)module;
    return on_arrays(args, true);
}
