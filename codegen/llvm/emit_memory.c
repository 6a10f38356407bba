/* Wrappers over LLVM's builder: addresses, loads and stores. */
#include "codegen/llvm/emit_types.h"

#include <string.h>

#include <llvm/Config/llvm-config.h>

/* NOLINTNEXTLINE(*EnumCastOutOfRange): it may be ATRI_BF16X2 */
static atr_type in_memory(atr_type type) { return type == ATR_PRED ? ATR_U8 : type; }
static unsigned alignment(atr_type type) { return (unsigned)atr_type_size(type == ATRI_BF16X2 ? ATR_BF16 : type); }

atri_ptr atri_load_pointer(atri_emitter *e, atri_ptr from, atr_type type) {
    return (atri_ptr){LLVMBuildLoad2(e->builder, LLVMPointerTypeInContext(e->context, 0), from.address, ""), type};
}

atri_ptr atri_buffer(atri_emitter *e, int index, atr_type type) {
    if (e->buffers) return (atri_ptr){e->buffers[index], type};
    return atri_load_pointer(e, atri_offset(e, (atri_ptr){LLVMGetParam(e->function, 0), ATR_U64}, index), type);
}

atri_ptr atri_scratch(atri_emitter *e, int64_t byte_offset, atr_type type) {
    return (atri_ptr){atri_offset(e, (atri_ptr){e->scratch, ATR_U8}, byte_offset).address, type};
}

atri_ptr atri_stack(atri_emitter *e, atr_type type, int64_t count) {
    atri_reg space = atri_entry_alloca(e, LLVMArrayType2(atri_llvm_type(e, in_memory(type), 0), (uint64_t)count));
    LLVMSetAlignment(space, 64);
    return (atri_ptr){space, type};
}

atri_ptr atri_table(atri_emitter *e, atr_type type, int64_t count, const void *data) {
    size_t size = (size_t)count * atr_type_size(type);
    atri_reg bytes = data ? LLVMConstStringInContext2(e->context, data, size, true)
                          : LLVMConstNull(LLVMArrayType2(atri_llvm_type(e, ATR_U8, 0), size));
    atri_reg global = LLVMAddGlobal(e->module, LLVMTypeOf(bytes), "");
    LLVMSetInitializer(global, bytes);
    LLVMSetGlobalConstant(global, true);
    LLVMSetLinkage(global, LLVMPrivateLinkage);
    LLVMSetAlignment(global, 64);
    return (atri_ptr){global, type};
}

/* Not `inbounds`: a kernel may form an address in the padding, as long as it does not use it. */
atri_ptr atri_at(atri_emitter *e, atri_ptr base, atri_reg index, int64_t stride) {
    atri_reg offset = atri_times(e, index, stride);
    if (LLVMIsNull(offset) && !atri_lanes(offset)) return base;
    LLVMTypeRef element = atri_llvm_type(e, in_memory(base.type), 0);
    return (atri_ptr){LLVMBuildGEP2(e->builder, element, base.address, &offset, 1, ""), base.type};
}

atri_ptr atri_offset(atri_emitter *e, atri_ptr base, int64_t elements) {
    return atri_at(e, base, atri_index(e, elements), 1);
}

atri_reg atri_address(atri_emitter *e, atri_ptr at) {
    return LLVMBuildPtrToInt(e->builder, at.address, atri_llvm_type(e, ATR_S64, 0), "");
}

atri_ptr atri_choose(atri_emitter *e, atri_reg condition, atri_ptr a, atri_ptr b) {
    return (atri_ptr){atri_select(e, condition, a.address, b.address), a.type};
}

atri_reg atri_load(atri_emitter *e, atri_ptr from, int lanes) {
    atri_reg load = LLVMBuildLoad2(e->builder, atri_llvm_type(e, in_memory(from.type), lanes), from.address, "");
    LLVMSetAlignment(load, alignment(from.type));
    return atri_cast(e, load, in_memory(from.type), from.type);
}

void atri_store(atri_emitter *e, atri_ptr to, atri_reg value) {
    if (to.type == ATR_PRED) value = atri_cast(e, value, ATR_PRED, ATR_U8);
    LLVMSetAlignment(LLVMBuildStore(e->builder, value, to.address), alignment(to.type));
}

