compiler_sources += files(
  'emit.c',
  'emit_control.c',
  'emit_memory.c',
  'jit.c',
  'kernel.c',
  'module.c',
  'object.c',
  'target.c',
)
