/* Wrappers over LLVM's builder: functions, variables, loops and branches. */
#include "codegen/llvm/emit_types.h"

#include <string.h>

/* Kernels are emitted much as they should run. The usual pipeline takes seven times as long and gains nothing. */
const char atri_ir_passes[] = "function(mem2reg,early-cse,adce)";

void atri_add_attribute(atri_emitter *e, atri_reg function_or_call, unsigned place, const char *name, uint64_t value) {
    unsigned kind = LLVMGetEnumAttributeKindForName(name, strlen(name));
    LLVMAttributeRef attribute = LLVMCreateEnumAttribute(e->context, kind, value);
    (LLVMIsAFunction(function_or_call) ? LLVMAddAttributeAtIndex : LLVMAddCallSiteAttribute)(function_or_call, place,
                                                                                             attribute);
}

static void add_string_attribute(atri_emitter *e, const char *key, const char *value) {
    LLVMAttributeRef attribute =
        LLVMCreateStringAttribute(e->context, key, (unsigned)strlen(key), value, (unsigned)strlen(value));
    LLVMAddAttributeAtIndex(e->function, (unsigned)LLVMAttributeFunctionIndex, attribute);
}

static LLVMBasicBlockRef new_block(atri_emitter *e) {
    return LLVMAppendBasicBlockInContext(e->context, e->function, "");
}

/* Carries on in `block`, which is placed here so that the IR reads in order. */
static void enter(atri_emitter *e, LLVMBasicBlockRef block) {
    LLVMMoveBasicBlockAfter(block, LLVMGetInsertBlock(e->builder));
    LLVMPositionBuilderAtEnd(e->builder, block);
}

static void start_function(atri_emitter *e, const char *name, LLVMTypeRef *parameters, unsigned count) {
    LLVMTypeRef type = LLVMFunctionType(LLVMVoidTypeInContext(e->context), parameters, count, false);
    e->function = LLVMAddFunction(e->module, name, type);
    atri_add_attribute(e, e->function, (unsigned)LLVMAttributeFunctionIndex, "nounwind", 0);
    /* Without this, a kernel that spills runs at a speed that depends on where the stack happens to be. */
    atri_add_attribute(e, e->function, (unsigned)LLVMAttributeFunctionIndex, "alignstack", 64);
    add_string_attribute(e, "prefer-vector-width", "512");
    add_string_attribute(e, "min-legal-vector-width", "512");
    LLVMPositionBuilderAtEnd(e->builder, new_block(e));
}

void atri_emit_function(atri_emitter *e, const char *name, void (*emit)(atri_emitter *, const void *),
                        const void *schedule) {
    LLVMTypeRef pointer = LLVMPointerTypeInContext(e->context, 0);
    start_function(e, name, (LLVMTypeRef[]){pointer, atri_llvm_type(e, ATR_S64, 0), pointer}, 3);
    e->keeps_indices = false;
    e->task = LLVMGetParam(e->function, 1);
    e->scratch = LLVMGetParam(e->function, 2);
    emit(e, schedule);
    LLVMBuildRetVoid(e->builder);
}

void atri_emit_apart(atri_emitter *e, const char *rare_name, int count, atri_reg *const *uses,
                     void (*emit)(atri_emitter *, const void *), const void *context) {
    atri_reg *arguments = ATRI_NEW(e->arena, atri_reg, count);
    LLVMTypeRef *types = ATRI_NEW(e->arena, LLVMTypeRef, count);
    for (int i = 0; i < count; i++) types[i] = LLVMTypeOf(arguments[i] = *uses[i]);
    atri_emitter inner = *e;
    inner.function = rare_name ? LLVMGetNamedFunction(e->module, rare_name) : NULL;
    if (!inner.function) {
        LLVMBasicBlockRef here = LLVMGetInsertBlock(e->builder);
        start_function(&inner, rare_name ? rare_name : "part", types, (unsigned)count);
        LLVMSetLinkage(inner.function, LLVMPrivateLinkage);
        if (rare_name) atri_add_attribute(e, inner.function, (unsigned)LLVMAttributeFunctionIndex, "cold", 0);
        for (int i = 0; i < count; i++)
            if (!LLVMIsConstant(arguments[i])) *uses[i] = LLVMGetParam(inner.function, (unsigned)i);
        emit(&inner, context);
        LLVMBuildRetVoid(e->builder);
        LLVMPositionBuilderAtEnd(e->builder, here);
    }
    LLVMBuildCall2(e->builder, LLVMGlobalGetValueType(inner.function), inner.function, arguments, (unsigned)count, "");
}

atri_reg atri_entry_alloca(atri_emitter *e, LLVMTypeRef type) {
    LLVMBasicBlockRef here = LLVMGetInsertBlock(e->builder), entry = LLVMGetEntryBasicBlock(e->function);
    LLVMPositionBuilder(e->builder, entry, LLVMGetFirstInstruction(entry));
    atri_reg slot = LLVMBuildAlloca(e->builder, type, "");
    LLVMPositionBuilderAtEnd(e->builder, here);
    return slot;
}

