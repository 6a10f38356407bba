/* The module, its exceptions, and compiling. */
#include "python/native/native.h"

static PyObject *invalid, *unsupported;
static const char program_name[] = "atrous program";

PyObject *atri_raise(const atr_error *error) {
    PyObject *kinds[] = {NULL, invalid, unsupported, PyExc_MemoryError, PyExc_OSError, invalid};
    return PyErr_Format(kinds[error->status], "%s", error->message);
}

const atr_program *atri_program_in(PyObject *capsule) {
    const atri_code *code = PyCapsule_GetPointer(capsule, program_name);
    return code ? code->program : NULL;
}

atri_code *atri_keep_code(PyObject *capsule) {
    atri_code *code = PyCapsule_GetPointer(capsule, program_name);
    if (code) code->users++;
    return code;
}

void atri_release_code(void *code) {
    if (--((atri_code *)code)->users) return;
    atr_program_free(((atri_code *)code)->program);
    free(code);
}

static void release_capsule(PyObject *capsule) { atri_release_code(PyCapsule_GetPointer(capsule, program_name)); }

static PyObject *new_capsule(atr_program *program) {
    atri_code *code = malloc(sizeof *code);
    if (!code) {
        atr_program_free(program);
        return PyErr_NoMemory();
    }
    *code = (atri_code){program, 1};
    PyObject *capsule = PyCapsule_New(code, program_name, release_capsule);
    if (!capsule) atri_release_code(code);
    return capsule;
}

atr_status atri_run_in_workspace(const atr_program *program, void *const *buffers, const atr_run_options *options,
                                 atr_error *error) {
    atri_block *workspace = atri_take_workspace(atr_workspace_size(program, options));
    if (!workspace) {
        *error = (atr_error){.status = ATR_OUT_OF_MEMORY, .message = "out of memory for the workspace"};
        return error->status;
    }
    atr_status status = atr_run(program, (const void *const *)buffers, buffers + atr_argument_count(program),
                                workspace->bytes, options, error);
    atri_release_workspace(workspace);
    return status;
}

bool atri_call(const atr_program *program, void *const *buffers, const atr_run_options *options) {
    atr_error error;
    PyThreadState *thread = PyEval_SaveThread();
    atr_status status = atri_run_in_workspace(program, buffers, options, &error);
    PyEval_RestoreThread(thread);
    return status ? atri_raise(&error) != NULL : true;
}

static atr_type type_named(const char *name) {
    for (atr_type type = ATR_PRED; type < ATR_TUPLE; type++)
        if (!strcmp(atr_type_name(type), name)) return type;
    return ATR_NO_TYPE;
}

/* From (type, dims, data): a constant, or a parameter if the data is None. The graph records any other error. */
static bool add_leaf(atr_graph *graph, PyObject *description, atr_value *leaf) {
    const char *type, *dims, *data;
    Py_ssize_t dims_size, data_size;
    if (!PyArg_ParseTuple(description, "sy#z#", &type, &dims, &dims_size, &data, &data_size)) return false;
    atr_dims list = {.count = (int)(dims_size / (Py_ssize_t)sizeof(int64_t))};
    if (list.count <= ATR_MAX_RANK) memcpy(list.at, dims, (size_t)list.count * sizeof(int64_t));
    *leaf = data ? atr_constant(graph, type_named(type), list, data) : atr_parameter(graph, type_named(type), list);
    return true;
}

/* Replaces the graph by one that calls it on the given leaves. */
static bool bind_leaves(atr_graph **graph, PyObject *descriptions) {
    int count = (int)PyList_Size(descriptions);
    atr_graph *caller = atr_graph_new();
    atr_value *leaves = (atr_value *)PyMem_Calloc((size_t)count, sizeof *leaves);
    bool fine = caller && leaves;
    if (!fine) PyErr_NoMemory();
    for (int i = 0; fine && i < count; i++) fine = add_leaf(caller, PyList_GetItem(descriptions, i), &leaves[i]);
    if (fine) atr_return(caller, ATR_VALUES(atr_call(*graph, (atr_values){count, leaves})));
    PyMem_Free((void *)leaves);
    atr_graph_free(*graph);
    *graph = caller;
    return fine;
}

static int bytes_or_none(PyObject *object, void *string) {
    return object == Py_None || !PyBytes_AsStringAndSize(object, (char **)string, NULL);
}

static PyObject *compile(PyObject *module, PyObject *args) {
    (void)module;
    atr_options options = {sizeof options};
    const char *text, *pairs;
    Py_ssize_t size, pairs_size;
    PyObject *leaves;
    int no_optimize, exact;
    if (!PyArg_ParseTuple(args, "y#O!y#iiO&O&O&pp", &text, &size, &PyList_Type, &leaves, &pairs, &pairs_size,
                          &options.engine, &options.threads, bytes_or_none, &options.cpu, bytes_or_none,
                          &options.strategy, bytes_or_none, &options.cache, &no_optimize, &exact))
        return NULL;
    options.pairs = (const atr_pair *)pairs;
    options.pair_count = (int)((size_t)pairs_size / sizeof(atr_pair));
    options.no_optimize = no_optimize;
    options.exact = exact;

    atr_error error;
    PyThreadState *thread = PyEval_SaveThread();
    atr_graph *graph = atr_parse(text, (size_t)size, NULL, &error);
    PyEval_RestoreThread(thread);
    if (!graph) return atri_raise(&error);
    if (PyList_Size(leaves) && !bind_leaves(&graph, leaves)) {
        atr_graph_free(graph);
        return NULL;
    }
    thread = PyEval_SaveThread();
    atr_program *program = atr_compile(graph, &options, &error);
    atr_graph_free(graph);
    PyEval_RestoreThread(thread);
    return program ? new_capsule(program) : atri_raise(&error);
}

static PyObject *check(PyObject *module, PyObject *args) {
    (void)module;
    const char *text;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "y#", &text, &size)) return NULL;
    atr_error error;
    atr_graph *graph = atr_parse(text, (size_t)size, NULL, &error);
    if (!graph) return atri_raise(&error);
    atr_graph_free(graph);
    Py_RETURN_NONE;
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
    const atr_program *program = atri_program_in(capsule);
    if (!program) return NULL;
    return Py_BuildValue("NNn", shapes(program, atr_argument_count(program), atr_argument_shape),
                         shapes(program, atr_result_count(program), atr_result_shape),
                         (Py_ssize_t)atr_workspace_size(program, NULL));
}

static PyMethodDef functions[] = {
    {"compile", compile, METH_VARARGS},
    {"check", check, METH_VARARGS},
    {"describe", describe, METH_O},
    {"call_on_arrays", atri_call_on_arrays, METH_VARARGS},
    {"bind_tensors", atri_bind_tensors, METH_VARARGS},
    {"call_on_tensors", atri_call_on_tensors, METH_VARARGS},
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
