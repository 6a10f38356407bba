/* What the wrappers over LLVM share among themselves. */
#ifndef ATRI_EMIT_TYPES_H
#define ATRI_EMIT_TYPES_H

#include "codegen/llvm/emit.h"

#include <llvm-c/Core.h>

LLVMTypeRef atri_llvm_type(atri_emitter *e, atr_type type, int lanes);
atri_reg atri_call_intrinsic(atri_emitter *e, const char *name, int type_count, LLVMTypeRef *types, int count,
                             const atri_reg *arguments);
void atri_add_attribute(atri_emitter *e, atri_reg function_or_call, unsigned place, const char *name, uint64_t value);
/* Stack space in the function's entry block, where mem2reg looks for it. */
atri_reg atri_entry_alloca(atri_emitter *e, LLVMTypeRef type);

#endif