/* Calls a masked intrinsic. Its arguments are given with a gap for the alignment, which follows the address. */
static atri_reg masked(atri_emitter *e, const char *name, LLVMTypeRef data, atr_type type, int address,
                       atri_reg arguments[4]) {
    LLVMTypeRef types[] = {data, LLVMTypeOf(arguments[address])};
#if LLVM_VERSION_MAJOR >= 22
    for (int i = address + 1; i < 3; i++) arguments[i] = arguments[i + 1];
    atri_reg call = atri_call_intrinsic(e, name, 2, types, 3, arguments);
    atri_add_attribute(e, call, (unsigned)address + 1, "align", alignment(type));
    return call;
#else
    arguments[address + 1] = atri_bits(e, ATR_S32, 0, alignment(type));
    return atri_call_intrinsic(e, name, 2, types, 4, arguments);
#endif
}

static atri_reg read_masked(atri_emitter *e, const char *name, atri_ptr from, atri_reg mask) {
    atri_reg zero = atri_zero(e, in_memory(from.type), atri_lanes(mask));
    atri_reg load = masked(e, name, LLVMTypeOf(zero), from.type, 0, (atri_reg[]){from.address, NULL, mask, zero});
    return atri_cast(e, load, in_memory(from.type), from.type);
}

static atri_reg signs_of(atri_emitter *e, atri_reg pred, atr_type type) {
    return LLVMBuildSExt(e->builder, pred, atri_llvm_type(e, type, atri_lanes(pred)), "");
}

/* The same mask, with no lane provably false. LLVM cannot know that a task's number is never negative. Where masks are
 * vectors, this works on their signs, since LLVM would pack preds into bytes. */
static atri_reg obscured(atri_emitter *e, atri_reg mask, atr_type data) {
    atri_reg never = atri_compare(e, e->task, ATR_LT, atri_index(e, 0));
    if (e->target->has_masks) return atri_or(e, mask, never);
    atr_type type = atr_type_size(data) == 8 ? ATR_S64 : ATR_S32;
    return atri_compare_to(e, atri_or(e, signs_of(e, mask, type), signs_of(e, never, type)), ATR_LT, 0);
}

/* If LLVM splits a load for AVX2, and only then finds that a part's mask is all false, it may load that part whole. */
atri_reg atri_load_masked(atri_emitter *e, atri_ptr from, atri_reg mask) {
    bool may_split = !LLVMIsAConstant(mask) && (size_t)atri_lanes(mask) * atr_type_size(from.type) > 32;
    return read_masked(e, "llvm.masked.load", from, may_split ? obscured(e, mask, from.type) : mask);
}

atri_reg atri_gather(atri_emitter *e, atri_ptr base, atri_reg indices, atri_reg mask) {
    if (!mask) mask = atri_bits(e, ATR_PRED, atri_lanes(indices), 1);
    return read_masked(e, "llvm.masked.gather", atri_at(e, base, indices, 1), mask);
}

static atri_reg first_lanes(atri_emitter *e, int lanes, int count) {
    return atri_compare(e, atri_ramp(e, ATR_S32, lanes, 1), ATR_LT, atri_bits(e, ATR_S32, 0, (uint64_t)count));
}

/* The same lanes in a vector of another length, with zeros after them. */
static atri_reg resized(atri_emitter *e, atri_reg vector, int lanes) {
    int picks[ATRI_MAX_LANES], count = atri_lanes(vector);
    for (int i = 0; i < lanes; i++) picks[i] = i < count ? i : count;
    return atri_shuffle(e, vector, NULL, lanes, picks);
}

/* A mask pays only where it is free and the count is not a narrower vector's. Elsewhere LLVM splits the access. It does
 * so for a pixel of a few channels too, since a masked store holds up the loads that its unused lanes seem to overlap.
 */
static bool wants_mask(atri_emitter *e, int count) {
    return e->target->has_masks && (count & (count - 1)) && count > 6;
}

atri_reg atri_load_first(atri_emitter *e, atri_ptr from, int lanes, int count) {
    if (!lanes || count >= lanes) return atri_load(e, from, lanes);
    if (wants_mask(e, count)) return atri_load_masked(e, from, first_lanes(e, lanes, count));
    return resized(e, atri_load(e, from, count), lanes);
}

void atri_store_unmasked(atri_emitter *e, atri_ptr to, atri_reg value, int count) {
    if (count < atri_lanes(value)) value = count == 1 ? atri_lane(e, value, 0) : resized(e, value, count);
    atri_store(e, to, value);
}

