compiler_sources += files(
  'emit.c',
  'emit_control.c',
  'emit_memory.c',
  'kernel.c',
)
