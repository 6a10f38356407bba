/* The names and sizes of element types, which the compiler and the runtime both need. */
#include "atrous.h"

static const struct {
    const char *name;
    size_t size;
} types[] = {
    [ATR_NO_TYPE] = {"none", 0}, [ATR_PRED] = {"pred", 1}, [ATR_S8] = {"s8", 1},       [ATR_S16] = {"s16", 2},
    [ATR_S32] = {"s32", 4},      [ATR_S64] = {"s64", 8},   [ATR_U8] = {"u8", 1},       [ATR_U16] = {"u16", 2},
    [ATR_U32] = {"u32", 4},      [ATR_U64] = {"u64", 8},   [ATR_F16] = {"f16", 2},     [ATR_BF16] = {"bf16", 2},
    [ATR_F32] = {"f32", 4},      [ATR_F64] = {"f64", 8},   [ATR_TUPLE] = {"tuple", 0},
};

const char *atr_type_name(atr_type type) { return types[(unsigned)type <= ATR_TUPLE ? type : ATR_NO_TYPE].name; }
size_t atr_type_size(atr_type type) { return types[(unsigned)type <= ATR_TUPLE ? type : ATR_NO_TYPE].size; }
