/* Reading and writing .npy files: a magic string, a Python dictionary, and the elements. */
#include "npy.h"

#include "elements.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

static const char magic[] = "\x93NUMPY";
enum { MAGIC_BYTES = sizeof magic - 1, MAX_HEADER = 1 << 16, ALIGNMENT = 64 };

/* NumPy has no bf16: ml_dtypes saves it as two opaque bytes. */
static const char *const codes[] = {
    [ATR_PRED] = "b1", [ATR_S8] = "i1",  [ATR_S16] = "i2", [ATR_S32] = "i4", [ATR_S64] = "i8",
    [ATR_U8] = "u1",   [ATR_U16] = "u2", [ATR_U32] = "u4", [ATR_U64] = "u8", [ATR_F16] = "f2",
    [ATR_BF16] = "V2", [ATR_F32] = "f4", [ATR_F64] = "f8",
};

__attribute__((format(printf, 2, 3))) static bool refuse(npy_reader *r, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(r->message, sizeof r->message, format, arguments);
    va_end(arguments);
    return false;
}

static bool read_bytes(npy_reader *r, void *to, size_t size, const char *part) {
    if (fread(to, 1, size, r->file) == size) return true;
    if (ferror(r->file)) return refuse(r, "cannot read it: %s", strerror(errno));
    return refuse(r, "the file is cut short: it ends within %s", part);
}

static bool accept(const char **at, const char *token) {
    *at += strspn(*at, " \t\r\n");
    if (strncmp(*at, token, strlen(token)) != 0) return false;
    *at += strlen(token);
    return true;
}

enum { MAX_STRING = 32 };

static bool read_string(const char **at, char string[MAX_STRING]) {
    if (!accept(at, "'") && !accept(at, "\"")) return false;
    const char *end = strchr(*at, (*at)[-1]);
    if (!end || end - *at >= MAX_STRING) return false;
    for (; *at < end; ++*at) *string++ = (char)(**at >= ' ' && **at <= '~' ? **at : '?');
    *string = 0;
    ++*at;
    return true;
}

static bool damaged(npy_reader *r) { return refuse(r, "its .npy header is damaged"); }

static bool read_type(npy_reader *r, const char **at) {
    char descr[MAX_STRING] = {0};
    if (accept(at, "[")) return refuse(r, "expected an array of numbers, given one of records");
    if (!read_string(at, descr)) return damaged(r);
    const char *code = descr + (*descr && strchr("<>|=", *descr));
    r->big_endian = *descr == '>';
    for (r->shape.type = ATR_PRED; r->shape.type <= ATR_F64; r->shape.type++)
        if (!strcmp(code, codes[r->shape.type])) return true;
    if (*code == 'O') return refuse(r, "expected an array of numbers, given one of Python objects");
    return refuse(r, "expected an array of bools, integers or floats of up to 64 bits, given the dtype '%s'", descr);
}

static bool read_dims(npy_reader *r, const char **at) {
    atr_dims *dims = &r->shape.dims;
    dims->count = 0;
    if (!accept(at, "(")) return damaged(r);
    for (bool more = true; !accept(at, ")"); more = accept(at, ",")) {
        if (!more || **at < '0' || **at > '9') return damaged(r);
        if (dims->count == ATR_MAX_RANK) return refuse(r, "the array is past the limit of %d axes", ATR_MAX_RANK);
        char *end;
        dims->at[dims->count++] = strtoll(*at, &end, 10);
        *at = end + (*end == 'L'); /* Python 2's long */
    }
    return true;
}

static bool read_order(npy_reader *r, const char **at) {
    r->fortran_order = accept(at, "True");
    return r->fortran_order || accept(at, "False") || damaged(r);
}

static bool read_dictionary(npy_reader *r, const char *at) {
    static const struct {
        const char *key;
        bool (*read)(npy_reader *r, const char **at);
    } entries[] = {{"descr", read_type}, {"fortran_order", read_order}, {"shape", read_dims}};
    enum { ENTRIES = sizeof entries / sizeof *entries };
    unsigned seen = 0;
    if (!accept(&at, "{")) return damaged(r);
    for (bool more = true; !accept(&at, "}"); more = accept(&at, ",")) {
        char key[MAX_STRING];
        if (!more || !read_string(&at, key) || !accept(&at, ":")) return damaged(r);
        int i = 0;
        while (i < ENTRIES && strcmp(key, entries[i].key) != 0) i++;
        if (i == ENTRIES) return damaged(r);
        if (!entries[i].read(r, &at)) return false;
        seen |= 1U << i;
    }
    return seen == (1U << ENTRIES) - 1 || damaged(r);
}

