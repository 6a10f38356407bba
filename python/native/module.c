/* The module, its exceptions, and the capsules that hold programs. */
#include "python/native/native.h"

static PyObject *invalid, *unsupported;
static const char program_name[] = "atrous program";

PyObject *atri_raise(const atr_error *error) {
    PyObject *kinds[] = {NULL, invalid, unsupported, PyExc_MemoryError, PyExc_OSError, invalid};
    if (error->status == ATR_CANCELLED) return NULL; /* by an exception, which is still set */
    return PyErr_Format(kinds[error->status], "%s", error->message);
}

const atri_code *atri_code_in(PyObject *capsule) { return PyCapsule_GetPointer(capsule, program_name); }

atri_code *atri_keep_code(PyObject *capsule) {
    atri_code *code = PyCapsule_GetPointer(capsule, program_name);
    if (code) code->users++;
    return code;
}

static void free_parts(const atri_code *code) {
    atr_prepared_free(code->prepared);
    if (code->unprepared)
        atri_release_code(code->unprepared);
    else
        atr_program_free(code->program);
}

void atri_release_code(void *code) {
    if (--((atri_code *)code)->users) return;
    free_parts(code);
    free(code);
}

static void release_capsule(PyObject *capsule) { atri_release_code(PyCapsule_GetPointer(capsule, program_name)); }

PyObject *atri_new_capsule(atri_code code) {
    atri_code *kept = malloc(sizeof *kept);
    if (!kept) {
        free_parts(&code);
        return PyErr_NoMemory();
    }
    *kept = (atri_code){code.program, code.prepared, code.unprepared, 1};
    PyObject *capsule = PyCapsule_New(kept, program_name, release_capsule);
    if (!capsule) atri_release_code(kept);
    return capsule;
}

bool atri_uses_buffer(const atri_code *code, bool preparing, int number) {
    return preparing ? atr_is_fixed(code->program, number) : !code->prepared || !atr_is_fixed(code->program, number);
}

atr_status atri_run_in_workspace(const atri_code *code, void *const *buffers, const atr_run_options *given,
                                 atr_error *error) {
    const atr_program *program = code->program;
    atr_run_options options = given ? *given : (atr_run_options){sizeof options};
    options.prepared = code->prepared;
    atri_block *workspace = atri_take_workspace(atr_workspace_size(program, &options));
    if (!workspace) {
        *error = (atr_error){.status = ATR_OUT_OF_MEMORY, .message = "out of memory for the workspace"};
        return error->status;
    }
    atr_status status = atri_run_recorded(program, buffers, workspace->bytes, &options, error);
    atri_release_workspace(workspace);
    return status;
}

bool atri_call(const atri_code *code, void *const *buffers, const atr_run_options *options) {
    atr_error error;
    PyThreadState *thread = PyEval_SaveThread();
    atr_status status = atri_run_in_workspace(code, buffers, options, &error);
    PyEval_RestoreThread(thread);
    if (status) atri_raise(&error);
    return !status;
}

PyObject *atri_prepare_code(PyObject *capsule, void *const *buffers, const atr_run_options *options) {
    atr_program *program = atri_code_in(capsule)->program;
    atr_error error;
    PyThreadState *thread = PyEval_SaveThread();
    atr_prepared *prepared = atr_prepare(program, (const void *const *)buffers, options, &error);
    PyEval_RestoreThread(thread);
    return prepared ? atri_new_capsule((atri_code){program, prepared, atri_keep_code(capsule)}) : atri_raise(&error);
}

static PyObject *shapes(const atr_program *program, int count, atr_shape (*shape_of)(const atr_program *, int)) {
    PyObject *list = PyList_New(count);
    for (int i = 0; list && i < count; i++) {
        atr_shape shape = shape_of(program, i);
        Py_ssize_t size = shape.dims.count * (Py_ssize_t)sizeof(int64_t);
        PyObject *item = Py_BuildValue("sy#", atr_type_name(shape.type), (const char *)shape.dims.at, size);
        if (!item || PyList_SetItem(list, i, item)) Py_CLEAR(list);
    }
    return list;
}

static PyObject *describe(PyObject *module, PyObject *capsule) {
    (void)module;
    const atri_code *code = atri_code_in(capsule);
    if (!code) return NULL;
    const atr_program *program = code->program;
    return Py_BuildValue("NNn", shapes(program, atr_argument_count(program), atr_argument_shape),
                         shapes(program, atr_result_count(program), atr_result_shape),
                         (Py_ssize_t)atr_workspace_size(program, ATR_RUN(.prepared = code->prepared)));
}

static PyMethodDef functions[] = {
    {"compile", atri_compile_text, METH_VARARGS},
    {"check", atri_check_text, METH_VARARGS},
    {"describe", describe, METH_O},
    {"call_on_arrays", atri_call_on_arrays, METH_VARARGS},
    {"prepare_arrays", atri_prepare_arrays, METH_VARARGS},
    {"bind_tensors", atri_bind_tensors, METH_VARARGS},
    {"call_on_tensors", atri_call_on_tensors, METH_VARARGS},
    {"prepare_tensors", atri_prepare_tensors, METH_VARARGS},
    {"start_profile", atri_start_profile, METH_NOARGS},
    {"stop_profile", atri_stop_profile, METH_NOARGS},
    {"print_profile", atri_print_profile, METH_VARARGS},
    {"xla_handler", atri_xla_handler, METH_O},
    {0},
};

PyMODINIT_FUNC PyInit__native(void); /* NOLINT(bugprone-reserved-identifier): Python looks for this name */
PyMODINIT_FUNC PyInit__native(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "atrous._native", .m_size = -1, .m_methods = functions};
    atri_start_memory();
    invalid = PyErr_NewExceptionWithDoc(
        "atrous.Error", "The library refused a module, an option or an argument. The text is its message.", NULL, NULL);
    if (!invalid) return NULL;
    unsupported = PyErr_NewExceptionWithDoc("atrous.UnsupportedError",
                                            "The input may be right, but atrous does not take it.", invalid, NULL);
    PyObject *module = unsupported ? PyModule_Create(&definition) : NULL;
    if (module && (PyModule_AddObjectRef(module, "Error", invalid) ||
                   PyModule_AddObjectRef(module, "UnsupportedError", unsupported) ||
                   PyModule_AddStringConstant(module, "version", atr_version())))
        Py_CLEAR(module);
    return module;
}
