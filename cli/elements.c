/* Loading and storing elements of any type. */
#include "elements.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "an element's low bytes come first");

int64_t load_integer(atr_type type, const void *element) {
    uint64_t bits = 0, sign = is_signed(type) ? (uint64_t)1 << (8 * atr_type_size(type) - 1) : 0;
    memcpy(&bits, element, atr_type_size(type));
    return (int64_t)((bits ^ sign) - sign);
}

void store_integer(atr_type type, void *element, int64_t value) { memcpy(element, &value, atr_type_size(type)); }

/* A bf16 is the high half of an f32. */
typedef union number {
    _Float16 f16;
    uint16_t halves[2];
    float f32;
    double f64;
} number;

double load_number(atr_type type, const void *element) {
    if (type == ATR_U64) return (double)(uint64_t)load_integer(type, element);
    if (!is_float(type)) return (double)load_integer(type, element);
    number n = {.f64 = 0};
    memcpy((char *)&n + (type == ATR_BF16 ? 2 : 0), element, atr_type_size(type));
    if (type == ATR_F16) return (double)n.f16;
    return type == ATR_F64 ? n.f64 : n.f32;
}

/* Going through f32 would round twice. */
static double round_to_bf16(double value) {
    enum { DIGITS = 8 };
    int exponent = 0;
    if (isfinite(value)) (void)frexp(value, &exponent);
    int unit = (exponent < FLT_MIN_EXP ? FLT_MIN_EXP : exponent) - DIGITS;
    return ldexp(nearbyint(ldexp(value, -unit)), unit);
}

void store_float(atr_type type, void *element, double value) {
    number n = {.f64 = value};
    if (type == ATR_F16) n.f16 = (_Float16)value;
    if (type == ATR_F32) n.f32 = (float)value;
    if (type == ATR_BF16) n.f32 = (float)round_to_bf16(value);
    memcpy(element, (char *)&n + (type == ATR_BF16 ? 2 : 0), atr_type_size(type));
}

shape_name name_shape(const atr_shape *shape) {
    shape_name name;
    int size = snprintf(name.text, sizeof name.text, "%s[", atr_type_name(shape->type));
    for (int i = 0; i < shape->dims.count; i++)
        size +=
            snprintf(name.text + size, sizeof name.text - (size_t)size, "%s%" PRId64, i ? "," : "", shape->dims.at[i]);
    (void)snprintf(name.text + size, sizeof name.text - (size_t)size, "]");
    return name;
}
