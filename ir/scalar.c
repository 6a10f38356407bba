/* Single elements in memory, which is little-endian. */
#include "ir/scalar.h"

#include "ir/attrs.h"

#include <math.h>
#include <string.h>

#define READ(type, element) (*(type *)memcpy(&(type){0}, element, sizeof(type)))

uint64_t atri_read_bits(atr_type type, const void *element) {
    switch (type) {
    case ATR_S8: return (uint64_t)READ(int8_t, element);
    case ATR_S16: return (uint64_t)READ(int16_t, element);
    case ATR_S32: return (uint64_t)READ(int32_t, element);
    case ATR_PRED:
    case ATR_U8: return READ(uint8_t, element);
    case ATR_U16:
    case ATR_F16:
    case ATR_BF16: return READ(uint16_t, element);
    case ATR_U32:
    case ATR_F32: return READ(uint32_t, element);
    default: return READ(uint64_t, element);
    }
}

void atri_write_bits(atr_type type, void *element, uint64_t bits) {
    if (type == ATR_PRED) bits = bits != 0;
    memcpy(element, &bits, atr_type_size(type));
}

int atri_mantissa_bits(atr_type type) {
    static const int bits[] = {[ATR_F16] = 10, [ATR_BF16] = 7, [ATR_F32] = 23, [ATR_F64] = 52};
    return bits[type];
}

static double widen_half(atr_type type, uint64_t bits) {
    int mantissa = atri_mantissa_bits(type), bias = atri_exponent_bias(type);
    int exponent = (int)(bits & 0x7fff) >> mantissa;
    uint64_t fraction = bits & ((1U << mantissa) - 1);
    uint64_t wide = (uint64_t)(exponent > 2 * bias ? 2047 : exponent - bias + 1023) << 52 | fraction << (52 - mantissa);
    double magnitude = exponent ? READ(double, &wide) : ldexp((double)fraction, 1 - bias - mantissa);
    return bits >> 15 ? -magnitude : magnitude;
}

static uint64_t narrow_half(atr_type type, double value) {
    int mantissa = atri_mantissa_bits(type), bias = atri_exponent_bias(type), dropped = 52 - mantissa;
    uint64_t bits = READ(uint64_t, &value) << 1 >> 1, sign = signbit(value) ? 0x8000 : 0;
    uint64_t infinity = (uint64_t)(2 * bias + 1) << mantissa, rebias = (uint64_t)(1023 - bias);
    if (isnan(value)) return sign | infinity | 1U << (mantissa - 1);
    if (bits >> 52 <= rebias) return sign | (uint64_t)nearbyint(ldexp(fabs(value), bias - 1 + mantissa));
    bits += (UINT64_C(1) << (dropped - 1)) - 1 + (bits >> dropped & 1);
    bits = (bits >> dropped) - (rebias << mantissa);
    return sign | (bits < infinity ? bits : infinity);
}

static uint64_t saturate(atr_type type, double value) {
    bool is_signed = atri_is(type, ATRI_SIGNED);
    uint64_t highest = UINT64_MAX >> (64 - atri_type_bits(type) + is_signed), lowest = is_signed ? ~highest : 0;
    if (isnan(value)) return 0;
    if (value >= (double)highest) return highest;
    if (value <= (double)(int64_t)lowest) return lowest;
    return is_signed ? (uint64_t)(int64_t)value : (uint64_t)value;
}

double atri_read_double(atr_type type, const void *element) {
    if (type == ATR_F32) return READ(float, element);
    if (type == ATR_F64) return READ(double, element);
    uint64_t bits = atri_read_bits(type, element);
    if (atri_is(type, ATRI_HALF)) return widen_half(type, bits);
    return atri_is(type, ATRI_SIGNED) ? (double)(int64_t)bits : (double)bits;
}

void atri_write_double(atr_type type, void *element, double value) {
    switch (type) {
    case ATR_F32: memcpy(element, &(float){(float)value}, sizeof(float)); break;
    case ATR_F64: memcpy(element, &value, sizeof value); break;
    case ATR_F16:
    case ATR_BF16: atri_write_bits(type, element, narrow_half(type, value)); break;
    case ATR_PRED: atri_write_bits(type, element, value != 0); break;
    default: atri_write_bits(type, element, saturate(type, value));
    }
}