bool npy_read_header(npy_reader *r) {
    unsigned char start[MAGIC_BYTES + 2] = {0};
    bool whole = read_bytes(r, start, sizeof start, "its header");
    if (!memcmp(start, "PK", 2)) return refuse(r, "this is an .npz archive: save each array with numpy.save");
    if (!whole) return false;
    if (memcmp(start, magic, MAGIC_BYTES) != 0) return refuse(r, "this is not an .npy file");
    int version = start[MAGIC_BYTES];
    if (version < 1 || version > 3) return refuse(r, "expected .npy version 1, 2 or 3, given %d", version);

    uint32_t size = 0;
    char header[MAX_HEADER + 1];
    if (!read_bytes(r, &size, version == 1 ? 2 : 4, "its header")) return false;
    if (size > MAX_HEADER) return refuse(r, "its header is past the limit of %d bytes", MAX_HEADER);
    if (!read_bytes(r, header, size, "its header")) return false;
    header[size] = 0;
    if (!read_dictionary(r, header)) return false;

    r->shape.bytes = atr_type_size(r->shape.type);
    for (int i = 0; i < r->shape.dims.count; i++)
        if (__builtin_mul_overflow(r->shape.bytes, r->shape.dims.at[i], &r->shape.bytes))
            return refuse(r, "%s is too large", name_shape(&r->shape).text);
    return true;
}

static bool fits(const atr_shape *given, const atr_shape *wanted) {
    bool converts =
        (given->type == ATR_F64 && is_float(wanted->type)) || (given->type == ATR_S64 && is_integer(wanted->type));
    return (given->type == wanted->type || converts) && given->dims.count == wanted->dims.count &&
           !memcmp(given->dims.at, wanted->dims.at, (size_t)given->dims.count * sizeof(int64_t));
}

static bool store(npy_reader *r, atr_type type, void *to, const unsigned char *from) {
    if (type == ATR_PRED) {
        store_integer(type, to, *from != 0);
    } else if (type == r->shape.type) {
        memcpy(to, from, atr_type_size(type));
    } else if (is_float(type)) {
        double value = load_number(r->shape.type, from);
        store_float(type, to, value);
        r->overflows += isfinite(value) && !isfinite(load_number(type, to));
    } else {
        int64_t value = load_integer(r->shape.type, from);
        store_integer(type, to, value);
        if (load_integer(type, to) != value || (value < 0 && !is_signed(type)))
            return refuse(r, "the value %" PRId64 " does not fit in %s", value, atr_type_name(type));
    }
    return true;
}

/* The row-major place of the file's element `index`. */
static size_t place_of(const npy_reader *r, size_t index) {
    if (!r->fortran_order) return index;
    size_t place = 0;
    for (int axis = 0; axis < r->shape.dims.count; axis++) {
        size_t size = (size_t)r->shape.dims.at[axis];
        place = place * size + index % size;
        index /= size;
    }
    return place;
}

static bool read_one_by_one(npy_reader *r, atr_type type, char *elements) {
    size_t size = atr_type_size(r->shape.type), count = element_count(&r->shape);
    for (size_t i = 0; i < count; i++) {
        unsigned char given[sizeof(double)], element[sizeof(double)] = {0};
        if (!read_bytes(r, given, size, "its elements")) return false;
        for (size_t j = 0; j < size; j++) element[j] = given[r->big_endian ? size - 1 - j : j];
        if (!store(r, type, elements + place_of(r, i) * atr_type_size(type), element)) return false;
    }
    return true;
}

bool npy_read_elements(npy_reader *r, const atr_shape *wanted, void *elements) {
    if (!fits(&r->shape, wanted))
        return refuse(r, "expected %s, given %s", name_shape(wanted).text, name_shape(&r->shape).text);
    bool as_is = wanted->type == r->shape.type && wanted->type != ATR_PRED && !r->big_endian && !r->fortran_order;
    if (!(as_is ? read_bytes(r, elements, wanted->bytes, "its elements") : read_one_by_one(r, wanted->type, elements)))
        return false;
    return fgetc(r->file) == EOF || refuse(r, "the file goes on past the elements of %s", name_shape(&r->shape).text);
}

bool npy_write(FILE *file, const atr_shape *shape, const void *elements) {
    enum { PREFIX = MAGIC_BYTES + 4 };
    char header[sizeof(shape_name) + 4 * (size_t)ALIGNMENT];
    int size = snprintf(header, sizeof header, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                        atr_type_size(shape->type) == 1 ? '|' : '<', codes[shape->type]);
    for (int i = 0; i < shape->dims.count; i++)
        size += snprintf(header + size, sizeof header - (size_t)size, "%s%" PRId64, i ? ", " : "", shape->dims.at[i]);
    size += snprintf(header + size, sizeof header - (size_t)size, "%s), }", shape->dims.count == 1 ? "," : "");
    int padded = (PREFIX + size + ALIGNMENT) / ALIGNMENT * ALIGNMENT - PREFIX;
    return fprintf(file, "%s%c%c%c%c%-*s\n", magic, 1, 0, padded & 0xff, padded >> 8, padded - 1, header) > 0 &&
           fwrite(elements, 1, shape->bytes, file) == shape->bytes;
}