atri_var atri_variable(atri_emitter *e, atri_reg initial) {
    atri_var variable = {atri_entry_alloca(e, LLVMTypeOf(initial))};
    atri_set(e, variable, initial);
    return variable;
}

atri_reg atri_get(atri_emitter *e, atri_var variable) {
    return LLVMBuildLoad2(e->builder, LLVMGetAllocatedType(variable.slot), variable.slot, "");
}

void atri_set(atri_emitter *e, atri_var variable, atri_reg value) { LLVMBuildStore(e->builder, value, variable.slot); }

/* A loop tests at its foot. One that is known to run once, or never, leaves no loop behind. */
atri_scope atri_begin_loop(atri_emitter *e, atri_reg begin, atri_reg end, int64_t step) {
    atri_scope loop = {.index = begin, .end = end, .step = step, .keeps_index = e->keeps_indices, .open = true};
    bool known = LLVMIsAConstantInt(begin) && LLVMIsAConstantInt(end);
    if (known) {
        int64_t length = LLVMConstIntGetSExtValue(end) - LLVMConstIntGetSExtValue(begin);
        loop.open = length > 0;
        if (length <= step) return loop;
    }
    LLVMBasicBlockRef before = LLVMGetInsertBlock(e->builder);
    loop.body = new_block(e);
    loop.exit = new_block(e);
    if (known)
        LLVMBuildBr(e->builder, loop.body);
    else
        LLVMBuildCondBr(e->builder, atri_compare(e, begin, ATR_LT, end), loop.body, loop.exit);
    enter(e, loop.body);
    loop.index = LLVMBuildPhi(e->builder, LLVMTypeOf(begin), "");
    LLVMAddIncoming(loop.index, &begin, &before, 1);
    loop.number = ++e->loops;
    return loop;
}

/* Strength reduction pays only in innermost loops. In deep nests it can take longer than all the rest of LLVM's code
 * generator, and keeps so many pointers that they spill. It does not look through a freeze, provided that the next
 * index comes from that too. */
static atri_reg hide_index(atri_emitter *e, const atri_scope *loop) {
    LLVMBasicBlockRef here = LLVMGetInsertBlock(e->builder);
    LLVMPositionBuilder(e->builder, loop->body, LLVMGetNextInstruction(loop->index));
    atri_reg hidden = LLVMBuildFreeze(e->builder, loop->index, "");
    LLVMReplaceAllUsesWith(loop->index, hidden);
    LLVMSetOperand(hidden, 0, loop->index);
    LLVMPositionBuilderAtEnd(e->builder, here);
    return hidden;
}

void atri_end_loop(atri_emitter *e, atri_scope *loop) {
    loop->open = false;
    if (!loop->body) return;
    atri_reg index = e->loops > loop->number || loop->keeps_index ? hide_index(e, loop) : loop->index;
    atri_reg next = LLVMBuildNSWAdd(e->builder, index, atri_index(e, loop->step), "");
    LLVMBasicBlockRef foot = LLVMGetInsertBlock(e->builder);
    LLVMAddIncoming(loop->index, &next, &foot, 1);
    atri_end_do_while(e, loop, atri_compare(e, next, ATR_LT, loop->end));
}

atri_scope atri_begin_do(atri_emitter *e) {
    atri_scope loop = {.body = new_block(e), .open = true};
    loop.exit = new_block(e);
    LLVMBuildBr(e->builder, loop.body);
    enter(e, loop.body);
    return loop;
}

void atri_end_do_while(atri_emitter *e, atri_scope *loop, atri_reg again) {
    LLVMBuildCondBr(e->builder, again, loop->body, loop->exit);
    enter(e, loop->exit);
    loop->open = false;
}

/* A constant condition needs no branch. */
atri_scope atri_begin_if(atri_emitter *e, atri_reg condition) {
    if (LLVMIsAConstantInt(condition)) return (atri_scope){.open = !LLVMIsNull(condition)};
    atri_scope branch = {.body = new_block(e), .open = true};
    branch.exit = new_block(e);
    LLVMBuildCondBr(e->builder, condition, branch.body, branch.exit);
    enter(e, branch.body);
    return branch;
}

void atri_end_if(atri_emitter *e, atri_scope *branch) {
    branch->open = false;
    if (!branch->exit) return;
    LLVMBuildBr(e->builder, branch->exit);
    enter(e, branch->exit);
}

atri_label atri_new_label(atri_emitter *e) { return new_block(e); }
void atri_place_label(atri_emitter *e, atri_label label) { enter(e, label); }
void atri_jump(atri_emitter *e, atri_label to) { LLVMBuildBr(e->builder, to); }

void atri_jump_if(atri_emitter *e, atri_reg condition, atri_label to) {
    atri_label next = new_block(e);
    LLVMBuildCondBr(e->builder, condition, to, next);
    enter(e, next);
}
