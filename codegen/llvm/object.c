/* A whole program as one object file: its kernels, its plan, and the struct of runtime/program.h that joins them. */
#include "codegen/llvm/module.h"

#include <llvm-c/Core.h>

static LLVMValueRef add_constant(LLVMModuleRef module, const char *name, LLVMValueRef value) {
    LLVMValueRef global = LLVMAddGlobal(module, LLVMTypeOf(value), name);
    LLVMSetInitializer(global, value);
    LLVMSetGlobalConstant(global, true);
    LLVMSetLinkage(global, LLVMInternalLinkage);
    LLVMSetAlignment(global, ATRI_ALIGNMENT);
    return global;
}

atri_bytes atri_program_object(atri_arena *arena, const atri_schedule *schedule, const atri_target *target,
                               const char *symbol) {
    int count = schedule->kernels.count;
    atri_module module = atri_emit_module(arena, target, atri_new_machine(arena, target), schedule, 0, count);
    const atri_emitter *e = &module.emitter;
    LLVMTypeRef pointer = LLVMPointerTypeInContext(e->context, 0);

    LLVMValueRef *kernels = ATRI_NEW(arena, LLVMValueRef, count);
    for (int i = 0; i < count; i++) {
        kernels[i] = LLVMGetNamedFunction(e->module, atri_kernel_symbol(arena, i));
        LLVMSetLinkage(kernels[i], LLVMInternalLinkage);
    }
    const atri_plan *plan = schedule->plan;
    LLVMValueRef bytes = LLVMConstStringInContext2(e->context, (const char *)plan, (size_t)plan->bytes, true);
    LLVMValueRef fields[] = {
        add_constant(e->module, "atri.plan", bytes),
        add_constant(e->module, "atri.kernels", LLVMConstArray2(pointer, kernels, (uint64_t)count)),
        LLVMConstNull(pointer),
        LLVMConstNull(pointer),
    };
    LLVMValueRef program = add_constant(e->module, "atri.program", LLVMConstArray2(pointer, fields, 4));

    LLVMValueRef getter = LLVMAddFunction(e->module, symbol, LLVMFunctionType(pointer, NULL, 0, false));
    LLVMPositionBuilderAtEnd(e->builder, LLVMAppendBasicBlockInContext(e->context, getter, ""));
    LLVMBuildRet(e->builder, program);
    return atri_generate(&module, LLVMObjectFile);
}