void atri_store_first(atri_emitter *e, atri_ptr to, atri_reg value, int count) {
    if (count >= atri_lanes(value) || !wants_mask(e, count)) {
        atri_store_unmasked(e, to, value, count);
        return;
    }
    if (to.type == ATR_PRED) value = atri_cast(e, value, ATR_PRED, ATR_U8);
    atri_reg arguments[] = {value, to.address, NULL, first_lanes(e, atri_lanes(value), count)};
    masked(e, "llvm.masked.store", LLVMTypeOf(value), to.type, 1, arguments);
}

atri_reg atri_pin(atri_reg load) {
    if (LLVMIsALoadInst(load)) LLVMSetVolatile(load, true);
    return load;
}

/* Tests give any CPU vectors that span registers. */
static bool has_vector_registers(const atri_emitter *e) {
    return e->target->vector_bytes < 64 || e->target->needs & ATRI_FEATURE(AVX512F);
}

/* LLVM cannot see through it, even if its text is empty. */
static atri_reg assembly(atri_emitter *e, const char *text, LLVMTypeRef result, int count, atri_reg *values,
                         const char *constraints, bool is_volatile) {
    LLVMTypeRef *types = ATRI_NEW(e->arena, LLVMTypeRef, count);
    for (int i = 0; i < count; i++) types[i] = LLVMTypeOf(values[i]);
    LLVMTypeRef function = LLVMFunctionType(result, types, (unsigned)count, false);
    atri_reg code = LLVMGetInlineAsm(function, text, strlen(text), constraints, strlen(constraints), is_volatile, false,
                                     LLVMInlineAsmDialectATT, false);
    return LLVMBuildCall2(e->builder, function, code, values, (unsigned)count, "");
}

atri_reg atri_pin_vector(atri_emitter *e, atri_reg vector) {
    if (!has_vector_registers(e)) return vector;
    return assembly(e, "", LLVMTypeOf(vector), 1, &vector, atri_is_arm(e->target) ? "=w,0" : "=v,0", true);
}

atri_reg atri_keep_abreast(atri_emitter *e, atri_reg vector, atr_type type) {
    enum { MOST = 4 };
    int lanes = e->target->vector_bytes / (int)atr_type_size(type), count = atri_lanes(vector) / lanes;
    if ((count != 2 && count != MOST) || atri_lanes(vector) % lanes || !has_vector_registers(e)) return vector;
    atri_reg parts[MOST];
    LLVMTypeRef types[MOST];
    int picks[ATRI_MAX_LANES];
    for (int k = 0; k < count; k++) {
        for (int i = 0; i < lanes; i++) picks[i] = k * lanes + i;
        types[k] = LLVMTypeOf(parts[k] = atri_shuffle(e, vector, NULL, lanes, picks));
    }
    static const char *const same_registers[2][2] = {{"=v,=v,0,1", "=v,=v,=v,=v,0,1,2,3"},
                                                     {"=w,=w,0,1", "=w,=w,=w,=w,0,1,2,3"}};
    atri_reg all = assembly(e, "", LLVMStructTypeInContext(e->context, types, (unsigned)count, false), count, parts,
                            same_registers[atri_is_arm(e->target)][count == MOST], false);
    for (int k = 0; k < count; k++) parts[k] = LLVMBuildExtractValue(e->builder, all, (unsigned)k, "");
    for (int i = 0; i < count * lanes; i++) picks[i] = i;
    for (; count > 1; count /= 2, lanes *= 2)
        for (int k = 0; k < count; k += 2) parts[k / 2] = atri_shuffle(e, parts[k], parts[k + 1], 2 * lanes, picks);
    return parts[0];
}

void atri_zero_string(atri_emitter *e, atri_ptr to, atri_reg bytes) {
    LLVMTypeRef changed[] = {LLVMTypeOf(to.address), LLVMTypeOf(bytes)};
    assembly(e, "rep stosb", LLVMStructTypeInContext(e->context, changed, 2, false), 3,
             (atri_reg[]){to.address, bytes, atri_index(e, 0)}, "={di},={cx},0,1,{ax},~{memory}", true);
}

static void prefetch(atri_emitter *e, atri_ptr at, uint64_t locality) {
    enum { TO_READ = 0, DATA = 1 };
    atri_reg arguments[] = {at.address, atri_bits(e, ATR_S32, 0, TO_READ), atri_bits(e, ATR_S32, 0, locality),
                            atri_bits(e, ATR_S32, 0, DATA)};
    atri_intrinsic(e, "llvm.prefetch", 4, arguments);
}

void atri_prefetch(atri_emitter *e, atri_ptr at) { prefetch(e, at, 3); }
void atri_prefetch_to_l2(atri_emitter *e, atri_ptr at) { prefetch(e, at, 2); }
